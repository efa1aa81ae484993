"""An SBML document, read and flattened by libSBML."""

import re
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...model import Model
from .assembly import assemble
from .declarations import Declarations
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
    _raise_first_error(document, source, lines)
    if document.getModel() is None:
        raise InputError(f"{source} holds no model")
    comp = document.getModel().getPlugin("comp")
    if comp is not None and comp.getNumSubmodels():
        if path is not None:
            document.setLocationURI(f"file:{path.absolute()}")
        options = libsbml.ConversionProperties()
        options.addOption("flatten comp", True)
        flattened = document.convert(options) == libsbml.LIBSBML_OPERATION_SUCCESS
        if not flattened:
            _raise_first_error(document, source, lines)
            raise InputError(f"{source}: its submodels cannot be flattened")
        lines = False
    return assemble(Declarations(document.getModel(), source, lines), dtype)


def _raise_first_error(document: Any, source: str, lines: bool) -> None:
    for error in map(document.getError, range(document.getNumErrors())):
        if error.isError() or error.isFatal():
            # The message quotes the rule of the specification first, and then says what broke it.
            detail = error.getMessage().strip().splitlines()[-1].strip()
            detail = "" if detail.startswith("Reference:") else f". {detail:.300}"
            place = f", line {error.getLine()}" if lines and error.getLine() else ""
            raise InputError(f"{source}{place}: {error.getShortMessage()}{detail}")
