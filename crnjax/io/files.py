"""Model files, with the format chosen by the suffix."""

import io
import os
from collections.abc import Collection
from pathlib import Path

from jax.typing import DTypeLike

from ..drafts import replacing
from ..errors import InputError, ParseError
from ..model import Model
from ..model.arrays import is_traced, resolve_dtype
from ..network import Time
from ..network.expression import nodes
from .bionetgen import read_net
from .limits import read_bytes
from .sbml import antimony_text, read_antimony, read_sbml, sbml_text
from .syntax import read_statements
from .text import parse, read_model

PathLike = str | os.PathLike[str]

_SBML, _ANTIMONY = (".xml", ".sbml"), (".ant", ".antimony", ".txt")
_WRITABLE = (".crn", *_SBML, *_ANTIMONY)


def load(path: PathLike, *, dtype: DTypeLike | None = None) -> Model:
    """Read a model from a file, in the format that its suffix names.

    That is `.crn`; `.net` for BioNetGen; `.xml` or `.sbml`; or `.ant`, `.antimony` or `.txt`.

    Args:
        dtype: `jnp.float32` to choose single precision.
    """
    path, dtype = model_path(path, (*_WRITABLE, ".net")), resolve_dtype(dtype)
    suffix = path.suffix.lower()
    if suffix in _SBML:
        return read_sbml(read_text(path), dtype, str(path), path)
    if suffix in _ANTIMONY:
        source = f"{path}" + " (read as Antimony, since it is not .crn)" * (suffix == ".txt")
        return read_antimony(read_text(path), dtype, source, path.parent)
    read = read_net if suffix == ".net" else read_statements
    return read_model(read, read_text(path), dtype, str(path))


def save(model: Model, path: PathLike) -> None:
    """Write a model, or a scheme's model, as `.crn` text, SBML or Antimony, by the suffix.

    A format that cannot hold all of it is refused. An existing file is replaced only once the
    new one is complete.
    """
    path, model = model_path(path), getattr(model, "model", model)
    if not isinstance(model, Model) or is_traced(model) or model.y0.ndim != 1:
        raise InputError("save takes a single model, outside jit, vmap and grad, and then a path")
    suffix = path.suffix.lower()
    write = sbml_text if suffix in _SBML else _as_antimony if suffix in _ANTIMONY else _as_crn
    text = write(model)
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _as_crn(model: Model) -> str:
    text, refusal = str(model), "the .crn format cannot hold this model"
    if model.network.has_code:
        raise InputError(f"{refusal}: a module is a rate law")
    if any(each.yields for each in model.network.reactions):
        raise InputError(f"{refusal}: a stoichiometry is not a fixed whole number; use SBML")
    try:
        again = parse(text, dtype=model.y0.dtype)
    except ParseError as error:
        raise InputError(f"{refusal}: {error}") from None
    clock = any(Time() in nodes(x) for x in model.network.formulas)
    if again.parameters != model.parameters or (clock and "time" in model):
        raise InputError(
            f"{refusal}: a rate constant is a bare number, or 'time' is both a name and the clock"
        )
    return text


def _as_antimony(model: Model) -> str:
    text, network = antimony_text(model), model.network
    again = read_antimony(text, model.y0.dtype, "as Antimony")
    for name in (name for name in network.names if name not in again):
        raise InputError(f"Antimony cannot hold the name {name!r}; use SBML")
    if len(again.network.reactions) != len(network.reactions):
        raise InputError("Antimony cannot keep apart the two laws of a named reaction; use SBML")
    if any(x.mass_action and any(n > 1 for _, n in x.reactants) for x in network.reactions):
        raise InputError(
            "Antimony cannot hold mass action in 2A, which is k A (A - 1) under noise; use SBML"
        )
    return text


def model_path(path: PathLike, suffixes: Collection[str] = _WRITABLE) -> Path:
    """A path in one of the given formats; by default, those that can be written."""
    known = " or ".join(suffixes)
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a {known} file, got {type(path).__name__}")
    if Path(path).suffix.lower() not in suffixes:
        raise InputError(f"{path}: the name of the model's file must end in {known}")
    return Path(path)


def read_text(path: Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text; save it as UTF-8") from None
