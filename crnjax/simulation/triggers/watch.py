"""The comparisons that triggers are made of, and the moment at which one changes.

Each is watched by itself, so that a trigger such as `x > 1 && x < 1.001` cannot be stepped over.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...kernels.rows import computed_once
from ...model.rate_laws import Scope, evaluate, only_where, scope_of
from ...network import Expression, Network, Operation, Symbol, Time
from ...network.expression import (
    COMPARISONS,
    ZERO,
    as_condition,
    difference,
    is_condition,
    is_jump,
    names,
    nodes,
)

Scalar = Float[Array, ""]
_MAX_HALVINGS = 128


class Vigil(eqx.Module):
    """A watch, with the codes of its atoms at the start of a stretch.

    Attributes:
        misses: how many stretches in a row have ended at once, with no event.
    """

    watch: "Watch" = eqx.field(static=True)
    codes: Float[Array, " atoms"]
    misses: Int[Array, ""]

    def beyond_doubt(self, change: Scalar, most: Scalar) -> Scalar:
        """A change lies where rounding decides, so one that is not confirmed is moved on."""
        part = jnp.finfo(most.dtype).eps * (4.0 ** self.misses.astype(most.dtype) - 1)
        return jnp.maximum(change, jnp.minimum(part, 1) * most)


@lru_cache(maxsize=64)
def watch(network: Network, laws: bool = False) -> "Watch":
    return Watch(network, laws)


class Watch:
    """Get it from `watch`, which caches. A state may have a last axis of samples.

    Args:
        laws: whether to stop at the jumps of rate laws too.

    Attributes:
        atoms: the comparisons, floors and ceilings that can change, the innermost first.
        in_laws: which of them belong to a law.
        rows: the species that they and the triggers need.
    """

    def __init__(self, network: Network, laws: bool):
        self.network = network
        triggers = [as_condition(event.trigger) for event in network.events]
        of_laws = self._atoms(list(network.laws.values()) * laws, kinks=False)
        atoms = dict.fromkeys(of_laws + self._atoms(triggers, kinks=True))
        self.has_jumps = bool(of_laws)
        self.atoms = sorted(atoms, key=lambda x: x.depth) or [Operation("<", (ZERO, ZERO))]
        self.in_laws = np.array([x in of_laws for x in self.atoms])
        used = {name for formula in (*self.atoms, *triggers) for name in names(formula)}
        self.rows = np.array([i for i, name in enumerate(network.species) if name in used], int)
        self.follows_species = any(network.species[i] not in network.constant for i in self.rows)

        self._crossable = np.array(list(map(_is_smooth_equality, self.atoms)))
        places = {atom: index for index, atom in enumerate(self.atoms)}

        def in_atoms(x: Expression) -> Expression:
            if x in places:
                return Symbol(str(places[x]))
            if isinstance(x, Operation):
                return Operation(x.operator, tuple(map(in_atoms, x.operands)))
            return x

        self._triggers = list(map(in_atoms, triggers))

    def _atoms(self, formulas: Sequence[Expression], kinks: bool) -> list[Operation]:
        def varies(x: Expression) -> bool:
            moving = (s in network.species_index and s not in network.constant for s in names(x))
            return Time() in nodes(x) or any(moving)

        network, found = self.network, []
        for node in dict.fromkeys(node for formula in formulas for node in nodes(formula)):
            if not isinstance(node, Operation):
                continue
            if kinks and node.operator == "abs":
                node = Operation("<", (node.operands[0], ZERO))
            if is_jump(node) and any(varies(x) and not is_condition(x) for x in node.operands):
                found.append(node)
        return found

    def scope(self, values: Array, t: Array, y: Any) -> Scope:
        """`y` holds the species `rows`."""
        return scope_of(self.network, values, t, dict(zip(self.rows.tolist(), y, strict=True)))

    def gaps(self, scope: Scope, only: Array | None = None) -> Float[Array, "atoms *samples"]:
        """What passes a level when each atom changes; with derivatives for `only` that one."""
        gaps = (
            evaluate(_gap(x), scope if only is None else only_where(only == i, scope))
            for i, x in enumerate(self.atoms)
        )
        return jnp.stack(jnp.broadcast_arrays(scope.time, *gaps)[1:])

    def codes(self, scope: Scope) -> Float[Array, "atoms *samples"]:
        """A number for each atom, which changes when it does."""
        codes = (
            jnp.sign(evaluate(_gap(x), scope)) if x.operator in ("==", "!=") else evaluate(x, scope)
            for x in self.atoms
        )
        codes = jnp.stack(jnp.broadcast_arrays(scope.time, *codes)[1:])
        return computed_once(jnp.where(jnp.isnan(codes), 0.5, codes))

    def crossed(self, before: Array, after: Array) -> Bool[Array, " atoms"]:
        """From their codes, the equalities whose sides have changed places."""
        return (before * after == -1) & self._crossable

    def triggers(self, scope: Scope, codes: Array, crossed: Array) -> Bool[Array, " events"]:
        """They go by the codes, since a formula that is compiled twice may round in two ways.

        Two sides are equal for an instant as they cross, although no floating number shows it.
        """

        def lookup(name: Any) -> Array:
            if not str(name).isdigit():
                return scope.lookup(name)
            code, operator = codes[int(name)], self.atoms[int(name)].operator
            if operator not in ("==", "!="):
                return code
            return (((code == 0) | crossed[int(name)]) == (operator == "==")).astype(code.dtype)

        flagged = scope._replace(lookup=lookup)
        return jnp.asarray([evaluate(x, flagged) != 0 for x in self._triggers], bool)


def _gap(atom: Operation) -> Expression:
    return difference(*atom.operands) if atom.operator in COMPARISONS else atom.operands[0]


def _is_smooth_equality(atom: Operation) -> bool:
    return atom.operator in ("==", "!=") and not any(map(is_jump, nodes(_gap(atom))))


def bisect(changed: Callable[[Scalar], Array], low: Scalar, high: Scalar) -> tuple[Scalar, Scalar]:
    """Neighbouring numbers, of which only the greater has `changed`, as `high` has."""

    def middle(low: Scalar, high: Scalar) -> Scalar:
        return low + (high - low) / 2

    def apart(carry: tuple) -> Array:
        count, low, high = carry
        between = (low < middle(low, high)) & (middle(low, high) < high)
        return (count < _MAX_HALVINGS) & eqxi.unvmap_any(between)

    def halve(carry: tuple) -> tuple:
        count, low, high = carry
        point = middle(low, high)
        past = changed(point)
        inside = (low < point) & (point < high)
        return (
            count + 1,
            jnp.where(inside & ~past, point, low),
            jnp.where(inside & past, point, high),
        )

    return jax.lax.while_loop(apart, halve, (0, low, high))[1:]


def clock(t0: Scalar, end: Scalar, elapsed: Array) -> Array:
    """The time, which reaches `end` exactly."""
    return jnp.where(elapsed >= end - t0, end, jnp.minimum(t0 + elapsed, end))
