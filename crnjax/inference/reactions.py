"""From a problem to its reactions and their rate constants (section 3 of the paper)."""

import re
from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import sparse

from ..network import Network, Reaction
from .problem import Problem


class Compiled(NamedTuple):
    """The reactions of the M network come first, then the pairs of the E network."""

    network: Network
    outcome_species: tuple[str, ...]
    parameter_species: tuple[str, ...]
    # The outcomes that the design connects to a parameter, each of which has two M reactions.
    modelled: np.ndarray

    @property
    def first_exchange(self) -> int:
        return 2 * len(self.modelled)


class Names:
    """Turns any labels into distinct names that the text format can hold."""

    def __init__(self):
        self._taken: set[str] = set()

    def claim(self, label: str) -> str:
        name = re.sub(r"^(?=\d)", "_", re.sub(r"\W", "_", label))
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


@lru_cache(maxsize=64)
def compile_problem(problem: Problem) -> Compiled:
    names, hidden = Names(), problem.sensitivity is not None
    thetas = tuple(map(names.claim, problem.parameters))
    outcomes = tuple(map(names.claim, problem.outcomes)) if hidden else ()
    modelled = np.flatnonzero(problem.design.any(axis=0))
    reactions = []

    # One constant serves all production reactions: with unequal ones the limit is wrong.
    production = names.claim("k")
    for j in modelled:
        made = _side(thetas, problem.design[:, j])
        if hidden:
            reactions.append(Reaction({outcomes[j]: 1}, {outcomes[j]: 1} | made, production))
        else:
            reactions.append(Reaction({}, made, names.claim(f"x{j + 1}")))
        reactions.append(Reaction(made, {}, names.claim(f"c{j + 1}")))

    tilts = sparse.csr_array(problem.moves) @ problem.design.T
    for number, (move, tilt) in enumerate(zip(problem.moves, tilts, strict=True), start=1):
        for sign, label in ((1, "kf"), (-1, "kr")):
            catalysts = _side(thetas, -sign * tilt)
            left, right = _side(outcomes, sign * move), _side(outcomes, -sign * move)
            rate = names.claim(f"{label}{number}")
            reactions.append(Reaction(left | catalysts, right | catalysts, rate))

    return Compiled(Network(reactions, outcomes + thetas), outcomes, thetas, modelled)


def _side(species: tuple[str, ...], counts: np.ndarray) -> dict[str, int]:
    """The positive part of an integer vector, as one side of a reaction."""
    return {species[i]: int(counts[i]) for i in np.flatnonzero(counts > 0)}


def rate_constants(problem: Problem, base: Array, counts: Array) -> Float[Array, " constants"]:
    """The values of the network's parameters. Only an M-projection uses `counts`."""
    modelled = compile_problem(problem).modelled
    if problem.sensitivity is None:
        return _interleave(counts[modelled], base[modelled])
    # Each move b runs forward at rate 1 and backward at rate c^b, for detailed balance.
    moves = sparse.coo_array(problem.moves)
    factors = base[moves.col] ** moves.data.astype(base.dtype)
    backward = _row_products(factors, moves.row, len(problem.moves))
    production = jnp.ones(min(len(modelled), 1), base.dtype)
    exchange = _interleave(jnp.ones_like(backward), backward)
    return jnp.concatenate([production, base[modelled], exchange])


def _row_products(factors: Array, rows: np.ndarray, count: int) -> Array:
    columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
    table = jnp.ones((count, columns.max(initial=0) + 1), factors.dtype)
    return table.at[rows, columns].set(factors).prod(axis=1)


def _interleave(first: Array, second: Array) -> Array:
    return jnp.stack([first, second], axis=1).ravel()
