"""Where, along a path of whole molecules, a part of a trigger first changes."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..integrate import Stop
from ..triggers.watch import Scalar, Vigil, bisect, clock

Counts = Float[Array, " species"]


class Change(NamedTuple):
    """It lies between two times that count from the start, and between which nothing reacts."""

    before: Scalar
    after: Scalar  # infinite if there has been none
    counts: Counts


class Lookout(eqx.Module):
    """
    Attributes:
        units: the counts at a value of 1.
    """

    vigil: Vigil
    values: Float[Array, " parameters"]
    units: Counts
    t0: Scalar
    end: Scalar

    def unchanged(self, counts: Counts) -> Any:
        return Change(self.end + jnp.inf, self.end + jnp.inf, counts)

    def at_end(self) -> Stop:
        return Stop(self.end, jnp.zeros(len(self.vigil.watch.atoms), bool))

    def within(self, known: Change, start: Scalar, history: tuple) -> Change:
        """The first change, if none is `known`, in a block of events after `start`.

        Args:
            history: the time of each event, and the counts before it.
        """
        (times, counts), span = history, self.end - self.t0
        starts, ends = jnp.append(start, times[:-1]), jnp.fmin(times, span)
        codes = self.vigil.codes[:, None]
        at_start, at_end = (
            jnp.any(self._codes(x, counts.T) != codes, axis=0) for x in (starts, ends)
        )
        at_start &= starts > 0
        changed = (at_start | at_end) & (starts <= span)
        i = jnp.argmax(changed)
        change = Change(starts[i], jnp.where(at_start[i], starts[i], ends[i]), counts[i])
        new = changed.any() & (known.after == jnp.inf)
        return jax.tree.map(lambda a, b: jnp.where(new, a, b), change, known)

    def located(self, change: Change) -> Stop:
        before, after = bisect(
            lambda t: jnp.any(self._codes(t, change.counts) != self.vigil.codes), *change[:2]
        )
        after = self.vigil.beyond_doubt(after, jnp.minimum(change.after, self.end - self.t0))
        crossed = self.vigil.watch.crossed(
            *(self._codes(t, change.counts) for t in (before, after))
        )
        return Stop(clock(self.t0, self.end, after), crossed)

    def _codes(self, elapsed: Array, counts: Array) -> Array:
        y = [counts[i] / self.units[i] for i in self.vigil.watch.rows]
        return self.vigil.watch.codes(
            self.vigil.watch.scope(self.values, clock(self.t0, self.end, elapsed), y)
        )
