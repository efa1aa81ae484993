"""Antimony, which its own library turns into SBML and back."""

import itertools
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...model import Model
from . import translator
from .document import read_sbml
from .library import library
from .screening import MAX_NESTING
from .writer import sbml_text

MAX_LINE = 100_000
SECONDS, CHARACTERS_A_SECOND = 20, 2000


def read_antimony(text: str, dtype: Any, source: str, folder: Path | None = None) -> Model:
    """The main model of the text, whose imports are looked for in `folder`."""
    lines = text.removeprefix("\ufeff").splitlines()
    for number, line in enumerate(lines, start=1):
        depths = itertools.accumulate(1 if x == "(" else -1 for x in re.findall(r"[()]", line))
        if len(line) > MAX_LINE or max(depths, default=0) > MAX_NESTING or "\0" in line:
            raise InputError(f"{source}, line {number}: too long, too deeply nested, or not text")
    ok, result = _translate("\n".join(lines) + "\n", True, folder)
    if not ok:
        cause = result.strip().removeprefix("Error in model string, ")
        raise InputError(f"{source}, {' '.join(cause.split()):.500}")
    return read_sbml(result, dtype, source, lines=False)


def antimony_text(model: Model) -> str:
    ok, result = _translate(sbml_text(model), False, None)
    if not ok:
        raise InputError(f"Antimony cannot hold this model: {result.strip()}; use SBML")
    return result


def _translate(text: str, to_sbml: bool, folder: Path | None) -> tuple[bool, str]:
    """Whether it worked, and the other format or the cause.

    The library follows imports, copies submodels and expands formulas without any bound, and
    cannot be interrupted. So it runs in a process of its own.
    """
    library("antimony")
    seconds = SECONDS + len(text) // CHARACTERS_A_SECOND
    request = json.dumps([sys.path, text, to_sbml, folder, seconds], default=str).encode()
    command = [sys.executable, "-I", translator.__file__]
    try:
        done = subprocess.run(command, input=request, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        cause = f"took more than {seconds} s"
    else:
        if done.returncode == 0:
            return tuple(json.loads(done.stdout.splitlines()[-1]))
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].strip()
        cause = f"stopped ({said or done.returncode!s:.200})"
    hint = "; look for a file that imports itself, and submodels or formulas that keep doubling"
    return False, f"Antimony's library {cause}{hint * to_sbml}"
