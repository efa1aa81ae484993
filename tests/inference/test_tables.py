"""Models from data, against classical EM, statsmodels and closed forms."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_hess
from typer.testing import CliRunner

import crnjax as crn
from crnjax.cli import app
from crnjax.inference import BoltzmannMachine, fit_table
from crnjax.inference.contingency import tabulate
from crnjax.inference.formula import read_formula

CASES = json.loads(Path(__file__).with_name("em_cases.json").read_text())["cases"]
CASES = {case["name"]: case for case in CASES}
MISSING = pandas.DataFrame(
    {
        "A": [0, 0, 1, 1, 0, 1, None, None],
        "B": [0, 1, 0, 1, None, None, 0, 1],
        "n": [392, 55, 76, 38, 33, 9, 31, 7],
    }
)
MISSING_MLE = [[0.697123, 0.098630], [0.135783, 0.068463]]


def binary_table(names, counts):
    cells = itertools.product((1, 0), repeat=len(names))
    return pandas.DataFrame(cells, columns=list(names)).assign(n=counts)


def test_a_log_linear_model_matches_statsmodels():
    case = CASES["loglinear_m"]
    table = binary_table("ABM", case["x0"])
    fit = fit_table(table, "(A + B + M)^2", count="n")
    peer = smf.glm("n ~ (A + B + M)**2", table, family=sm.families.Poisson()).fit(tol=1e-13)
    assert_allclose(fit.probabilities.ravel()[::-1] * 2276, case["expected"]["y"], rtol=1e-8)
    assert_allclose(fit.parameters["estimate"], peer.params[1:], rtol=1e-7)
    assert_allclose(fit.parameters["stderr"], peer.bse[1:], rtol=1e-6)
    assert_allclose([fit.g2, fit.df], [peer.deviance, peer.df_resid], rtol=1e-7)
    assert (fit.status, fit.identified, fit.free_parameters) == ("minimum", True, 6)
    assert_allclose(fit.bic - fit.aic, 6 * (np.log(2276) - 2))

    # No finite parameters fit best here, though no margin is empty. The fit is the data.
    counts = np.array([0, 5, 4, 7, 3, 4, 2, 0])
    fit = fit_table(table.assign(n=counts), "A*B + A*M + B*M", count="n")
    assert_allclose(fit.probabilities.ravel()[::-1] * 25, counts, atol=1e-5)
    assert fit.status == "boundary" and fit.parameters["stderr"].isna().all()


def test_an_empty_margin_has_its_closed_form():
    counts = np.array([0, 0, 4, 7, 3, 4, 2, 9])
    fit = fit_table(binary_table("ABC", counts), "A*B + B*C", count="n")
    n = counts[::-1].reshape(2, 2, 2)
    expected = n.sum(2, keepdims=True) * n.sum(0) / n.sum((0, 2))[:, None] / 29
    assert_allclose(fit.probabilities, expected, atol=1e-10)
    assert fit.parameters["note"].tolist() == ["", "", "", "boundary", ""]


def test_missing_values_from_counts_and_from_records():
    fit = fit_table(MISSING, "A*B", count="n")
    assert_allclose(fit.probabilities, MISSING_MLE, atol=1e-6)

    def log_likelihood(free):
        p = np.append(free, 1 - free.sum()).reshape(2, 2)
        return MISSING["n"] @ np.log([*p.ravel(), *p.sum(1), *p.sum(0)])

    best = fit.probabilities.ravel()[:3]
    errors = np.sqrt(np.linalg.inv(-approx_hess(best, log_likelihood)).diagonal())
    assert_allclose(fit.log_likelihood, log_likelihood(best), rtol=1e-12)
    assert_allclose(fit.margin("A", "B")["stderr"][:3], errors, rtol=1e-4)
    assert (fit.g2 < 1e-7, fit.df, fit.records) == (True, 0, 641)

    records = MISSING.loc[MISSING.index.repeat(MISSING["n"]), ["A", "B"]]
    apart = fit_table(records, "a + b")
    assert_allclose(apart.probabilities.sum(1), np.array([480, 123]) / 603, rtol=1e-9)
    assert_allclose(apart.g2, 2 * (fit.log_likelihood - apart.log_likelihood), rtol=1e-8)


def test_latent_classes_match_the_reference_and_classical_em():
    case = CASES["latent_class"]
    table, expected = binary_table("ABCD", case["s"]), case["expected"]
    fit = fit_table(table, latent={"Z": 2}, count="n", starts=4)
    order = np.argsort(fit.margin("Z")["probability"].to_numpy())
    yes = np.array([fit.margin(x, given="Z")["probability"].to_numpy()[1::2] for x in "ABCD"]).T
    assert_allclose(fit.margin("Z")["probability"].iloc[order], expected["class_share"], rtol=1e-6)
    assert_allclose(yes[order], expected["p_yes"], rtol=1e-6)
    assert_allclose(fit.g2, 2 * expected["D"], rtol=1e-8)
    assert (fit.df, fit.identified, [x.starts for x in fit.optima]) == (6, True, [4])

    # The network that it hands out reaches the same counts by itself.
    end = crn.simulate(fit.model, [1e7])
    name, cell = "X_A1_B1_C1_D1_Z1", fit.probabilities[1, 1, 1, 1]
    assert_allclose(end[name], 42 * cell[0] / cell.sum(), rtol=1e-5)

    # Three classes on four items are known not to be identified: 13 of 14 parameters are.
    fit = fit_table(table, "Z * (A + B + C + D)", latent={"Z": 3}, count="n", starts=3)
    answers, random = table[list("ABCD")].to_numpy()[:, None], np.random.default_rng(0)
    shares, yes = np.ones(3) / 3, random.uniform(0.2, 0.8, (3, 4))
    for _ in range(20_000):
        joint = shares * np.where(answers, yes, 1 - yes).prod(2)
        completed = joint * (table["n"].to_numpy() / joint.sum(1))[:, None]
        shares, yes = (
            completed.sum(0) / 216,
            completed.T @ answers[:, 0] / completed.sum(0)[:, None],
        )
    assert fit.log_likelihood > table["n"] @ np.log(joint.sum(1)) - 1e-6
    assert (fit.free_parameters, fit.df) == (13, 2)


def test_a_boltzmann_machine_fits_example_12_and_infers_its_hidden_node():
    marginal = np.array([[0.24, 0.04], [0.17, 0.55]])
    trained = BoltzmannMachine([(1, 2), (2, 3)], hidden=[2]).fit(marginal=marginal, starts=2)
    assert_allclose(trained.marginal, marginal, atol=1e-9)
    assert not trained.fit.identified and trained.fit.df == 0
    biases, weights = trained.biases, trained.weights
    drive = biases[2] + weights[1, 2] + weights[2, 3]
    assert_allclose(trained.infer({1: 1, 3: 1})[2], 1 / (1 + np.exp(-drive)))
    assert_allclose(trained.infer({1: 0})[3], 0.04 / 0.28)


def test_a_boltzmann_machine_learns_from_samples():
    samples = MISSING.loc[MISSING.index.repeat(MISSING["n"]), ["B", "A"]]
    trained = BoltzmannMachine([("A", "B")]).fit(samples)
    assert_allclose(trained.marginal, MISSING_MLE, atol=1e-6)
    (a, b), (c, d) = MISSING_MLE
    assert_allclose(trained.weights["A", "B"], np.log(a * d / (b * c)), rtol=1e-4)


def test_the_command_on_a_file_as_people_save_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = ["no; no;392", "No;yes;55", "", "yes;no;76", "yes;YES;38", "no;;33", "yes;NA;9"]
    lines = ["\ufeffSurvey of 1987;;", ";;", "A ;B; Count", *rows, ";no;31", "NA;yes;7,0"]
    Path("data.csv").write_text("\r\n".join(lines), encoding="utf-8")

    def run(*options):
        return CliRunner().invoke(app, ["em", "data.csv", *options], catch_exceptions=False)

    report = json.loads(run("--model", "A*B", "--count", "count", "--json").stdout)
    assert_allclose(report["probabilities"], MISSING_MLE, atol=1e-6)
    assert_allclose(report["log_likelihood"], fit_table(MISSING, "A*B", count="n").log_likelihood)
    summary = run("--model", "A*B", "--count", "Count", "--plot", "f.png", "--network", "f.crn")
    assert "0.697123" in summary.stdout and "X_Ano_Bnom" in crn.load("f.crn").species
    for options, message in [
        (["--model", "A*Bb", "--count", "Count"], "did you mean 'B'"),
        (["--model", "A*B"], "'Count' looks like counts"),
        (["--model", "__import__('os')"], "column 11"),
        (["--model", "A+B", "--latent", "Z=2", "--count", "Count"], 'as in "Z*(A + B)"'),
        (["--latent", "Z=60000", "--count", "Count"], "= 240,000 cells, and 3 patterns"),
        (["--latent", "Z"], "NAME=LEVELS"),
        (["--model", "A", "--count", "B"], "line 4, column 'B': expected a number"),
    ]:
        result = run(*options)
        assert result.exit_code == 2 and message in result.output


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("A*B + B*C + A", ["AB", "BC"]), ("~ Z:(A + `B`)", ["ZA", "ZB"]),
        ("(A+B+C)^2", ["AB", "AC", "BC"]), ("(A+B)**9 + C", ["AB", "C"]),
    ],
)  # fmt: skip
def test_formulas(text, terms):
    assert read_formula(text, str) == list(map(tuple, terms))


@given(st.text("AB+*:^2()` ", max_size=14))
def test_any_text_gives_terms_or_an_error(text):
    try:
        terms = read_formula(text, str)
    except crn.InputError as error:
        assert "column" in str(error)
    else:
        assert not any(set(a) <= set(b) for a, b in itertools.permutations(terms, 2))


def test_levels_are_merged_only_where_they_are_spellings_of_one():
    frame = pandas.DataFrame({"G": ["AA", "Aa", "aa", ""], "N": ["10", "2.0", "2", "n/a"]})
    table = tabulate(frame.assign(W=["Male", "male", "None", "None"]), np.ones(4), {})
    assert table.levels == {"G": ["AA", "Aa", "aa"], "N": [2, 10], "W": ["Male", "None"]}


def test_completions_stay_joined_when_cells_empty():
    random = np.random.default_rng(1)
    chances = random.dirichlet(np.full(3, 0.7), (2, 4))[random.integers(2, size=60)]
    answers = (random.random((60, 4, 1)) > chances.cumsum(-1)).sum(-1).astype(float)
    answers[random.random(answers.shape) < 0.15] = np.nan
    data = pandas.DataFrame(answers, columns=list("ABCD"))
    fit = crn.inference.fit_table(data, latent={"Z": 3}, starts=4)
    assert fit.status == "boundary" and fit.unsettled == 0
