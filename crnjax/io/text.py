"""Models from text."""

import re
from collections.abc import Callable

from jax.typing import DTypeLike

from ..errors import InputError, ParseError
from ..model import Model
from ..model.arrays import resolve_dtype
from .meaning import build_model
from .syntax import Mistake, Statement, read_statements

MAX_CHARACTERS = 50_000_000


def parse(text: str, *, dtype: DTypeLike | None = None, source: str | None = None) -> Model:
    """Read a model in the text format. Nothing in the text is ever run as code.

    Args:
        text: reactions and values, one on each line or separated by `;`.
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
    if re.fullmatch(r"[^\n#>]*\.(crn|net)", text[:1000]):
        raise InputError(f"parse takes the text itself; to read a file use load({text!r})")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the text is longer than {MAX_CHARACTERS:,} characters")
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
