import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs.py"
ROOT = Path(__file__).parents[3]


@pytest.fixture
def cores(monkeypatch):
    """`cores(n)` makes the process believe that it may use that many."""

    def choose(count):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(count)), raising=False)

    return choose


@pytest.fixture
def start():
    """`start(*arguments, **environment)` runs `programs.py`, until the test ends at the latest."""
    started = []

    def launch(*arguments, **environment):
        path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
        process = subprocess.Popen(
            [sys.executable, PROGRAMS, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": path, "JAX_PLATFORMS": "cpu"} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    yield launch
    for process in started:
        process.kill()
        process.communicate()
