"""EM problems in TOML files, and the examples that ship with the package."""

import re
import tomllib
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, UnknownNameError
from ..io.files import PathLike, read_text
from .schemes import EM

_EXAMPLES = Path(__file__).with_name("examples")
_KEYS = (
    "design", "sensitivity", "observed", "x0", "base", "theta0", "moves", "parameters", "outcomes",
    "title",
)  # fmt: skip
MAX_KEY_DEPTH = 100
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(f"(?:{_KEY_PART}){{{MAX_KEY_DEPTH}}}")


class ProblemFile(NamedTuple):
    em: EM
    title: str
    has_start: bool  # whether the file chooses where the network starts


def load_problem(path: PathLike) -> ProblemFile:
    """Read a TOML file whose keys are the arguments of `EM`, and optionally a `title`."""
    path = Path(path)
    text = read_text(path)
    try:
        entries = _entries(_table(text))
        title = str(entries.pop("title", path.name))
        for key in ("design", "sensitivity"):
            entries.setdefault(key, None)  # for EM to report as missing
        return ProblemFile(EM(**entries), title, "theta0" in entries or "x0" in entries)
    except RecursionError:
        raise InputError(f"{path}: its lists are nested too deeply") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _table(text: str) -> dict:
    if deep := _DEEP_KEY.search(text):  # tomllib's time grows as the square of the depth
        line = text.count("\n", 0, deep.start()) + 1
        raise InputError(f"line {line}: a key is nested more than {MAX_KEY_DEPTH} deep")
    try:
        return tomllib.loads(text)
    except ValueError as error:  # also Python's own, for an integer of thousands of digits
        raise InputError(f"not valid TOML: {error}") from None


def _entries(table: dict) -> dict:
    entries = {}
    for key, value in table.items():
        if key.lower() not in _KEYS:
            raise UnknownNameError(key, _KEYS, "key")
        if key.lower() in entries:
            raise InputError(f"{key.lower()} is given twice")
        entries[key.lower()] = value
    return entries


def load_example(name: str) -> ProblemFile:
    """One of abo, linkage, moth, and example9 to example12 (or just 9 to 12)."""
    files = {path.stem: path for path in sorted(_EXAMPLES.glob("*.toml"))}
    stem = re.sub(r"^(ex|example)?[-_ ]?(?=\d)", "example", name.lower())
    if stem not in files:
        raise UnknownNameError(name, files, "example")
    return load_problem(files[stem])
