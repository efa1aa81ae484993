import os
import pickle
import tarfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import crnjax as crn
from crnjax.errors import ParseError

ENZYME = """
E + S <=> C   [kon, koff]        # mass action
C -> E + P    [kcat]
-> R          [rate = vmax * P^n / (K^n + P^n)]
kon = 1; koff = 0.5; kcat = 0.1; vmax = 2; K = 1; n = 2
E = 1
S @constant 10
"""


def assert_equal_models(a, b):
    assert a.network == b.network
    assert_array_equal(a.values, b.values)
    assert_array_equal(a.y0, b.y0)


def test_names_values_and_field():
    model = crn.parse(ENZYME)
    assert model.species == ("E", "S", "C", "P", "R")
    assert model.parameters == ("kon", "koff", "kcat", "vmax", "n", "K")
    assert_allclose(model(0, jnp.array([1.0, 10, 2, 3, 0])), [-8.8, 0, 8.8, 0.2, 1.8])


@pytest.mark.parametrize(
    "text",
    [
        "2A <=> e5 + θ1 [0.2, 1]; A = 3",
        "A + A<->e5+θ1[kf = 2e-1, kr = 1.];A @i 3",
        "\ufeff# title\r\n\r\n 2 A\t⇌ e5 + 1θ1 [fw=.2, bw=1] \r\nA @Initial 6/2;;\r\n",
        "A=3\r2A -> e5 + θ1 [k = 0.2]\re5\xa0+ θ1 → 2A",
    ],
)
def test_spellings_of_one_model(text):
    assert_equal_models(crn.parse(text), crn.parse("2A -> e5 + θ1 [0.2]; e5 + θ1 -> 2A [1]; A = 3"))


def test_a_count_before_a_name_is_not_an_exponent():
    assert crn.parse("2e5 -> 0 [2e5]").network.reactions[0].reactants == (("e5", 2),)


def test_automatic_names_avoid_those_in_use_and_labels_define_nothing():
    model = crn.parse("A -> B [k = 0.2]; B -> A [k1]; k1 = 3; Z @initial 1")
    assert model.parameters == ("k1_", "k1")
    assert model.species == ("A", "B", "Z")


def test_time_is_the_clock_unless_it_is_declared():
    assert not crn.parse("-> X [rate = time]").network.autonomous
    assert crn.parse("time -> X [rate = time]").network.autonomous


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("-2^2", -4), ("2^-1", 0.5), ("2^3^2", 512), ("2**3", 8), ("8/4/2", 1), ("8/4*2", 4),
        ("1-2-3", -4), ("1-(2-3)", 2), ("min(3, 1, 2) + max(1, 4)", 5),
        ("log(exp(2)) * cos(pi)", -2), ("if(1 < 2 && 2 <= 2 || 0, 3, 4)", 3), ("1 + 1 != 2", 0),
        ("2 * (3 > -1) + floor(1.5)", 3),
        ("logistic(-1000) + sqrt(9) * abs(-1)", 3), ("+".join(["1"] * 2000), 2000),
    ],
    ids=lambda value: str(value)[:20],
)  # fmt: skip
def test_arithmetic(expression, value):
    assert_allclose(crn.parse(f"-> X [rate = {expression}]")(0, jnp.zeros(1)), value)


@pytest.mark.parametrize(
    ("text", "line", "column", "cause"),
    [
        ("A -> B\nB -> C [kcat]", 2, 9, "'kcat' has no value"),
        ("A -> B [kcat]\nKcat = 1", 1, 9, "did you mean 'Kcat'"),
        ("A -> B\n  a = 1", 2, 3, "no reaction uses 'a'; did you mean 'A'"),
        ("A -> B [k = 1]; k = 2", 1, 17, "no reaction uses 'k'"),
        ("A -> B; A = 1; A @i 2", 1, 16, "given a value twice"),
        ("A -> B; A = -1", 1, 9, "initial value of A is negative"),
        ("A -> B [k]; k = -1", 1, 3, "rate constant is negative"),
        ("A -> B [k]; k = 1/0", 1, 13, "works out as inf"),
        ("A -> B [k]; k = nan", 1, 17, "must be a number"),
        ("A -> B [k]; k = j; j = k", 1, 13, "in terms of itself"),
        ("A -> B [k]; k = A", 1, 17, "write := in place of ="),
        ("A -> B; A := 1", 1, 9, "cannot be an observable"),
        ("A ->; x0 := A;" + "".join(f"x{i + 1}:=x{i}*x{i};" for i in range(30)), 1, 194, "100,000"),
        ("A -> B [1e999]", 1, 9, "too large"),
        ("A -> B [2 * A]", 1, 13, r"write \[rate = "),
        ("-> A [rate = t]", 1, 14, "the clock is called time"),
        ("A ->; A = 10 nM", 1, 14, r"'nM'; expected '\+' or an operator or the end"),
        ("A <=> B [1]", 1, 3, "takes two rates"),
        ("A <=> B [kr = 1, kf = 2]", 1, 10, "forward rate must come first"),
        ("A + -> B", 1, 5, "syntax error.*expected a name"),
        ("A => B", 1, 4, "syntax error"),
        ("A -> B [1", 1, 10, "end of line.*']'"),
        ("1.5 A -> B", 1, 1, "whole number"),
        ("9999999999999999999 A -> B", 1, 21, "exceeds 1,000,000"),
        ("A -> 2", 1, 6, "a species must follow"),
        ("0 -> 0; A ->", 1, 3, "no species on either side"),
        ("A @start 1", 1, 3, "@initial or @constant"),
        ("-> A [rate = expp(1)]", 1, 14, "did you mean 'exp'"),
        ("-> A [rate = exp(1, 2)]", 1, 14, "takes 1 argument"),
        ("-> A [rate = __import__('os')]", 1, 25, "syntax error"),
        ("-> A [rate = " + "exp(" * 65 + "1" + ")" * 65 + "]", 1, 14, "nested more than 64"),
        ("# nothing", 1, 1, "no reaction or species"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_mistakes_are_located(text, line, column, cause):
    with pytest.raises(ParseError, match=cause) as caught:
        crn.parse(text)
    assert (caught.value.line, caught.value.column) == (line, column)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


PIECES = [*"AB k012.e+-*/^()[],;=@#\n", "->", "<=>", "rate", "@i", "exp", "time"]


@given(st.lists(st.sampled_from(PIECES), max_size=12), st.integers(0, len(ENZYME)))
def test_any_damage_gives_a_model_or_a_located_error(pieces, place):
    text = ENZYME[:place] + "".join(pieces) + ENZYME[place:]
    try:
        model = crn.parse(text)
    except ParseError as error:
        assert 1 <= error.line <= text.count("\n") + 1
    else:
        assert_equal_models(crn.parse(str(model)), model)


EXPRESSIONS = st.recursive(
    st.sampled_from(["A", "k", "time", "2", "0.1", "1e-300"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "{}+{}",
                "{}-{}",
                "{}*{}",
                "{}/{}",
                "{}^{}",
                "-{}",
                "({})",
                "min({},{})",
                "({}<{})",
                "({}&&{})",
                "{}||{}",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=12,
)


@given(EXPRESSIONS, st.floats(0, 1e300), st.booleans())
def test_printing_and_parsing_give_an_equal_model(law, value, values_first):
    parts = [f"A <=> B [rate = {law}, k]", f"Z @constant {value}; k = {value}; B = 1"]
    model = crn.parse("\n".join(parts[::-1] if values_first else parts))
    assert_equal_models(crn.parse(str(model)), model)


def test_observables_formulas_and_quoted_names():
    text = """
        "A(x)" -> B [slowed]; slowed := k / total; total := "A(x)" + 2 * B + time
        k = 2 * half; half = 3; "A(x)" = half; spare @parameter 1
    """
    model = crn.parse(text)
    assert model.species == ("A(x)", "B") and model.observables == ("total", "slowed")
    assert_allclose(model(1.0, jnp.array([2.0, 1.0])), [-2.4, 2.4])
    assert_equal_models(crn.parse(str(model)), model)


def test_save_and_load(tmp_path):
    model, path = crn.parse(ENZYME).replace({"kon": 1 / 3}), tmp_path / "enzyme.CRN"
    crn.save(model, path)
    assert_equal_models(crn.load(path), model)
    with pytest.raises(crn.InputError, match="cannot hold this model"):
        crn.save(model.replace({"E": -1}), path)
    assert_equal_models(crn.load(path), model)
    assert list(tmp_path.iterdir()) == [path]


def test_bad_files(tmp_path):
    with pytest.raises(crn.InputError, match=r"end in \.crn"):
        crn.load(tmp_path / "model.doc")
    with pytest.raises(crn.InputError, match="there is no folder"):
        crn.save(crn.parse("A ->"), tmp_path / "missing" / "model.crn")
    (tmp_path / "latin.crn").write_bytes(b"A -> B\n# \xb5M")
    with pytest.raises(crn.InputError, match="line 2: this is not UTF-8"):
        crn.load(tmp_path / "latin.crn")


@pytest.mark.skipif("CRNJAX_DATA" not in os.environ, reason="needs the public test data")
def test_every_public_crn_file_loads(tmp_path):
    with tarfile.open(Path(os.environ["CRNJAX_DATA"]) / "crn-text.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    paths = sorted(tmp_path.rglob("*.crn"))
    assert len(paths) > 40
    for path in paths:
        model = crn.load(path)
        text = "\n".join(line.split("#")[0] for line in path.read_text().splitlines())
        assert len(model.network.reactions) == text.count("->") + 2 * text.count("<=>")
        assert np.all(model.values > 0)
        assert_equal_models(crn.parse(str(model)), model)
