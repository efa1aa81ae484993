"""The exceptions that crnjax raises."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """Something that was passed in, or read from a file, cannot be right."""


class ParseError(InputError):
    """A mistake in a model's text, with its place."""

    def __init__(self, cause: str, text: str, position: int, source: str | None = None):
        start = text.rfind("\n", 0, position) + 1
        self.line = text.count("\n", 0, position) + 1
        self.column = position - start + 1
        first_shown = max(start, position - 60)
        excerpt = text[first_shown : position + 40].split("\n")[0].replace("\t", " ")
        place = f"line {self.line}, column {self.column}"
        super().__init__(
            f"{source + ', ' if source else ''}{place}: {cause}\n"
            f"    {excerpt}\n    {' ' * (position - first_shown)}^"
        )

    def __reduce__(self):
        return InputError, self.args


class UnknownNameError(InputError, KeyError):
    """A name that is not among those on offer."""

    def __init__(self, name: object, known: Iterable[str] | None = None, kind: str = "name"):
        # Unpickling passes the finished message alone.
        super().__init__(
            name if known is None else f"unknown {kind} {name!r}{suggestion(str(name), known)}"
        )

    def __str__(self) -> str:
        return self.args[0]  # KeyError would put it in quotes


class ComputationError(RuntimeError):
    """A computation on valid input did not reach an answer."""


def spelled(name: str, known: Sequence[str], refusal: str) -> str:
    """A name as `known` spells it. Case matters only where it tells two apart."""
    if name in known:
        return name
    alike = [other for other in known if other.casefold() == str(name).strip().casefold()]
    if len(alike) != 1:
        raise InputError(f"{refusal} {name!r}{suggestion(str(name), known)}")
    return alike[0]


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest known name, or else the first few."""
    known = list(known)
    by_lower_case = {other.lower(): other for other in known}
    if close := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f"; did you mean {by_lower_case[close[0]]!r}?"
    return f"; there are: {', '.join(known[:20])}{', ...' * (len(known) > 20)}" if known else ""
