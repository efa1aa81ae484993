import json

import numpy as np
import pytest
from typer.testing import CliRunner

import crnjax as crn
from crnjax.cli import app
from crnjax.cli.perceptron import _read_examples


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(arguments):
    return CliRunner().invoke(app, ["perceptron", *arguments.split()])


def test_best_threshold(tmp_path):
    result = run("--weights 0.7,0.7 --variance 0.1 --json --plot curve.png --save cell.crn")
    report = json.loads(result.stdout)
    names = ["best_threshold", "accuracy_shifted", "accuracy_unshifted", "accuracy_baseline"]
    assert [report[name] for name in names] == pytest.approx([1.313043, 0.85669, 0.808635, 41 / 49])
    assert report["curve"]["unshifted"][0] == 1
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert crn.load("cell.crn")["bias"] == pytest.approx(1.313043 / 2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--threshold 1.3", "peaks at 0.8678, at variance 0.04392"),
        ("--threshold 0.9", "noise does not help"),
        ("--true-threshold 2 --variance 0.1", "unbounded: the right answer is always off"),
        ("--true-threshold 0.2 --threshold 2", "toss of a coin"),
    ],
)
def test_summary(arguments, words):
    assert words in run(f"-w 0.7,0.7 {arguments}").stdout


@pytest.mark.slow
def test_row_numbers_are_not_an_input_and_the_data_are_not_an_output(tmp_path):
    text = "ID,a,label\n1,0.2,0\n2,0.1,0\n3,1.9,1\n4,1.8,1\n"
    (tmp_path / "cells.txt").write_text(text)
    assert _read_examples(tmp_path / "cells.txt", None, None)[0] == ["a"]
    assert "is an input of this command" in run("cells.txt --save cells.txt").stderr
    assert (tmp_path / "cells.txt").read_text() == text


def test_tuning(tmp_path):
    inputs = np.random.default_rng(0).random((1000, 2))
    rows = [f"{'on' if a - b > 0.2 else 'off'};{a};{b}".replace(".", ",") for a, b in inputs]
    (tmp_path / "cells $1$.csv").write_text("\n".join(["Label;sugar;salt", *rows]))
    arguments = ["perceptron", "cells $1$.csv", "--save", "tuned.crn", "--plot", "tuned.svg"]
    result = CliRunner().invoke(app, arguments)
    assert "step 400 of 400" in result.stderr
    assert "sugar" in result.stdout
    model = crn.load("tuned.crn")
    boundary = np.array([model["x2_on_output"], 2 * model["bias"]]) / model["x1_on_output"]
    assert boundary == pytest.approx([-1, 0.2], abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "table", "words"),
    [
        ("", "", "give --weights"),
        ("-w 0.7,0.7 --variance -1", "", "--variance must be non-negative"),
        ("-w 0.7,x", "", "--weights takes numbers"),
        ("-w 0.7 0.7", "", "if it is a weight"),
        ("-w 1,1 --true-threshold 3 --variance 1 --save a.crn", "", "no circuit to save"),
        ("-w 1,1 --save nowhere/a.crn", "", "no folder"),
        ("missing.csv", "", "No such file"),
        ("data.csv --label answer", "a,b\n1,1\n2,0", "no column 'answer'"),
        ("data.csv", "a,b\n1,1\n2,7", "line 3, column 'b'"),
        ("data.csv", "name,a,b\nx,1,1\ny,2,0", "--input"),
        ("data.csv", "a,b\n1,1\n2,1", "needs both on and off"),
        ("data.csv -w 1,2", "a,b\n1,1\n2,0", "--weights has 2 numbers, for inputs a"),
        ("data.csv --input b", "a,b\n1,1\n2,0", "other than the label"),
        ("data.csv --train threshold", "a,b\n1,1\n2,0", "give them with --weights"),
    ],
)
def test_bad_input(tmp_path, arguments, table, words):
    (tmp_path / "data.csv").write_text(table)
    result = run(arguments)
    assert result.exit_code == 2
    assert words in result.stderr
