import math
import os
import re
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.integrate import solve_ivp

import crnjax as crn
from crnjax.errors import ParseError

NET = """# Created by BioNetGen
substanceUnits("Number");
begin parameters
    1 R0     8  # Constant
    2 kon    0.5
    3 koff   kon*4/_pi^0  # ConstantExpression
    4 Total  3
    5 spare  1e-3
end parameters
begin molecule types
    1 R(r,Y~U~P)
end molecule types
begin functions
    1 _rateLaw1() if(Bound>=1&&time()<9,kon/Bound,0)
    2 twice() 2*_rateLaw1()
end functions
begin species
    1 R(r,Y~U) R0/2
    2 R(r!1,Y~U).R(r!1,Y~U) 1
    3 @EC::$L() Total
    4 Trash 0
end species
begin reactions
    1 1,1 2 0.5*kon #Rule1
    2 2 1,1 koff #Rule1r
    3 2,3 4 twice
    4 0 1 0.25
    5 4 0 koff
end reactions
begin groups
    1 Total 1,2*2
    2 Bound 2*2
    3 Empty
end groups
"""


def load(folder, text):
    (folder / "model.net").write_text(text, encoding="utf-8", newline="")
    return crn.load(folder / "model.net")


def test_names_values_and_field(tmp_path):
    model = load(tmp_path, NET)
    assert model.species == ("R(r,Y~U)", "R(r!1,Y~U).R(r!1,Y~U)", "L()@EC", "Trash()")
    assert model.parameters == ("R0", "kon", "koff", "Total_", "spare", "k4")
    assert model.observables == ("Total", "Bound", "Empty", "_rateLaw1", "twice")
    assert_array_equal([model[name] for name in model.observables], [6, 2, 0, 0.25, 0.5])
    assert_allclose(model(0, model.y0), [-8 + 4 + 0.25, 4 - 2 - 1.5, 0, 1.5])
    assert model(10, model.y0)[3] == 0
    crn.save(model, tmp_path / "copy.crn")
    assert crn.load(tmp_path / "copy.crn").network == model.network


def test_values_follow_their_formulas(tmp_path):
    model = load(tmp_path, NET)
    changed = model.replace({"R0": 10, "kon": 1})
    assert (changed.y0[0], changed["koff"]) == (5, 4)
    assert model.replace({"kon": 1, "koff": 7})["koff"] == 7
    assert model.replace({"R0": 10}, y0=np.ones(4)).y0[0] == 1
    assert jax.grad(lambda r: model.replace({"R0": r})["Total"])(1.0) == 0.5
    assert crn.parse(str(model.replace({"koff": 7})))["koff"] == 7
    with pytest.raises(crn.InputError, match=r"observable.*did you mean 'Total_'"):
        model.replace({"Total": 1})


@pytest.mark.parametrize(
    ("law", "flux"),
    [
        ("Sat kon", 0.5),
        ("2*Sat kon R0", 4 * 3 / 12),
        ("Sat kon R0 koff", 0.5 * 4 / 12 * 3 / 5),
        ("Hill kon R0 koff", 0.5 * 16 / 80 * 3),
        ("MM kon koff", 0.5 * 3 * (free := (-1 + math.sqrt(33)) / 2) / (2 + free)),
    ],
)
def test_named_rate_laws(tmp_path, law, flux):
    model = load(tmp_path, NET.replace("2,3 4 twice", f"1,3 4 {law}"))
    assert_allclose(model(0, model.y0)[3], flux)


def test_as_people_save_it(tmp_path):
    untidy = NET.replace("begin", "\n Begin").replace("    ", "\t").replace("\n", " \r\n")
    assert str(load(tmp_path, "\ufeff" + untidy)) == str(load(tmp_path, NET))


@pytest.mark.parametrize(
    ("old", "new", "line", "column", "cause"),
    [
        ("1,1 2 0.5", "1,7 2 0.5", 24, 7, "no species number 7"),
        ("0.5*kon", "0.5*kno", 24, 17, "'kno' has no value"),
        ("R0/2", "R0/*2", 18, 19, "syntax error"),
        ("kon    0.5", "kon    koff", 5, 7, "in terms of itself"),
        ("2 R(r!1", "1 R(r!1", 19, 5, "two species have the number 1"),
        ("4 0 1 0.25", "4 0 1", 27, 5, "expected a line of the form"),
        ("twice\n", "MM kon\n", 26, 13, "MM cannot take 1 constants"),
        ("2*_rateLaw1()", "Total", 15, 15, "both a parameter and a group"),
        ("end species", "", 23, 1, "expected 'end species'"),
        ("begin groups", "begin group", 30, 1, "did you mean 'groups'"),
        ("end groups\n", "", 33, 12, "ends before 'end groups'"),
        ("Trash", '=cmd"', 21, 7, "not the name of a species"),
    ],
)
def test_mistakes_are_located(tmp_path, old, new, line, column, cause):
    with pytest.raises(ParseError, match=cause) as caught:
        load(tmp_path, NET.replace(old, new))
    assert (caught.value.line, caught.value.column) == (line, column)


@given(st.integers(0, len(NET)), st.integers(0, 4), st.text("01,*() \n$@kS", max_size=4))
def test_any_damage_gives_a_model_or_a_located_error(tmp_path_factory, place, lost, added):
    try:
        model = load(tmp_path_factory.getbasetemp(), NET[:place] + added + NET[place + lost :])
    except ParseError as error:
        assert 1 <= error.line <= NET.count("\n") + 5
    else:
        assert crn.parse(str(model)).network == model.network


def read_independently(text):
    """The start, the field and the groups, with Python evaluating the file's formulas."""

    def block(name):
        found = re.search(f"begin {name}\\s*\n(.*?)end {name}", text, re.S)
        return [x.split("#")[0].split() for x in found[1].strip().splitlines()] if found else []

    values = {}
    for _, name, formula in block("parameters"):
        values[name] = eval(formula.replace("^", "**"), {}, values)
    y0 = np.array([eval(amount, {}, values) for _, _, amount in block("species")], float)
    reactions, size = block("reactions"), len(y0)
    changes, reactants = (
        sparse.dok_array((size + 1, len(reactions))),
        np.zeros((len(reactions), 3), int),
    )
    for index, (_, left, right, _) in enumerate(reactions):
        reactants[index, : left.count(",") + 1] = left.split(",")
        for sign, side in ((-1, left), (1, right)):
            for species in map(int, side.split(",")):
                changes[species, index] += sign
    changes = (
        sparse.diags_array([1.0 * ("$" not in x[1]) for x in block("species")])
        @ changes.tocsr()[1:]
    )
    groups = {}
    for _, name, *members in block("groups"):
        groups[name] = np.zeros(size)
        for member in members[0].split(",") if members else ():
            weight, _, species = member.rpartition("*")
            groups[name][int(species) - 1] += float(weight or 1)
    laws, of_reaction = np.unique([x[3] for x in reactions], return_inverse=True)
    laws = compile(f"[{','.join(laws)}]", "", "eval")
    functions = {name[:-2]: formula for _, name, formula in block("functions")}

    def field(t, y):
        scope = values | {name: weights @ y for name, weights in groups.items() if functions}
        scope |= {name: eval(formula, {}, scope) for name, formula in functions.items()}
        constants = np.array(eval(laws, {}, scope))[of_reaction]
        return changes @ (constants * np.append(1, y)[reactants].prod(1))

    return y0, field, groups


@pytest.mark.skipif("CRNJAX_DATA" not in os.environ, reason="needs the public test data")
@pytest.mark.parametrize(
    ("name", "end"),
    [
        ("CaOscillate_Func", 5), ("test_fixed", 10), ("multistate", 20), ("toy-jim", 50),
        ("multisite2", 5), ("egfr_net", 30), ("BCR", 0.04), ("fceri_gamma2", 0.3),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_public_networks_against_scipy(tmp_path, name, end):
    with tarfile.open(Path(os.environ["CRNJAX_DATA"]) / "crn-text.tar.xz") as archive:
        text = archive.extractfile(f"crn-text/net/{name}.net").read().decode()
    (y0, field, groups), ts = read_independently(text), np.linspace(0, end, 6)
    method = "LSODA" if len(y0) < 100 else "DOP853"
    expected = solve_ivp(field, (0, end), y0, method, ts, rtol=1e-10, atol=1e-13).y.T
    solution = crn.simulate(load(tmp_path, text), ts)
    assert_allclose(solution.ys, expected, rtol=1e-4, atol=1e-10 * y0.max())
    table = solution.to_dataframe()
    for group, weights in groups.items():
        assert_allclose(table[group], expected @ weights, rtol=1e-4, atol=1e-9 * y0.max())
