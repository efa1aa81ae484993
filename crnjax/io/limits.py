"""How large a file may be."""

from pathlib import Path

from ..errors import InputError

MAX_CHARACTERS = 50_000_000


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_CHARACTERS:
        raise InputError(f"{path} is larger than the limit of {MAX_CHARACTERS // 10**6} MB")
    return path.read_bytes()
