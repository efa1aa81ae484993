"""Antimony, which its own library turns into SBML and back."""

import itertools
import re
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...model import Model
from . import worker
from .document import read_sbml
from .isolation import isolated
from .screening import MAX_NESTING
from .writer import sbml_text

MAX_LINE = 100_000
_RUNAWAY = "a file that imports itself, and submodels or formulas that keep doubling"


def read_antimony(text: str, dtype: Any, source: str, folder: Path | None = None) -> Model:
    """The main model of the text, whose imports are looked for in `folder`."""
    lines = text.removeprefix("\ufeff").splitlines()
    for number, line in enumerate(lines, start=1):
        depths = itertools.accumulate(1 if x == "(" else -1 for x in re.findall(r"[()]", line))
        if len(line) > MAX_LINE or max(depths, default=0) > MAX_NESTING or "\0" in line:
            raise InputError(f"{source}, line {number}: too long, too deeply nested, or not text")
    ok, result, _ = isolated("antimony", worker.to_sbml, "\n".join(lines) + "\n", folder, _RUNAWAY)
    if not ok:
        cause = result.strip().removeprefix("Error in model string, ")
        # libSBML quotes the rule of the specification first, and then says what broke it.
        cause = re.sub(r"(?s)  \d+ SBML error.*?\nReference:[^\n]*\n([^\n]+).*", r"\1", cause)
        raise InputError(f"{source}, {' '.join(cause.split()):.500}")
    return read_sbml(result, dtype, source, lines=False)


def antimony_text(model: Model) -> str:
    ok, result, _ = isolated("antimony", worker.to_antimony, sbml_text(model, netted=True))
    if not ok:
        raise InputError(f"Antimony cannot hold this model: {result.strip()}; use SBML")
    return result
