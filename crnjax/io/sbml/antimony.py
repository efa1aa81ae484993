"""Antimony, which its own library turns into SBML and back."""

import itertools
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...model import Model
from .document import read_sbml
from .library import library
from .screening import MAX_NESTING
from .writer import sbml_text

MAX_LINE = 100_000

_lock = threading.Lock()


@contextmanager
def _antimony() -> Iterator[Any]:
    """The library keeps all that it has read in one place for the whole process."""
    antimony = library("antimony")
    with _lock:
        try:
            yield antimony
        finally:
            antimony.clearPreviousLoads()
            antimony.clearDirectories()


def read_antimony(text: str, dtype: Any, source: str, folder: Path | None = None) -> Model:
    """The main model of the text, whose imports are looked for in `folder`."""
    lines = text.removeprefix("\ufeff").splitlines()
    for number, line in enumerate(lines, start=1):
        depths = itertools.accumulate(1 if x == "(" else -1 for x in re.findall(r"[()]", line))
        if len(line) > MAX_LINE or max(depths, default=0) > MAX_NESTING or "\0" in line:
            raise InputError(f"{source}, line {number}: too long, too deeply nested, or not text")
    with _antimony() as antimony:
        if folder is not None:
            antimony.addDirectory(str(folder))
        if antimony.loadAntimonyString("\n".join(lines) + "\n") < 0:
            cause = antimony.getLastError().strip().removeprefix("Error in model string, ")
            raise InputError(f"{source}, {' '.join(cause.split()):.500}")
        sbml = antimony.getSBMLString(antimony.getMainModuleName())
    return read_sbml(sbml or "", dtype, source, lines=False)


def antimony_text(model: Model) -> str:
    with _antimony() as antimony:
        if antimony.loadSBMLString(sbml_text(model)) < 0:
            raise InputError(f"Antimony cannot hold this model: {antimony.getLastError()}")
        return antimony.getAntimonyString(antimony.getMainModuleName())
