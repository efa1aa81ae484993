import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import crnjax as crn
from crnjax.fitting import Experiment
from crnjax.fitting.experiments import Reading, read_experiments
from crnjax.fitting.headings import Vocabulary

MODEL = crn.parse("A + F -> B [k]; a -> B; k = 1; A = 2; F @constant 1; total := A + B")
NAN = np.nan


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("measurements") / "data.csv"

    def read(data, time=None, ignore=(), decimal=None):
        if isinstance(data, str):
            path.write_bytes(data.encode())
            data = path
        return read_experiments(
            data, Reading(Vocabulary(MODEL, {}, ()), (), 0, time, ignore, decimal)
        )

    return read


COLUMNS = {"time": [0, 0.5, 0.5], "A": [1.25, NAN, 3], "B": [0, 2, NAN]}
FRAME = pandas.DataFrame(COLUMNS)


@pytest.mark.parametrize(
    "data",
    [
        "time,A,B\n0,1.25,0\n0.5,,2\n0.5,3,\n",
        "Time;A;B\r\n0,5;;2\r\n0;1,25;0\r\n;;\r\n0,5;3\r\n",
        "\ufeffPlate 1\n\nTIME (min)\tA [mM]\tb\n0\t1.25\t0\n0.5\tNA\t2\n0.5\t3\t#N/A\n",
        "# time [A] [B]\n0 1.25 0\n0.5 nan 2\n0.5 3 -\n",
        ",t,A,B\n0,0,1.25,0\n1,0.5,,2\n2,0.5,3,\n",
        "B,time_s,A\n0,0,1.25\n2,0.5,\n,0.5,3\n",
        COLUMNS,
        COLUMNS | {"A": [1.25, None, "3"]},
        COLUMNS | {"A": np.ma.masked_equal([1.25, -99, 3], -99)},
        FRAME,
        FRAME.set_index("time"),
        FRAME.set_index("time", drop=False),
        FRAME.set_index("time").rename_axis(None),
        FRAME.iloc[[1, 2, 0]],
        FRAME.convert_dtypes(),
        [Experiment(FRAME)],
    ],
)
def test_forms_of_one_experiment(read, data):
    (series,) = read(data)
    assert_array_equal(series.ts, COLUMNS["time"])
    assert series.values.keys() == {"A", "B"}
    for name, values in series.values.items():
        assert_array_equal(values, COLUMNS[name])


@given(
    st.lists(st.tuples(st.floats(0, 1e9), st.floats(-1e9, 1e9) | st.just(NAN)), max_size=20),
    st.sampled_from([",.", ";,", "\t.", "\t,"]),
)
def test_what_pandas_writes_is_read_exactly(read, rows, marks):
    frame = pandas.DataFrame([(0.5, 0.5), *rows], columns=["time", "B"])
    (series,) = read(frame.to_csv(sep=marks[0], decimal=marks[1], index=False))
    assert_array_equal(
        np.c_[series.ts, series.values["B"]], frame.sort_values("time", kind="stable")
    )


def test_three_decimals(read):
    assert read("time;A\n1;1,250\n")[0].values["A"] == 1.25
    assert read("time\tA\n1\t1,250\n", decimal=".")[0].values["A"] == 1250


def test_headings(read):
    (series,) = read("hours,A,a,total,A + 2*B,note\n1,2,3,4,5,x\n", time="hours", ignore=["note"])
    assert series.values == {"A": 2, "a": 3, "total": 4, "A + 2*B": 5}


def test_experiments_and_their_conditions(read):
    text = "experiment,time,A(0),k,F,B\nlow,1,1,,2,5\nhigh,1,9,0.5,3,6\nlow,0,,,2,7\n"
    low, high = read(text)
    assert (low.name, low.conditions) == ("low", {"A": 1, "F": 2})
    assert (high.name, high.conditions) == ("high", {"A": 9, "k": 0.5, "F": 3})
    assert low.values["B"].tolist() == [7, 5]
    batch = pandas.concat(
        {0: FRAME.set_index("time"), 1: FRAME.set_index("time")}, names=["member"]
    )
    assert [each.name for each in read(batch)] == ["0", "1"]
    assert len({each.name for each in read([Experiment(FRAME, name="x")] * 2)}) == 2


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("time,totl\n0,1\n", "data.csv: the column 'totl' matches nothing.*did you mean 'total'"),
        ("time,A + Q\n0,1\n", "matches nothing"),
        ("tme,A\n0,1\n", "no column named time; did you mean 'tme'"),
        ("0,1\n1,2\n", "no column named time"),
        ("t,time,A\n0,0,1\n", "may be the time"),
        ("time,A\n0,1\n,2\n", "line 3, column 'time': the time is missing"),
        ("time,A\n-1,1\n", "line 2, column 'time': the time is before the start"),
        ("time,A\n00:05:00,1\n", "line 2, column 'time': expected a number"),
        ("time,A\n0,1\n1,<0.1\n", "line 3, column 'A': expected a number, got '<0.1'"),
        ("time,A\n0,inf\n", "expected a number"),
        ("time,A\n0,\n1,NA\n", "no measurement"),
        ("time,A,A\n0,1,2\n", "2 columns named 'A'"),
        ("time,A,[A]\n0,1,2\n", "mean the same"),
        ("time,A,A_sd\n0,1,0\n", "line 2, column 'A_sd'.*positive"),
        ("time,A,B_sd\n0,1,1\n", "no column for B"),
        ("time,B,A(0)\n0,1,-1\n", "makes A negative"),
        ("time,A,k\n0,1,1\n1,1,2\n", "line 3, column 'k'.*already 1"),
        ("experiment,time,A\nx,0,1\n,1,1\n", "line 3, column 'experiment'"),
        ("experiment,time,A\nlow,0,1\nLow.,1,1\n", "line 3.*nearly the same"),
        ("experiment,time,A\nlow,1,1\nTotal,1,1\n", "line 3.*remove the row"),
        ("time\tA\n1\t1,250\n", "decimal or for thousands"),
        ({"time": [0, 1], "A": [1]}, "one length"),
        ({"time": [0, 1], "A": [[1, 2], [3, 4]]}, "one number for each time"),
        ({"time": [0, 1], "A": [1, np.inf]}, "row 1, column 'A'"),
        ({"time": [0, 1], "A": [1, "one"]}, "row 1, column 'A'.*'one'"),
        ({"time": np.arange(2).astype("m8[s]"), "A": [1, 2]}, "the model's units"),
        ({"time": np.zeros(10**6), "A": np.zeros(10**6)}, "the limit is 1,000,000"),
        ({"time": [], "A": []}, "no rows"),
        ([COLUMNS, np.ones((3, 2))], r"data\[1\] must be the path"),
        ([], "1 to 1,000 experiments"),
    ],
)
def test_mistakes(read, data, message):
    with pytest.raises(crn.InputError, match=message):
        read(data)


def test_a_file_gives_the_fit_of_its_numbers(chain, tmp_path):
    data, path = chain.data(), tmp_path / "data.csv"
    shuffled = (
        pandas.DataFrame(data).rename(columns={"time": "Time"}).sample(frac=1, random_state=0)
    )
    shuffled.to_csv(path, sep=";", decimal=",", index=False)
    assert_allclose(chain.fit(str(path)).values, chain.fit(data).values, rtol=1e-12)
