"""Models from text."""

import re
from collections.abc import Callable
from typing import Literal

from jax.typing import DTypeLike

from ..errors import InputError, ParseError
from ..model import Model
from ..model.arrays import resolve_dtype
from .limits import MAX_CHARACTERS
from .meaning import build_model
from .sbml import read_antimony, read_sbml
from .syntax import Mistake, Statement, read_statements


def parse(
    text: str,
    *,
    format: Literal["crn", "antimony", "sbml"] = "crn",
    dtype: DTypeLike | None = None,
    source: str | None = None,
) -> Model:
    """Read a model in the text format. Nothing in the text is ever run as code.

    Args:
        text: reactions and values, one on each line or separated by `;`.
        format: for text in Antimony or SBML.
        dtype: `jnp.float32` to choose single precision.
        source: the name to give the text in error messages.

    Raises:
        ParseError: with the line, the column and the cause.

    Example:
        >>> crn.parse("E + S <=> C [kon, 0.5]; kon = 2; E = 1; S = 10").species
        ('E', 'S', 'C')
    """
    if not isinstance(text, str):
        raise InputError(f"parse takes text, got {type(text).__name__}; to read a file use load")
    if re.fullmatch(r"[^\n#>]*\.(crn|net|xml|sbml|ant)", text[:1000]):
        raise InputError(f"parse takes the text itself; to read a file use load({text!r})")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the text is longer than {MAX_CHARACTERS:,} characters")
    if format not in ("crn", "antimony", "sbml"):
        raise InputError(f'format must be "crn", "antimony" or "sbml", got {format!r:.60}')
    if format != "crn":
        read = read_sbml if format == "sbml" else read_antimony
        return read(text.removeprefix("\ufeff"), resolve_dtype(dtype), source or "the text")
    return read_model(read_statements, text, dtype, source)


def read_model(
    read: Callable[[str], list[Statement]], text: str, dtype: DTypeLike | None, source: str | None
) -> Model:
    """The model whose statements `read` finds in the text."""
    dtype = resolve_dtype(dtype)
    text = "\n".join(text.removeprefix("\ufeff").splitlines())
    try:
        return build_model(read(text), dtype)
    except Mistake as mistake:
        raise ParseError(mistake.cause, text, mistake.position, source) from None
