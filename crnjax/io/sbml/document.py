"""An SBML document, read and flattened by libSBML."""

from pathlib import Path
from typing import Any

from ...errors import InputError
from ...model import Model
from ..limits import read_bytes
from .library import library
from .reader import Reader
from .screening import screen


def read_sbml(origin: Path | str, dtype: Any, source: str, lines: bool = True) -> Model:
    """The model in a file, or in text. `lines` says whether those of the text mean anything."""
    libsbml = library("libsbml")
    if isinstance(origin, Path):
        screen(read_bytes(origin), source, origin.parent)
        document = libsbml.readSBMLFromFile(str(origin.absolute()))
    else:
        screen(origin.strip(), source, None)
        document = libsbml.readSBMLFromString(origin.strip())
    _raise_first_error(document, source, lines)
    if document.getModel() is None:
        raise InputError(f"{source} holds no model")
    comp = document.getModel().getPlugin("comp")
    if comp is not None and comp.getNumSubmodels():
        options = libsbml.ConversionProperties()
        options.addOption("flatten comp", True)
        flattened = document.convert(options) == libsbml.LIBSBML_OPERATION_SUCCESS
        if not flattened:
            _raise_first_error(document, source, lines)
            raise InputError(f"{source}: its submodels cannot be flattened")
        lines = False
    return Reader(document.getModel(), source, lines).model(dtype)


def _raise_first_error(document: Any, source: str, lines: bool) -> None:
    for error in map(document.getError, range(document.getNumErrors())):
        if error.isError() or error.isFatal():
            # The message quotes the rule of the specification first, and then says what broke it.
            detail = error.getMessage().strip().splitlines()[-1].strip()
            detail = "" if detail.startswith("Reference:") else f". {detail:.300}"
            place = f", line {error.getLine()}" if lines and error.getLine() else ""
            raise InputError(f"{source}{place}: {error.getShortMessage()}{detail}")
