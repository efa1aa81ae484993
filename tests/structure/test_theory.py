import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linprog
from typer.testing import CliRunner

import crnjax as crn
from crnjax import structure
from crnjax.cli import app
from crnjax.inference import load_example

SIDES = arrays(
    np.int64,
    st.tuples(st.just(2), st.integers(1, 5), st.just(5)),
    elements=st.sampled_from([0, 0, 1, 2]),
)


def network_from(sides):
    left, right = ([dict(zip("ABCDE", row, strict=True)) for row in side] for side in sides)
    return crn.Network([crn.Reaction(a, b, "k") for a, b in zip(left, right, strict=True)], "ABCDE")


@given(SIDES)
def test_laws_span_the_left_kernel(sides):
    laws = structure.conservation_laws(network_from(sides))
    matrix = np.array([[law.get(x, 0) for x in "ABCDE"] for law in laws] + [[0] * 5])
    assert not np.any(matrix @ (sides[1] - sides[0]).T)
    assert (
        np.linalg.matrix_rank(matrix) == len(laws) == 5 - np.linalg.matrix_rank(sides[1] - sides[0])
    )


@given(SIDES)
def test_siphons_match_brute_force(sides):
    (left, right), network = sides, network_from(sides)
    subsets = (list(x) for n in range(1, 6) for x in itertools.combinations(range(5), n))
    siphons = [set(x) for x in subsets if left[(right > left)[:, x].any(1)][:, x].any(1).all()]
    minimal = sorted(sorted(x) for x in siphons if not any(other < x for other in siphons))
    assert structure.minimal_siphons(network) == [tuple("ABCDE"[i] for i in x) for x in minimal]
    for siphon in map(sorted, siphons):
        equations = np.vstack([(right - left)[:, siphon], np.ones(len(siphon))])
        holds_a_law = linprog(
            np.zeros(len(siphon)), A_eq=equations, b_eq=np.eye(len(equations))[-1]
        )
        assert structure.is_critical(network, ["ABCDE"[i] for i in siphon]) != holds_a_law.success


def test_the_critical_siphons_of_the_paper():
    assert structure.critical_siphons(load_example("example11").em) == [("X1", "X2", "θ1")]
    lemma = crn.parse("X1 + X3 <=> 2 X2; X2 + X4 <=> 2 X3")
    assert structure.is_saturated(lemma)
    assert structure.critical_siphons(lemma) == [("X3", "X2")]
    assert not structure.is_saturated(crn.parse("2A <=> 2B"))


def test_the_search_for_siphons_has_a_limit():
    ring = crn.parse(
        ";".join(f"A{i} + B{i} -> A{(i + 1) % 30} + B{(i + 1) % 30}" for i in range(30))
    )
    with pytest.raises(crn.ComputationError, match="gave up after 100,000 steps"):
        structure.minimal_siphons(ring, limit=100_000)


@pytest.mark.parametrize(
    ("text", "deficiency", "weakly", "detailed", "complex_"),
    [
        ("A <=> B [1, 2]; B <=> C [0.1, 0.3]; C <=> A [6, 1]", 0, True, True, True),
        ("A <=> B [1, 2]; B <=> C [0.1, 0.3]; C <=> A [6.001, 1]", 0, True, False, True),
        ("E + S <=> C; C -> E + P", 0, False, False, False),
        ("<=> X [6, 3]; 2X <=> 3X [2, 1]", 1, True, True, True),
        ("<=> X [6, 11]; 2X <=> 3X [6, 1]", 1, True, False, False),
        ("F <=> X [3, 3]; 2X <=> 3X [2, 1]; F @constant 2", 1, True, True, True),
        # At (1, 1) all three fluxes are 1; with a faster last step they cannot be equal.
        ("2A -> A + B; A + B -> 2B; 2B -> 2A", 1, True, False, True),
        ("2A -> A + B; A + B -> 2B; 2B -> 2A [2]", 1, True, False, False),
    ],
)
def test_deficiency_and_balance(text, deficiency, weakly, detailed, complex_):
    model = crn.parse(text)
    graph, constants = structure.ComplexGraph(model), model.rate_constants
    assert (graph.deficiency, graph.weakly_reversible) == (deficiency, weakly)
    assert graph.is_detailed_balanced(constants) == detailed
    assert graph.is_complex_balanced(constants) == complex_


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.crn").write_text("E + S <=> C; C -> E + P [rate = C]; E = 1; -> W")
    summary = CliRunner().invoke(app, "analyse m.crn --plot m.png", catch_exceptions=False).stdout
    for expected in (
        "deficiency 0",
        "S + C + P",
        "{S, C}  critical",
        "unknown: not every reaction",
    ):
        assert expected in summary
    report = json.loads(CliRunner().invoke(app, "analyse m.crn --json").stdout)
    assert report["linkage_classes"] == [[0, 1, 2], [3, 4]] and report["detailed_balanced"] is None
    assert structure.markov_moves(crn.parse("2A <=> 2B; -> W")) == [{"W": 1}, {"A": -1, "B": 1}]
