"""Checks of the arguments that choose parameters by name."""

import math
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from ..errors import InputError, UnknownNameError
from ..model import Model
from ..model.arrays import checked
from ..network import Symbol


def listed(what: str, names: Any) -> list[str]:
    """Names from a list of them, or from a single one."""
    found = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not all(isinstance(name, str) for name in found):
        raise InputError(f"{what} must be a list of names, got {names!r:.60}")
    return [str(name) for name in found]


def chosen_names(what: str, names: Any, model: Model, others: Collection[str] = ()) -> list[str]:
    """Parameters, species and `others`. A pattern such as `k*` stands for underived parameters."""
    network, chosen = model.network, []
    for name in listed(what, names):
        if "*" in name or "?" in name:
            matches = [x for x in model.parameters if fnmatchcase(x, name)]
            chosen += (matches := [x for x in matches if x not in network.derived])
            if not matches:
                raise InputError(f"{what} has the pattern {name!r}, which matches no parameter")
        elif name in network.observables or name in network.named_reactions:
            raise InputError(
                f"{name} is an observable or a flux; choose the parameters of its formula"
            )
        elif name in model or name in others:
            chosen.append(name)
        else:
            known = (*model.parameters, *model.species, *others)
            raise UnknownNameError(name, known, "parameter or species")
    return list(dict.fromkeys(chosen))


def unsigned_names(model: Model) -> set[str]:
    """The species and the mass-action constants, for which negative values have no meaning."""
    rates = (each.rate for each in model.network.reactions if each.mass_action)
    return {*model.species, *(rate.name for rate in rates if isinstance(rate, Symbol))}


def subset(what: str, choice: Any, names: Collection[str]) -> set[str]:
    """All of `names` for True, none for False, or those that are listed."""
    if isinstance(choice, bool | np.bool_):
        return set(names if choice else ())
    choice = listed(what, choice)
    require_among(what, choice, names)
    return set(choice)


def require_among(what: str, given: Iterable[str], names: Collection[str]) -> None:
    for name in given:
        if name not in names:
            raise UnknownNameError(name, names, f"name in {what}:")


def checked_mapping(what: str, mapping: Any, example: str) -> Mapping[str, Any]:
    if not (mapping is None or isinstance(mapping, Mapping)):
        raise InputError(f"{what} must be like {example}, got {mapping!r:.60}")
    return mapping or {}


def checked_bounds(bounds: Any, names: Collection[str]) -> dict[str, tuple[float | None, float]]:
    """Each pair of bounds. A lower one that is left out stays None, as its default varies."""
    bounds, pairs = checked_mapping("bounds", bounds, '{"k1": (0.1, 10)}'), {}
    require_among("bounds", bounds, names)
    for name, pair in bounds.items():
        what = f"the bounds of {name}"
        if isinstance(pair, str) or not isinstance(pair, Collection) or len(pair) != 2:
            raise InputError(f"{what} must be a pair (lower, upper), got {pair!r:.60}")
        lower, upper = (
            x if x is None or x in (-math.inf, math.inf) else float(checked(what, x, ()))
            for x in pair
        )
        pairs[name] = lower, math.inf if upper is None else upper
    return pairs


def require_ordered(name: str, lower: float, upper: float) -> None:
    if not lower < upper:
        raise InputError(
            f"the lower bound of {name} must be below its upper one, got {lower:g} and {upper:g}"
        )
