"""Runs a job of `worker` in a process of its own.

Antimony's library follows imports, copies submodels and expands formulas without any bound, and
libSBML crashes as it flattens some malformed formulas. Neither can be interrupted.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from . import worker
from .library import library
from .worker import Outcome

SECONDS, CHARACTERS_A_SECOND = 20, 2000


def isolated(
    name: str, job: Callable[..., Outcome], text: str, place: Path | None = None, hint: str = ""
) -> Outcome:
    """The outcome of `job` with the library `name`. `hint` says what can make it crash or hang."""
    library(name)
    seconds = SECONDS + len(text) // CHARACTERS_A_SECOND
    request = json.dumps([sys.path, name, job.__name__, text, place, seconds], default=str).encode()
    command = [sys.executable, "-I", worker.__file__]
    try:
        done = subprocess.run(command, input=request, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        cause = f"took more than {seconds} s"
    else:
        if done.returncode == 0:
            return Outcome(*json.loads(done.stdout.splitlines()[-1]))
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].strip()
        cause = f"stopped ({said or done.returncode!s:.200})"
    return Outcome(False, f"the library {name} {cause}" + f"; look for {hint}" * bool(hint))
