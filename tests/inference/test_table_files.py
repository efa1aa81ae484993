import numpy as np
import pytest

import crnjax as crn

CELLS = "x,u,10\nx,v,30\ny,u,20\ny,v,45\n"


@pytest.fixture
def fit(tmp_path):
    def fit(text, *args, **options):
        (tmp_path / "data.csv").write_text(text)
        return crn.inference.fit_table(tmp_path / "data.csv", *args, **options)

    return fit


def test_a_header_may_be_numbers(fit):
    found = fit("2019,2020,n\n" + CELLS, "`2019` + `2020`", count="n")
    assert found.records == 105 and found.levels["2019"] == ["x", "y"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("A,B,n\n" + CELLS + "Total,,105\n", {"model": "A*B", "count": "n"}, "look like totals"),
        ("A,B,Number of people\n" + CELLS, {"model": "A*B"}, "looks like counts"),
        ("A,B,Anzahl\n" + CELLS + "x,,9\n,v,4\n", {"model": "A+B"}, "'Anzahl' looks like counts"),
        ("A,B,Sick,Share\nx,u,1,10%\nx,v,2,20%\ny,u,7,70%\n", {"model": "A+B"}, "'Sick' looks"),
        ("A,B,n\n" + CELLS, {}, "'n' looks like counts"),
        ("A,B,n\n" + CELLS + "-,u,3\n", {"model": "A*B", "count": "n"}, "'A' has dashes"),
        ('A,B\nx,u\n"y,v\nx,v\ny,u\n', {"model": "A*B"}, "line 3: a quotation mark"),
        ("1,2,3\n0,1,1\n1,0,0\n", {"latent": {"Z": 2}}, "starts with numbers"),
    ],
)
def test_files_that_would_give_a_wrong_fit(fit, text, options, message):
    with pytest.raises(crn.InputError, match=message):
        fit(text, **options)


def test_marks_that_are_levels_and_marks_that_are_missing(fit):
    found = fit("Id,A,B\n1,+,x\n2,-,-\n3,?,x\n4,+,.\n5,++,-\n6,+,x\n", "A + B")
    assert found.levels == {"A": ["+", "++", "-"], "B": ["-", "x"]} and found.records == 6


@pytest.mark.parametrize("visits", [1, 2])
@pytest.mark.parametrize("model", ["A", "A + B"])
def test_records_with_identifiers_are_not_a_list_of_cells(fit, visits, model):
    rows = (f"p{i // visits},{i % visits},{i % 3 % 2},{i % 5 % 2},{20 + i % 7}" for i in range(200))
    assert fit("Person,Visit,A,B,Age\n" + "\n".join(rows), model).records == 200


def test_nothing_follows_from_an_impossible_level(fit):
    found = fit("A,B,n\nx,u,10\nx,v,30\ny,u,0\ny,v,0\n", "A*B", count="n")
    chances = found.margin("B", given="A")["probability"]
    np.testing.assert_allclose(chances, [0.25, 0.75, np.nan, np.nan], 1e-6)

    trained = crn.inference.BoltzmannMachine([("a", "b")]).fit(marginal=[0, 0, 10, 30])
    assert trained.infer({"a": 1})["b"] == pytest.approx(0.75)
    with pytest.raises(crn.InputError, match="probability zero"):
        trained.infer({"a": 0})
