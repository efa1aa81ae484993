"""Writing a file so that it appears whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError


def require_writable(path: Path) -> None:
    target = path.resolve()
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if target.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"cannot write {path}: permission denied")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden path to write to, which takes the place of `path` if the block succeeds."""
    require_writable(path)
    target = path.resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}{path.suffix}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file)  # or a power cut could leave the new name on an empty file
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
