"""The libraries of the extra `sbml`, and what crnjax notes in the files that it writes."""

import importlib
from typing import Any

from ...errors import InputError

NAMESPACE = "urn:crnjax:sbml:1"


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InputError(
            'SBML and Antimony need the extra "sbml": in the clone, run pip install ".[sbml]"'
        ) from None


def note(element: Any, key: str) -> str | None:
    """An attribute of the annotation in which crnjax keeps what SBML cannot say."""
    annotation = element.getAnnotation() if element.isSetAnnotation() else None
    for index in range(annotation.getNumChildren() if annotation else 0):
        child = annotation.getChild(index)  # pyright: ignore[reportOptionalMemberAccess]
        if child.getURI() == NAMESPACE and child.hasAttr(key):
            return child.getAttrValue(key)
    return None
