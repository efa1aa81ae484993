import json
import os
import subprocess
import sys

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import crnjax as crn
from crnjax.cli import app
from crnjax.inference import load_example

DIE = "design = [[2, 1, 0], [0, 1, 2]]\n"
PROBLEM = DIE + "sensitivity = [[1, 1, 1], [1, 1, 0]]\nobserved = [49, 24]\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(command, **files):
        for name, text in files.items():
            (tmp_path / name.replace("_", ".")).write_text(text, encoding="utf-8")
        return CliRunner().invoke(app, command.split(), catch_exceptions=False)

    return invoke


def test_the_blood_groups(run, tmp_path):
    result = run("em --example abo --network abo.crn --plot abo.png")
    assert result.exit_code == 0
    for expected in ("0.2135909", "0.0501453", "0.7362637", "AO -> AO + A + O", "minimum"):
        assert expected in result.stdout
    assert crn.load("abo.crn").network == load_example("abo").em.model.network
    assert (tmp_path / "abo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "frequencies"),
    [("linkage", [0.6268215, 0.3731785]), ("moth", [0.0708369, 0.1887365, 0.7404266])],
)
def test_the_other_data_sets(run, name, frequencies):
    report = json.loads(run(f"em --example {name} --json").stdout)
    assert_allclose(report["frequencies"], frequencies, atol=1e-7)


def test_a_problem_file_as_json(run):
    text = "\ufeff" + PROBLEM.replace("observed", "Observed").replace("\n", "\r\n")
    report = json.loads(run("em die.toml --json", die_toml=text).stdout)
    assert_allclose([*report["theta"], *report["x"]], [3, 5, 9, 15, 25])
    assert report["converged"] is True and report["divergence"] < 1e-20


def test_a_saddle_from_the_default_start_is_not_the_answer(run):
    text = (
        DIE + 'sensitivity = [[1, 0, 1], [1, 1, 1]]\nobserved = [8, 10]\nparameters = ["[a]", "b"]'
    )
    output = run("em p.toml", p_toml=text).stdout
    assert "0.7886751" in output and "Optima from 16 random starts" in output and "[a]" in output


def test_no_limit_is_a_failed_computation(run):
    text = (
        "design = [[0, 1, 1], [0, 0, 1]]\nsensitivity = [[1, 1, 0], [0, 0, 1]]\nobserved = [0.5, 1]"
    )
    result = run("em p.toml --json", p_toml=text)
    assert result.exit_code == 1 and "not converged" in result.stderr
    assert json.loads(result.stdout)["theta"] == [None, None]


def test_simulate(run):
    result = run(
        "simulate m.crn --time 2 --points 5 --set k=3 --json --csv out.csv "
        "--log-values --plot m.svg",
        m_crn="A -> _B [k]; k = 1; A = 1",
    )
    report = json.loads(result.stdout)
    assert_allclose(np.array(report["ys"])[:, 0], np.exp(-3 * np.linspace(0, 2, 5)), rtol=1e-5)
    assert_allclose(pandas.read_csv("out.csv", index_col="time"), report["ys"])
    assert "0.1353353" in run("simulate m.crn --time 2 --points 5 --rtol 1e-9").stdout
    failed = run("simulate m.crn --points 5", m_crn="2A -> 3A; A = 1")
    assert failed.exit_code == 1 and "blows up" in failed.stderr


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("em", "", "a problem file or --example"),
        ("em --example abbo", "", "did you mean 'abo'"),
        ("em missing.toml", "", "missing.toml: No such file"),
        ("em p.toml", "design = [[1, 2]\nx = 1", "line 2"),
        ("em p.toml", PROBLEM + "theta = [1, 1]", "p.toml: unknown key 'theta'; did you mean"),
        ("em p.toml", DIE, "sensitivity is required"),
        ("em p.toml", PROBLEM.replace("24", "nan"), "observed[1] is nan"),
        ("em p.toml", PROBLEM.replace("24", '"24"'), "observed must be a list of 2 numbers"),
        ("em p.toml", "design = " + "[" * 5000, "nest"),
        ("em p.toml --plot out.doc", PROBLEM, "unknown picture format"),
        ("em p.toml --network p.toml", PROBLEM, "end in .crn"),
        ("simulate m.crn", "A -> B\nB -> [k]", "m.crn, line 2, column 7"),
        ("simulate m.crn --set a=1", "A ->", "did you mean 'A'"),
        ("simulate m.crn --set A=-1", "A ->", "initial value of A is negative"),
        ("simulate m.crn --set A", "A ->", "NAME=NUMBER"),
        ("simulate m.crn --time nan", "A ->", "--time must be finite"),
        ("simulate m.crn --csv m.crn", "A ->", "must end in .csv"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_input(run, command, text, message):
    result = run(command, p_toml=text, m_crn=text)
    assert result.exit_code == 2 and message in result.stderr


def test_help_has_an_example_and_does_not_load_jax():
    command = [sys.executable, "-X", "importtime", "-m", "crnjax", "em", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "crnjax em --example abo" in result.stdout and " jax" not in result.stderr


def test_observables_in_the_summary_and_the_json(run):
    files = {"m_crn": "A -> B; A = 1; total := A + B; _hidden := A"}
    summary = run("simulate m.crn --plot m.png", **files).stdout
    assert "total" in summary and "_hidden" not in summary
    assert_allclose(json.loads(run("simulate m.crn --json").stdout)["observables"]["total"], 1)
    assert "did you mean 'total'" in run("simulate m.crn --show totl").output


@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder is moved by XDG_CACHE_HOME")
def test_compiled_programs_are_kept_in_the_cache_folder(tmp_path):
    (tmp_path / "m.crn").write_text("A -> B; A = 1")
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    command = [sys.executable, "-m", "crnjax", "simulate", str(tmp_path / "m.crn")]
    assert subprocess.run(command, env=environment, capture_output=True).stderr == b""
    assert list((tmp_path / "crnjax").glob("jit_solve-*-cache"))
