"""An SBML document, read and flattened by libSBML."""

import re
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...model import Model
from . import worker
from .assembly import assemble
from .declarations import Declarations
from .isolation import isolated
from .library import library
from .screening import screen

_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'


def read_sbml(
    text: str, dtype: Any, source: str, path: Path | None = None, lines: bool = True
) -> Model:
    """The model in the text of the file `path`. `lines` says whether its lines mean anything."""
    libsbml = library("libsbml")
    # The text is already decoded. libSBML takes only this declaration, and lines must not shift.
    text = re.sub(
        r"\A\s*(<\?xml\s[^>]*\?>)?", lambda x: _DECLARATION + "\n" * x[0].count("\n"), text
    )
    screen(text, source, path and path.parent, lines)
    document = libsbml.readSBMLFromString(text)
    _require(worker.first_error(document), source, lines)
    if document.getModel() is None:
        raise InputError(f"{source} holds no model")
    comp = document.getModel().getPlugin("comp")
    if comp is not None and comp.getNumSubmodels():
        hint = "a malformed formula in a submodel"
        flat = isolated("libsbml", worker.flatten, text, path and path.absolute(), hint)
        _require(flat, source, lines)
        document, lines = libsbml.readSBMLFromString(flat.text), False
        _require(worker.first_error(document), source, lines)
    return assemble(Declarations(document.getModel(), source, lines), dtype)


def _require(outcome: worker.Outcome | None, source: str, lines: bool) -> None:
    if outcome and not outcome.ok:
        place = f", line {outcome.line}" if lines and outcome.line else ""
        raise InputError(f"{source}{place}: {outcome.text}")
