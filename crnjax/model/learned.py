"""Equinox modules as rate laws. Their weights become parameters, so a model keeps two leaves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..errors import InputError, UnknownNameError
from ..network import Expression, Network, Operation, Reaction, Symbol, Time
from ..network.expression import Opaque, in_order, nodes

MAX_WEIGHTS = 100_000

_serials: dict["Layout", int] = {}


@dataclass(frozen=True, repr=False)
class Layout:
    """All of a module but its weights."""

    structure: Any
    leaves: tuple

    def module(self, weights: Float[Array, " weights"]) -> Any:
        shapes = [x.shape for x in self.leaves if isinstance(x, jax.ShapeDtypeStruct)]
        parts = iter(jnp.split(weights, np.cumsum(list(map(math.prod, shapes)), dtype=int)))
        leaves = (
            next(parts).reshape(x.shape) if isinstance(x, jax.ShapeDtypeStruct) else x
            for x in self.leaves
        )
        return jax.tree.unflatten(self.structure, leaves)

    def __call__(self, weights: Float[Array, " weights"], inputs: Float[Array, " inputs"]) -> Array:
        return jnp.ravel(self.module(weights)(inputs)).astype(inputs.dtype)

    def __repr__(self) -> str:
        """A network's digest is made from this, and a function's name would not tell two apart."""
        return f"module {_serials.setdefault(self, len(_serials))}"


def taken_apart(module: Callable, dtype: Any) -> tuple[Layout, Float[Array, " weights"]]:
    leaves, structure = jax.tree.flatten(module)
    arrays = list(filter(eqx.is_array, leaves))
    if not callable(module) or not all(map(eqx.is_inexact_array, arrays)):
        raise InputError(
            f"expected a function, or a module whose arrays are real, got {module!r:.60}"
        )
    if sum(x.size for x in arrays) > MAX_WEIGHTS:
        raise InputError(f"a module in a rate law can have up to {MAX_WEIGHTS:,} weights")
    shapes = tuple(jax.ShapeDtypeStruct(x.shape, dtype) if eqx.is_array(x) else x for x in leaves)
    weights = jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, arrays)], dtype=dtype)
    return Layout(structure, shapes), weights


@lru_cache(maxsize=64)
def with_code(
    network: Network, outputs: tuple[str, ...], inputs: tuple[str, ...], layout: Layout, count: int
) -> Network:
    """The network in which a module gives `outputs`, with `count` more parameters as weights."""
    replaceable = [*network.parameters, *network.observables, *network.named_reactions]
    for name in outputs:
        if name not in replaceable:
            raise UnknownNameError(name, replaceable, "parameter, observable or reaction")
        if network.followers([name]) or name in network.assigned:
            raise InputError(f"{name} cannot become a module: events set it, or values follow it")
    for name in inputs:
        if name not in (*network.names, "time"):
            raise UnknownNameError(name, network.names)
    operands = tuple(Symbol(x) if x in network.names else Time() for x in inputs)
    weights = [f"{outputs[0]}_weight{index}" for index in range(count)]
    calls: dict[str, Expression] = {
        name: Operation(Opaque(layout, weights[0] if weights else "", count, index), operands)
        for index, name in enumerate(outputs)
    }

    def replaced(x: Reaction) -> Reaction:
        sides, law = (dict(x.reactants), dict(x.products)), calls.get(x.name or "")
        return Reaction(*sides, law, False, name=x.name, yields=dict(x.yields)) if law else x

    named = network.named_reactions
    formulas = {**network.observables, **{x: call for x, call in calls.items() if x not in named}}
    return network.replace(
        reactions=[
            replaced(x) for x in network.reactions if x.name not in calls or x is named[x.name][0]
        ],
        parameters=(*(name for name in network.parameters if name not in calls), *weights),
        observables=in_order(formulas),
        derived={name: x for name, x in network.derived.items() if name not in calls},
    )


def code_of(network: Network, name: str) -> Opaque:
    known = name in network.observables or name in network.named_reactions
    for node in nodes(network.formula(name)) if known else ():
        if isinstance(node, Operation) and isinstance(node.operator, Opaque):
            return node.operator
    raise InputError(f"no module gives {name!r}; model.with_module(...) adds one")
