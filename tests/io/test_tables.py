import pytest
from hypothesis import given
from hypothesis import strategies as st

from crnjax import InputError
from crnjax.io.tables import read_table


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "data.csv"

    def read(text):
        path.write_bytes(text.encode())
        return read_table(path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "dose,label\n0.5,1\n-1250,0\n",
        "\ufeff Dose , LABEL \r\n\r\n 0.5 , On \r\n,\r\n -1250 , OFF ",
        "dose;label\n0,5;yes\n−1.250;no\n",
        "sep=;\ndose;label\n0,5;1,0\n-1 250;-1\n",
        'dose,label\n"0,5",TRUE\n-1250,FALSE\n',
        'dose,label\n5.0e-1,1\n"-1,250",0\n',
        "dose\tlabel\n.5\tt\n-1250.\tf\n",
        "dose   label\n0.5    y\n-1250  n\n",
        "Plate 3,,\n\n# by hand\ndose,label,\n0.5,1,\n-1250,0,\n",
        "Plate 3, March\ndose,note,label\n0.5,,1\n-1250,odd,0\n",
        "# by numpy.savetxt\n# dose,label\n0.5,1\n-1250,0\n",
        ",dose,label\n0,0.5,1\n1,-1250,0\n",
    ],
)
def test_forms_of_one_table(read, text):
    table = read(text)
    assert table.numbers("dose").tolist() == [0.5, -1250]
    assert table.booleans("label").tolist() == [True, False]


def test_text_that_looks_alike_is_alike(read):
    assert set(read("n,kind\n1,caf\u00e9\n2,cafe\u0301\n3,caf\u00e9\0\n").texts("kind")) == {"café"}


def test_a_limit_on_cells(tmp_path):
    (path := tmp_path / "data.csv").write_text("a,b\n" + "1,2\n" * 3)
    assert len(read_table(path, max_cells=6).rows) == 3
    with pytest.raises(InputError, match="more cells than the limit of 5"):
        read_table(path, max_cells=5)


def test_no_header(read):
    table = read("0.5,2,on\n1,3,off\n")
    assert table.names == ("1", "2", "3")
    assert table.numbers("2").tolist() == [2, 3]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.booleans())
def test_numbers_are_read_exactly(read, values, european):
    text = "a,b\n0.5,0\n" + "".join(f"{value!r},1\n" for value in values)
    table = read(text.replace(",", ";").replace(".", ",") if european else text)
    assert table.numbers("a").tolist() == [0.5, *values]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no table"),
        ("dose,label\n", "no rows of data"),
        ("does,label\n1,1\n", "no column 'dose'; did you mean 'does'"),
        ("dose,Dose,label\n1,1,1\n", "2 columns named 'dose'"),
        ("dose,label\n1,1\n\n2,0,5\n3,1\n", "line 4: 3 values, but there are 2 columns"),
        ("dose,label\n1,1\n,0\n", "line 3, column 'dose': expected a number, but it is empty"),
        ("dose,label\nnan,1\n", "line 2, column 'dose': expected a number, got 'nan'"),
        ("dose,label\n1e999,1\n", "expected a number"),
        ("dose;label\n1,250;1\n", "decimal or for thousands"),
        ("dose;label\n1,5;1\n2.5;0\n", "line 3.*decimal mark differs"),
        ("dose,label\n1,1\n2,maybe\n", "line 3, column 'label': expected 1/0"),
        ("dose,label\n1,1\n2,2\n", "line 3, column 'label': expected 1/0"),
        ("dose,label\n1,1\n2,0\n3,-1\n", "line 4, column 'label'"),
    ],
)
def test_mistakes(read, text, message):
    with pytest.raises(InputError, match=message):
        table = read(text)
        table.numbers("dose")
        table.booleans("label")
