import json
from pathlib import Path

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import crnjax as crn
from crnjax.cli import app

MODEL = "A -> B [k1]; B -> C [k2]; k1 = 1; k2 = 1; A = 2"


def measurements(start=2.0):
    ts = np.linspace(0, 20, 21)
    a = start * np.exp(-0.5 * ts)
    b = (start * np.exp(-0.2 * ts) - a) * 0.5 / 0.3
    a, b = np.stack([a, b]) + np.random.default_rng(0).normal(0, 0.01, (2, 21))
    return pandas.DataFrame({"Time": ts, "A": a, "B": b})


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("chain.crn").write_text(MODEL)
    measurements().to_csv("data.csv", sep=";", decimal=",", index=False)
    return lambda options: CliRunner().invoke(
        app, ["fit", *options.split()], catch_exceptions=False
    )


def test_summary_plot_and_saved_model(run):
    result = run("chain.crn data.csv --free k1,k2 --plot fit.svg --save fitted.crn")
    assert result.exit_code == 0
    for expected in ("42 measurements", "95% interval", "0 failed"):
        assert expected in result.stdout
    assert_allclose(crn.load("fitted.crn").values, [0.5, 0.2], rtol=0.02)
    assert "<svg" in Path("fit.svg").read_text()


def test_json_agrees_with_the_library(run):
    options = "--free k1=3 --free k2 --noise A=0.1 --bounds k2=:0.15 --linear k1 --set A=2.1"
    report = json.loads(run(f"chain.crn data.csv {options} --level 0.9 --profile --json").stdout)
    model = crn.parse(MODEL).replace({"A": 2.1})
    expected = crn.fit(model, "data.csv", "k*", noise={"A": 0.1}, bounds={"k2": (0, 0.15)})
    assert report["ok"] and report["at_bound"] == ["k2"] and report["starts"]["failed"] == 0
    assert report["values"] == pytest.approx(expected.values, rel=1e-4)
    assert report["stderr"] == pytest.approx(expected.stderr, rel=1e-3)
    assert_allclose(report["intervals"]["k1"], expected.intervals(0.9, profile=True)["k1"], 1e-3)


@pytest.mark.slow
def test_several_files_with_awkward_names(run):
    for name, start in (("$a^$", 2.0), ("_b", 5.0)):
        frame = measurements(start)
        frame.assign(B=300 * frame["B"], note="x").rename(columns={"B": "$y_$"}).to_csv(
            f"{name}.csv"
        )
    options = "--free k*,gain --local A --observe $y_$=gain*B --ignore note --json --plot fit.png"
    report = json.loads(run(f"chain.crn $a^$.csv _b.csv {options}").stdout)
    expected = {"k1": 0.5, "k2": 0.2, "gain": 300, "A[$a^$]": 2, "A[_b]": 5}
    assert report["values"] == pytest.approx(expected, rel=0.02)
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")


def test_a_failed_fit_writes_nothing(run):
    result = run("chain.crn data.csv --free k1,k2 --max-iterations 0 --save fitted.crn")
    assert result.exit_code == 1 and "did not converge" in result.stderr
    assert not Path("fitted.crn").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("data.csv", "--free k1,k2"),
        ("data.csv --free k11", "did you mean 'k1'"),
        ("data.csv --free k1=fast", "expected a number"),
        ("data.csv --free k1 --bounds k1=3", "NAME=LOW:HIGH"),
        ("data.csv --free k1 --noise loud", "expected a number"),
        ("data.csv --free k1 --linear k2", "--linear"),
        ("data.csv --free k1 --level 95", "between 0 and 1"),
        ("data.csv --free k1 --observe y", "--observe takes"),
        ("data.csv --free k1 --set A=-1", "negative"),
        ("data.csv --free k1 --save chain.crn", "is an input"),
        ("data.csv --free k1 --plot nowhere/fit.png", "no folder"),
        ("data.xlsx --free k1", "save its sheet as CSV"),
        ("missing.csv --free k1", "missing.csv"),
    ],
)
def test_bad_input(run, options, message):
    result = run(f"chain.crn {options}")
    assert result.exit_code == 2 and message in result.stderr
    assert Path("chain.crn").read_text() == MODEL


def test_help(run):
    assert "Example: crnjax fit" in run("--help").stdout
