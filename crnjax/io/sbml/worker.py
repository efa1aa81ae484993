"""The program in which the C++ libraries do what can crash or never end. It imports no crnjax.

It reads JSON and writes JSON. A job returns the text that it made, or else the cause.
"""

import contextlib
import importlib
import json
import sys
from typing import Any, NamedTuple

MAX_BYTES = 4 * 10**9


class Outcome(NamedTuple):
    ok: bool
    text: str
    line: int = 0


def first_error(document: Any) -> Outcome | None:
    """What libSBML has to say against a document."""
    for error in map(document.getError, range(document.getNumErrors())):
        if error.isError() or error.isFatal():
            # The message quotes the rule of the specification first, and then says what broke it.
            detail = error.getMessage().strip().splitlines()[-1].strip()
            detail = "" if detail.startswith("Reference:") else f". {detail:.300}"
            return Outcome(False, error.getShortMessage() + detail, error.getLine())
    return None


def flatten(libsbml: Any, text: str, path: str | None) -> Outcome:
    document, options = libsbml.readSBMLFromString(text), libsbml.ConversionProperties()
    if path:
        document.setLocationURI(f"file:{path}")
    options.addOption("flatten comp", True)
    if document.convert(options) == libsbml.LIBSBML_OPERATION_SUCCESS:
        return Outcome(True, libsbml.writeSBMLToString(document))
    return first_error(document) or Outcome(False, "its submodels cannot be flattened")


def to_sbml(antimony: Any, text: str, folder: str | None) -> Outcome:
    if folder:
        antimony.addDirectory(folder)
    return _translated(antimony, antimony.loadAntimonyString(text), antimony.getSBMLString)


def to_antimony(antimony: Any, text: str, _: None) -> Outcome:
    return _translated(antimony, antimony.loadSBMLString(text), antimony.getAntimonyString)


def _translated(antimony: Any, index: int, write: Any) -> Outcome:
    if index < 0:
        return Outcome(False, antimony.getLastError() or "")
    return Outcome(True, write(antimony.getMainModuleName()) or "")


def main() -> None:
    sys.path, name, job, text, place, seconds = json.load(sys.stdin)
    library = importlib.import_module(name)
    with contextlib.suppress(ImportError, ValueError, OSError):  # not every system has limits
        resource = importlib.import_module("resource")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds + 1, seconds + 1))  # if the caller dies
        resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    print("\n" + json.dumps(globals()[job](library, text, place)))


if __name__ == "__main__":
    main()
