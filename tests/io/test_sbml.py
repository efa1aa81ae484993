"""SBML and Antimony: what they mean, what is refused, and the way out and back."""

import math
import sys

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import libsbml
import numpy as np
import pytest

import crnjax as crn

MATH = '<math xmlns="http://www.w3.org/1998/Math/MathML">{}</math>'
COMP = 'xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true"'


def antimony(text):
    return crn.parse(text, format="antimony")


def document(body, attributes="", after=""):
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f'<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" '
        f'level="3" version="2" {attributes}>\n'
        f'<model id="m">\n{body}\n</model>{after}</sbml>'
    )


def rule(content, kind='assignmentRule variable="x"'):
    return document(
        '<listOfParameters><parameter id="x" constant="false"/></listOfParameters>\n'
        f"<listOfRules><{kind}>{MATH.format(content)}</{kind.split()[0]}></listOfRules>"
    )


def test_symbols_mean_what_sbml_says():
    model = antimony("""
        function twice(x) 2 * x end
        compartment u = 2, w = 8; species A in u, $F in u; substanceOnly species B in w
        J: A + F -> B; u * (k * A * F - r * B); K: B => 0.5 A; twice(B)
        A = A0; A0 = 3 * k; F = 2; B = 4; k = 1; r = 0.25; z' = J; z = 0
        slope := rateOf(A); species S in w; S := A + 1
    """)
    assert [each.mass_action for each in model.network.reactions] == [True, True, False]
    assert (model["J"], model["slope"]) == (10, (-10 + 4) / 2)
    assert dict(zip(model.species, model(0.0, model.y0), strict=True)) == {
        "A": -3,
        "F": 0,
        "B": 2,
        "z": 10,
    }
    assert model.replace({"k": 2})["A"] == 6
    assert jax.grad(lambda k: model.replace({"k": k})["S"])(1.0) == 3
    start = crn.simulate(model, [0.0])
    assert (start.amount("A"), start.concentration("B"), start.amount("S")) == (6, 0.5, 32)


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("factorial(5) == 120", 1),
        ("rem(-7, 2) + 10 * quotient(-7, 2)", -31),
        ("root(3, -8) + log(2, 8) + log10(100)", 3),
        ("arcsec(2) + coth(1)", math.pi / 3 + 1 / math.tanh(1)),
        ("xor(true, true, true) + 2 * implies(true, false) + 4 * (1 < 2 < 3)", 5),
        ("piecewise(" + "".join(f"{i}, 150 < {i}, " for i in range(200)) + "0)", 151),
        (" - ".join(["1"] * 300), -298),
    ],
    ids=lambda x: str(x)[:20],
)
def test_mathml(formula, value):
    content = libsbml.writeMathMLToString(libsbml.parseL3Formula(formula)).split(">", 2)[2]
    assert crn.parse(rule(content.replace("</math>", "")), format="sbml")["x"] == pytest.approx(
        value
    )


def test_a_linear_algebraic_rule_is_solved():
    model = antimony("A => ; A; A = 1; var B; B = 0; const total = 5; 0 = A + 2 * B - total")
    assert model["B"] == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (rule("<ci>y</ci>"), "line 5.*unknown name 'y'"),
        (rule("<ci>x</ci>"), "x is defined in terms of itself"),
        (rule("<apply><power/><ci>x</ci><cn>2</cn></apply>", "algebraicRule"), "line 5.*algebraic"),
        (rule("<apply><divide/><cn>1</cn></apply>"), "line 5.*number of arguments"),
        (rule("<apply><sin/>" * 70 + "<cn>1</cn>" + "</apply>" * 70), "nested"),
        (rule("<apply><sin/>" * 10**5), "line 5: nesting"),
        (rule("<cn>1</ci>"), "line 5: this is not well-formed"),
        (document("<listOfSpecis/>"), "line [34].*listOfSpecis"),
        (document("", COMP.replace("comp", "qual")), "package 'qual'"),
        ('<!DOCTYPE sbml [<!ENTITY x SYSTEM "other.txt">]><sbml>&x;</sbml>', "line 1.*DOCTYPE"),
        ("<html/>", "not SBML"),
    ],
    ids=lambda x: x[-20:],
)
def test_bad_sbml_is_refused_by_place_and_cause(text, cause):
    with pytest.raises(crn.InputError, match=cause):
        crn.parse(text, format="sbml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A -> B; k * delay(A, 1); k = 1", "delay is not supported"),
        ("A -> B; k * A", "k has no value"),
        ("A -> B;", "no kinetic law"),
        ("A -> B; 1\nk = = 2", "line 2"),
    ],
)
def test_bad_antimony_is_refused(text, cause):
    with pytest.raises(crn.InputError, match=cause):
        antimony(text)


def test_external_models_are_read_only_from_beside_the_file(tmp_path):
    def outer(source):
        (tmp_path / "models" / "outer.xml").write_text(document(
            '<comp:listOfSubmodels><comp:submodel comp:id="part" comp:modelRef="e"/>'
            '</comp:listOfSubmodels>',
            COMP,
            "<comp:listOfExternalModelDefinitions><comp:externalModelDefinition "
            f'comp:id="e" comp:source="{source}"/></comp:listOfExternalModelDefinitions>',
        ))  # fmt: skip
        return crn.load(tmp_path / "models" / "outer.xml")

    (tmp_path / "models").mkdir()
    for path in (tmp_path / "inner.xml", tmp_path / "models" / "inner.xml"):
        path.write_text(rule("<cn>7</cn>"))
    assert outer("inner.xml")["part__x"] == 7
    for source in (
        "../inner.xml",
        tmp_path / "inner.xml",
        (tmp_path / "inner.xml").as_uri(),
        "urn:x",
    ):
        with pytest.raises(crn.InputError, match="is not read"):
            outer(source)
    with pytest.raises(crn.InputError, match="circle"):
        outer("outer.xml")


def test_without_the_extra_the_message_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "libsbml", None)
    crn.save(crn.parse("A -> B"), tmp_path / "model.xml")
    with pytest.raises(crn.InputError, match='extra "sbml"'):
        crn.load(tmp_path / "model.xml")


def through_sbml(model, folder):
    crn.save(model, folder / "model.xml")
    written = libsbml.readSBMLFromFile(str(folder / "model.xml"))
    written.checkConsistency()
    assert written.getNumErrors(libsbml.LIBSBML_SEV_ERROR) == 0
    return crn.load(folder / "model.xml")


RICH = """
    V = 2; J: 2A <=> "R(l!1)" [k, rate = A^2 * logistic(θ)]; -> B [rate = (A > 1) * log2(time + 2)]
    k = 2 * θ; θ = 0.30000000000000004; A = k; F @constant 1e-300; z @rate -total; total := A + B
    A @in V; B @amount_in V; @when A < 0.1 || z > 1: k = 0, B = z [delay = V, priority = 1, late]
    @fail B < 0
"""
DIE = {
    "design": [[2, 1, 0], [0, 1, 2]],
    "sensitivity": [[1, 1, 1], [1, 1, 0]],
    "observed": [49, 24],
}


@pytest.mark.parametrize(
    "build",
    [
        lambda: crn.parse(RICH),
        lambda: crn.EM(**DIE).model,
        lambda: crn.GenePerceptron([0.7, 0.7], 1.3).model,
    ],
)
def test_saved_sbml_is_valid_and_loads_as_the_same_model(build, tmp_path):
    model = build()
    again = through_sbml(model, tmp_path)
    assert set(again.network.names) == set(model.network.names)
    assert all(again[name] == model[name] for name in model.species + model.parameters)
    kinds = [
        [(x.reactants, x.products, x.mass_action, x.name) for x in each.network.reactions]
        for each in (model, again)
    ]
    assert kinds[0] == kinds[1]
    assert (again.network.derived, again.network.events[:1]) == (
        model.network.derived,
        model.network.events[:1],
    )
    np.testing.assert_allclose(
        *(x.without_events()(0.5, x.y0 + 1) for x in (model, again)), rtol=1e-14
    )


def test_text_holds_compartments_rules_and_events():
    model = crn.parse(RICH)
    assert crn.parse(str(model)).network == model.network


@pytest.mark.slow
def test_roadrunner_agrees(tmp_path):
    roadrunner = pytest.importorskip("roadrunner")
    cell = crn.GenePerceptron([0.7, 0.7], 1.3).model
    for model in (
        crn.parse(RICH).replace({"A": 3}),
        crn.EM(**DIE).model,
        cell.replace(y0=cell.y0 + 0.8),
    ):
        crn.save(model, tmp_path / "model.xml")
        peer = roadrunner.RoadRunner(str(tmp_path / "model.xml"))
        peer.integrator.relative_tolerance, peer.integrator.absolute_tolerance = 1e-10, 1e-14
        written = libsbml.readSBMLFromFile(str(tmp_path / "model.xml"))
        named = {x.getName() or x.getId(): x.getId() for x in written.getModel().species}
        theirs = peer.simulate(0, 5, 11, [named[name] for name in model.species])
        ours = crn.simulate(model, np.linspace(0, 5, 11))
        np.testing.assert_allclose(
            np.stack([ours.amount(x) for x in model.species], 1), theirs, rtol=1e-5, atol=1e-7
        )


@hypothesis.given(st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False))
@hypothesis.settings(max_examples=15)
def test_numbers_keep_every_bit(tmp_path_factory, value):
    model = crn.parse(f"x @rate {value!r} * p; p = {value!r}")
    again = through_sbml(model, tmp_path_factory.mktemp("numbers"))
    assert (again.network, again["p"]) == (model.network, model["p"])


def test_a_law_is_the_propensity_as_it_is_written(tmp_path):
    """A lone molecule reacts with itself at k A^2, but never by mass action."""
    for model, reacts in (
        (through_sbml(crn.parse("2A -> A [100]; A = 1"), tmp_path), False),
        (antimony("2 A => A; k * A^2; k = 100; A = 1"), True),
    ):
        path = crn.simulate(model, [1.0], crn.SSA(), key=jax.random.key(0))
        assert (path["A"][0] == 0) == reacts


def test_a_format_that_cannot_hold_the_model_is_refused(tmp_path):
    for model, name, cause in (
        (antimony("A => 0.5 B; A"), "kept.crn", "stoichiometry"),
        (crn.parse("2A -> B"), "kept.ant", "mass action"),
        (crn.parse("θ -> B"), "kept.ant", "θ"),
    ):
        (tmp_path / name).write_text("as it was")
        with pytest.raises(crn.InputError, match=cause):
            crn.save(model, tmp_path / name)
        assert (tmp_path / name).read_text() == "as it was"
    model = crn.parse("J: A + B <=> C [3, 1]; A = 1; B = 2; @when C > 0.5: A = 1")
    crn.save(model, tmp_path / "model.ant")
    again = crn.load(tmp_path / "model.ant")
    assert again.network.events == model.network.events
    assert again.replace({"C": 4})["J"] == 2
    assert jnp.all(again.without_events()(0.0, again.y0) == jnp.array([-6, -6, 6]))
