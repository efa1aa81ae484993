"""The folder in which a sweep saves its work.

`sweep.json` says which sweep it is. `FIRST-STOP.npz` holds the results of the members from FIRST
up to STOP, or the state of the reductions over them. Each file appears whole or not at all.
"""

import json
import os
import re
import time
import zipfile
from pathlib import Path
from typing import IO, Any, Self

import jax
import numpy as np

from ...drafts import replacing
from ...errors import InputError
from .collect import AbstractCollector
from .launch import Part

FORMAT, VERSION = "crnjax sweep", 1
_MANIFEST, _LOCK = "sweep.json", ".lock"
_PART = re.compile(r"(\d{10})-(\d{10})\.npz")
# Saves are a twentieth of the time so far apart, within these limits in seconds.
_SOONEST, _LATEST = 0.5, 60.0
_DIFFERENCES = {
    "members": "it has another number of members",
    "inputs": "its batch, key, arguments, reductions or shapes of results differ",
    "program": "its function differs, or it ran on another kind of device or version of the "
    "libraries",
}


class Folder:
    """Within `with`, it is locked, and the collector has what was saved. Leaving saves the rest.

    Args:
        writes: false on all hosts but one.

    Attributes:
        width: of the chunks with which the sweep began. Keeping it keeps the rounding the same.
    """

    def __init__(
        self, path: Any, identity: dict, width: int, collector: AbstractCollector, writes: bool
    ):
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise InputError(f"folder must be a path, got {path!r:.60}")
        self.path, self.width = Path(path), width
        self._identity, self._collector, self._writes = identity, collector, writes

    def __enter__(self) -> Self:
        from filelock import FileLock, Timeout

        self._lock = FileLock(self.path / _LOCK, blocking=False)
        try:
            self._check()  # before the lock, so that nothing is left in somebody else's folder
            if self._writes:
                self.path.mkdir(parents=True, exist_ok=True)
                self._lock.acquire()
            if self._check():
                self._load()
            elif self._writes:
                manifest = {"format": FORMAT, "version": VERSION, "jax": jax.__version__}
                text = json.dumps(manifest | self._identity | {"chunk_size": self.width}, indent=1)
                with replacing(self.path / _MANIFEST) as draft:
                    draft.write_text(text, encoding="utf-8")
        except BaseException as error:
            self._lock.release()
            if isinstance(error, Timeout):
                raise InputError(f"{self.path} is in use by a sweep that is running") from None
            if isinstance(error, OSError):
                raise InputError(f"cannot use {self.path} as a folder: {error.strerror}") from None
            raise
        self._saved, self._start = self._collector.done, time.monotonic()
        self._due = self._start + _SOONEST
        return self

    def __exit__(self, *_: Any) -> None:
        try:
            self._save()
        finally:
            self._lock.release()

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self._save()
            now = time.monotonic()
            self._due = now + min(max(_SOONEST, (now - self._start) / 20), _LATEST)

    def _save(self) -> None:
        stop = self._collector.done
        if not self._writes or stop == self._saved:
            return
        first, part = self._collector.since(self._saved)
        with replacing(self.path / _name(first, stop)) as draft:
            write_arrays(draft, part)
        if first < self._saved:
            (self.path / _name(first, self._saved)).unlink(missing_ok=True)
        self._saved = stop

    def _check(self) -> bool:
        """Whether this sweep has begun here. It raises if anything else has."""
        names = os.listdir(self.path) if self.path.exists() else []
        if _MANIFEST not in names:
            if others := sorted(x for x in names if not x.startswith(".")):
                raise InputError(
                    f"{self.path} is not the folder of a sweep: it holds {others[0]}, and no "
                    f"{_MANIFEST}. Give a new or empty folder"
                )
            return False
        try:
            manifest = json.loads((self.path / _MANIFEST).read_bytes())
        except ValueError:
            manifest = None
        unreadable = InputError(f"{self.path / _MANIFEST} is damaged, or not from crnjax")
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise unreadable
        if manifest.get("version") != VERSION:
            raise InputError(
                f"{self.path} is in version {manifest.get('version')} of the format, and this "
                f"crnjax reads version {VERSION}"
            )
        for field, difference in _DIFFERENCES.items():
            if manifest.get(field) != self._identity[field]:
                raise InputError(
                    f"{self.path} belongs to another sweep: {difference}. Give another folder, "
                    "or delete this one to start again"
                )
        self.width = manifest.get("chunk_size", 0)
        if not isinstance(self.width, int) or self.width < 1:
            raise unreadable
        return True

    def _load(self) -> None:
        """Follow the files from member 0 until there is a gap. The rest is computed again."""
        matches = filter(None, map(_PART.fullmatch, sorted(os.listdir(self.path))))
        stops = {int(match[1]): int(match[2]) for match in matches}
        while (stop := stops.pop(self._collector.done, None)) is not None:
            path = self.path / _name(self._collector.done, stop)
            try:
                self._collector.add(read_arrays(path), stop)
            except (ValueError, EOFError, zipfile.BadZipFile):
                raise InputError(f"{path} is damaged; delete it to compute it again") from None


def _name(first: int, stop: int) -> str:
    return f"{first:010}-{stop:010}.npz"


def write_arrays(file: Path | IO[bytes], arrays: Part) -> None:
    np.savez(file, *map(np.asarray, arrays))


def read_arrays(file: Path | IO[bytes]) -> Part:
    with zipfile.ZipFile(file) as archive:
        members = map(archive.open, archive.namelist())
        return [np.lib.format.read_array(x, allow_pickle=False) for x in members]
