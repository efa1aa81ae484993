"""`crnjax convert`, and the other commands on SBML."""

import json

from typer.testing import CliRunner

import crnjax as crn
from crnjax.cli import app


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_a_model_goes_to_sbml_and_back_and_runs(tmp_path):
    text, sbml, back = (tmp_path / name for name in ("a.crn", "a.xml", "b.crn"))
    text.write_text("2A -> B [k]; k = 0; A = 10; twice := 2 * k; @when time >= 1: k = 4")
    assert json.loads(run("convert", text, sbml, "--json").stdout)["events"] == 1
    assert run("convert", sbml, back).exit_code == 0
    assert crn.load(back).network == crn.load(text).network
    result = run("simulate", sbml, "--method", "ssa", "--points", 2, "--set", "A=8", "--json")
    report = json.loads(result.stdout)
    assert (report["mean"][-1], report["observables"]["twice"]["mean"]) == ([0, 4], [0, 8])


def test_nothing_is_lost(tmp_path):
    source = tmp_path / "half.ant"
    source.write_text("A => 0.5 B; A // a note")
    for target in (source, tmp_path / "half.crn", tmp_path / "half.doc"):
        assert run("convert", source, target).exit_code == 2
    assert list(tmp_path.iterdir()) == [source]
    assert source.read_text().endswith("a note")
