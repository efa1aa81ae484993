import json

import jax
import numpy as np
import pytest
from filelock import FileLock
from numpy.testing import assert_allclose, assert_array_equal

import crnjax as crn
from crnjax.simulation.ensemble import folder, launch

KEY = jax.random.key(0)


def draw(key, scale):
    return scale * jax.random.normal(key, (2,)), key


def number(key, scale):
    return draw(key, scale)[0]


def sweep(path, fn=number, size=100, key=KEY, scale=2.0, chunk_size=8, **options):
    return crn.ensemble(
        fn, size, key=key, args=(scale,), folder=path, chunk_size=chunk_size, **options
    )


def contents(path):
    return {x.name: x.read_bytes() for x in path.iterdir()}


@pytest.fixture
def launched(monkeypatch):
    """The first members of the chunks that were run. Ctrl-C is pressed at `interrupt_at`."""

    class Launched(list):
        interrupt_at = None

    seen, parts = Launched(), launch.Launcher.parts

    def watched(self, firsts):
        for first, part in zip(firsts, parts(self, firsts), strict=True):
            if first == seen.interrupt_at:
                raise KeyboardInterrupt
            seen.append(first)
            yield part

    monkeypatch.setattr(launch.Launcher, "parts", watched)
    return seen


@pytest.mark.parametrize(
    "options",
    [{"fn": draw}, {"reduce": (crn.reduce.Moments(), crn.reduce.Histogram(5, (-3, 3)))}],
    ids=["all", "reduced"],
)
def test_an_interrupted_sweep_resumes_with_the_same_bits(options, tmp_path, launched, monkeypatch):
    monkeypatch.setattr(folder, "_SOONEST", 0)
    expected = sweep(None, **options)
    launched.clear()
    for launched.interrupt_at in (24, 64):
        with pytest.raises(KeyboardInterrupt):
            sweep(tmp_path / "a" / "b", **options)
    launched.interrupt_at = None
    for _ in range(2):
        got = sweep(tmp_path / "a" / "b", chunk_size=50, **options)
        assert all(jax.tree.leaves(jax.tree.map(lambda x, y: bool((x == y).all()), got, expected)))
    assert launched == list(range(0, 100, 8))
    if "reduce" in options:
        names = [x.name for x in (tmp_path / "a" / "b").glob("[!.]*")]
        assert sorted(names) == ["0000000000-0000000100.npz", "sweep.json"]


def test_the_stored_format(tmp_path):
    expected = sweep(tmp_path, size=5, chunk_size=None)
    manifest = json.loads((tmp_path / "sweep.json").read_text())
    assert (manifest["format"], manifest["version"], manifest["members"]) == ("crnjax sweep", 1, 5)
    with np.load(tmp_path / "0000000000-0000000005.npz", allow_pickle=False) as stored:
        assert_array_equal(stored["arr_0"], expected)
    (tmp_path / "sweep.json").write_text(json.dumps(manifest | {"version": 2}))
    with pytest.raises(crn.InputError, match="version 2 of the format"):
        sweep(tmp_path, size=5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": 101}, "number of members"),
        ({"key": jax.random.key(1)}, "key"),
        ({"scale": 3.0}, "arguments"),
        ({"reduce": "mean"}, "reductions"),
        ({"fn": lambda key, scale: number(key, scale) + 1}, "function differs"),
    ],
)
def test_another_sweep_is_refused(change, message, tmp_path):
    sweep(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(crn.InputError, match=f"another sweep.*{message}"):
        sweep(tmp_path, **change)
    assert contents(tmp_path) == before


def test_another_batch_closure_or_network_is_refused(tmp_path):
    def run(text, batch=(1.0, 2.0)):
        model, method = crn.parse(text), crn.ODE(solver=crn.solvers.Dopri5())

        def final(t):
            return crn.simulate(model, t[None], method, throw=False)["A"][0]

        return crn.ensemble(final, np.array(batch), folder=tmp_path)

    for _ in range(2):
        assert_allclose(run("A -> B [1]; A = 1"), np.exp([-1, -2]), rtol=1e-5)
    for other in (["A -> B [1]; A = 1", (1.0, 3.0)], ["A -> B [2]; A = 1"], ["2A -> B [1]; A = 1"]):
        with pytest.raises(crn.InputError, match="another sweep"):
            run(*other)


def test_damage_is_named_and_a_missing_part_is_computed_again(tmp_path):
    expected = sweep(tmp_path)
    part = min(tmp_path.glob("*.npz"))
    whole = part.read_bytes()
    for damaged in (whole[:-30], b"", whole[:250] + bytes([whole[250] ^ 1]) + whole[251:]):
        part.write_bytes(damaged)
        with pytest.raises(crn.InputError, match=f"{part.name} is damaged"):
            sweep(tmp_path)
    part.unlink()
    assert_array_equal(sweep(tmp_path), expected)
    (tmp_path / "sweep.json").write_text("{")
    with pytest.raises(crn.InputError, match=r"sweep\.json is damaged"):
        sweep(tmp_path)


def test_places_that_cannot_hold_a_sweep(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(crn.InputError, match=r"holds thesis\.tex"):
        sweep(tmp_path)
    with pytest.raises(crn.InputError, match=r"cannot use .*thesis\.tex as a folder"):
        sweep(tmp_path / "thesis.tex")
    assert contents(tmp_path) == {"thesis.tex": b"mine"}
    with pytest.raises(crn.InputError, match="must be a path"):
        sweep(True)
    with pytest.raises(crn.InputError, match="under jit"):
        jax.jit(lambda: sweep(tmp_path / "new"))()
    sweep(tmp_path / "new")
    with FileLock(tmp_path / "new" / ".lock"), pytest.raises(crn.InputError, match="in use"):
        sweep(tmp_path / "new")
