"""What needs a process of its own: several devices or hosts, signals, and memory."""

import json
import signal
import socket
import time

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.slow
PATIENCE = 600  # seconds, after which a process is taken to hang
KS = np.arange(1.0, 8.0)


def results(process):
    printed, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, errors
    return json.loads(printed.splitlines()[-1])


def two_hosts(start, *arguments, **environment):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return [start(*arguments, "--port", port, "--host", i, **environment) for i in range(2)]


def wait_until_running(process, chunks=1):
    for _ in range(chunks):
        assert any(line.startswith("running") for line in process.stderr)


def check_sweeps(got):
    assert_allclose(got["values"], np.exp(-KS), rtol=1e-7)
    assert_allclose(got["slopes"][0], -2 * np.exp(-KS), rtol=1e-7)
    assert_allclose(got["slopes"][1], np.exp(-KS).sum(), rtol=1e-7)
    assert_allclose(got["eager grad"], np.cos(KS) / 7)
    assert got["sizes"] == [[-i for i in range(n)] for n in range(6)]
    births = np.array(got["births"])
    assert abs(births.var() - 10) < 1 and abs(np.corrcoef(births.reshape(2, -1))[0, 1]) < 0.1
    assert_allclose(got["reduced"][:2], [births.mean(), births.var()], rtol=1e-12)
    assert_array_equal(got["reduced"][2], np.histogram(births, 8, (0, 24))[0])
    assert got["error"].startswith("MemberError") and "it is negative" in got["error"]


@pytest.mark.parametrize("forced", ["0", "1"], ids=["CPU path", "GPU path"])
def test_three_devices(forced, start):
    got = results(start("devices", "--devices", 3, CRNJAX_FORCE_ACCELERATOR=forced))
    check_sweeps(got)
    assert got["sharded"] and "it is negative" in got["error under jit"]
    assert got["alone"] == [[0, -1, -2, -3, -4], [1]]


def test_two_hosts_get_what_one_does(start, tmp_path):
    alone = results(start("hosts"))
    both = list(map(results, two_hosts(start, "hosts", "--folder", tmp_path)))
    assert [got["seen"] for got in (alone, *both)] == [[*range(8)], [0, 1, 4, 5], [2, 3, 6, 7]]
    for host, got in enumerate(both):
        check_sweeps(got)
        for name in ("values", "births", "reduced"):
            assert got[name] == alone[name]
        for name in ("slopes", "tuned"):
            for ours, expected in zip(got[name], alone[name], strict=True):
                assert_allclose(ours, expected, rtol=1e-10)
        assert got["sharded"] and got["tuning is sharded"] and got["resumed"] == alone["births"]
        assert "different functions, batches or arguments" in got["mismatch"]
        assert got["alone"] == [-host - i for i in range(4)]


@pytest.mark.parametrize("lost", [0, 1])
def test_a_lost_host_ends_the_run_with_an_error(lost, start):
    processes = two_hosts(start, "slow", SECONDS="20")
    wait_until_running(processes[lost], 5)
    processes.pop(lost).kill()
    printed, _ = processes[0].communicate(timeout=PATIENCE)
    assert processes[0].returncode != 0 and "[" not in printed.replace("[Gloo]", "")


def test_ctrl_c_on_one_host_stops_both(start):
    processes = two_hosts(start, "slow", SECONDS="20")
    wait_until_running(processes[1], 5)
    processes[1].send_signal(signal.SIGINT)
    for process in processes:
        assert "KeyboardInterrupt" in process.communicate(timeout=PATIENCE)[1]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["killed", "Ctrl-C"])
def test_a_sweep_resumes(ending, start, tmp_path):
    process = start("slow", "--folder", tmp_path, SECONDS="100")
    while not any(tmp_path.glob("*.npz")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    process.send_signal(ending)
    process.communicate(timeout=PATIENCE)
    assert process.returncode == -ending

    # Sets of names are ordered differently in each process, which must not change the program.
    again = start("slow", "--folder", tmp_path, SECONDS="0", PYTHONHASHSEED="7")
    printed, errors = again.communicate(timeout=PATIENCE)
    assert 0 < errors.count("running") < 100, errors
    draws = np.asarray(jax.vmap(jax.random.normal)(jax.random.split(jax.random.key(0), 1000)))
    assert_allclose(json.loads(printed), [draws.mean(), draws.var(), 1000], rtol=1e-12)


def test_memory_does_not_grow_with_a_reduced_batch(start):
    got = results(start("many"))
    assert_allclose(got["means"][1], 1 - np.exp(-1), atol=4 * 0.18 / 2000)
    # Keeping a key and a result for each member would add a sixth.
    assert got["growth"] < 1.05


@pytest.mark.parametrize("devices", [1, 2])
def test_batched_linear_algebra_does_not_deadlock(devices, start):
    for got in results(start("matrices", "--devices", devices)):
        assert_allclose(got, 75 / (1 + np.linspace(0, 1, 2000)))
