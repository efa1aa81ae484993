"""The package as a user gets it: installed without extras, far from this checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
UV = (sys.executable, "-m", "uv", "--quiet")


def run(*command, cwd, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, encoding="utf-8"
    )
    assert result.returncode == 0, result.stderr
    return result


def files(package):
    found = (x for x in package.rglob("*") if x.is_file() and "__pycache__" not in x.parts)
    return {x.relative_to(package).as_posix() for x in found}


def wheel(source):
    run(*UV, "build", "--python", sys.executable, cwd=source)  # by way of the source archive
    (built,) = (source / "dist").glob("*.whl")
    return built


def git_url(source):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize(
    "command", ["", "em", "perceptron", "simulate", "analyse", "fit", "convert"]
)
def test_help_does_not_import_jax(command):
    result = run(
        sys.executable, "-X", "importtime", "-m", "crnjax", *command.split(), "--help", cwd=ROOT
    )
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "Example" in result.stdout
    assert "typer" in imported
    assert not imported & {"jax", "jaxlib"}


@pytest.mark.slow
@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_installs_and_runs(requirement, tmp_path):
    source, environment = tmp_path / "source", tmp_path / "environment"
    shutil.copytree(
        ROOT / "crnjax", source / "crnjax", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    run(*UV, "venv", "--python", sys.executable, environment, cwd=tmp_path)
    run(*UV, "pip", "install", "--python", environment, requirement(source), cwd=tmp_path)
    shutil.rmtree(source)

    (installed,) = environment.glob("**/site-packages/crnjax")
    assert "py.typed" in files(installed)
    assert files(installed) == files(ROOT / "crnjax")

    crnjax = environment / ("Scripts" if os.name == "nt" else "bin") / "crnjax"
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), "PYTHONUTF8": "1"}
    summary = run(crnjax, "em", "--example", "abo", cwd=tmp_path, **settings).stdout
    assert "0.7362" in summary
