"""Model files, with the format chosen by the suffix."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from jax.typing import DTypeLike

from ..errors import InputError, ParseError
from ..model import Model
from ..model.arrays import is_traced
from .bionetgen import read_net
from .syntax import read_statements
from .text import MAX_CHARACTERS, parse, read_model

PathLike = str | os.PathLike[str]

_READERS = {".crn": read_statements, ".net": read_net}


def load(path: PathLike, *, dtype: DTypeLike | None = None) -> Model:
    """Read a model from a `.crn` file, or from a `.net` file of BioNetGen.

    Args:
        dtype: `jnp.float32` to choose single precision.
    """
    path = model_path(path, _READERS)
    return read_model(_READERS[path.suffix.lower()], read_text(path), dtype, str(path))


def save(model: Model, path: PathLike) -> None:
    """Write a model, or a scheme's model, to a `.crn` file that loads as an equal model.

    An existing file is replaced only once the new one is complete.
    """
    path, model = model_path(path), getattr(model, "model", model)
    if not isinstance(model, Model) or is_traced(model) or model.y0.ndim != 1:
        raise InputError("save takes a single model, outside jit, vmap and grad, and then a path")
    text = str(model)
    try:
        again = parse(text, dtype=model.y0.dtype)
    except ParseError as error:
        raise InputError(f"the .crn format cannot hold this model: {error}") from None
    if (again.parameters, again.network.autonomous) != (model.parameters, model.network.autonomous):
        raise InputError(
            "the .crn format cannot hold this model: a rate constant is a bare number, or "
            "'time' is both a name and the clock"
        )
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def model_path(path: PathLike, suffixes: Collection[str] = (".crn",)) -> Path:
    """A path in one of the given formats; by default, those that can be written."""
    known = " or ".join(suffixes)
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a {known} file, got {type(path).__name__}")
    if Path(path).suffix.lower() not in suffixes:
        raise InputError(f"{path}: the name of the model's file must end in {known}")
    return Path(path)


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_CHARACTERS:
        raise InputError(f"{path} is larger than the limit of {MAX_CHARACTERS // 10**6} MB")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text; save it as UTF-8") from None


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
    """A path to write to, which takes the place of `path` if the block succeeds."""
    require_writable(path)
    target = path.resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}{path.suffix}")
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
