"""The result of a simulation."""

from typing import TYPE_CHECKING

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..errors import InputError
from ..model import Model
from ..model.arrays import is_traced
from .amounts import measured

if TYPE_CHECKING:
    import pandas


class Solution(eqx.Module):
    """A trajectory. Under `vmap` or `ensemble`, every array gains a first axis of members.

    Attributes:
        model: the model that was run.
        ts: the output times.
        ys: the state at each of them, in the order of `model.species`; NaN unless `ok`.
        ok: whether the simulation succeeded.
        result: why not, as one of `diffrax.RESULTS`.
        stats: `num_steps`, `num_accepted_steps` and `num_rejected_steps`.
        values: the parameters at each time, if inputs or events may have changed them.
    """

    model: Model
    ts: Float[Array, "*members times"]
    ys: Float[Array, "*members times species"]
    ok: Bool[Array, "*members"]
    result: diffrax.RESULTS
    stats: dict[str, Int[Array, "*members"]]
    values: Float[Array, "*members times parameters"] | None = None
    volume: Float[Array, "*members"] | None = None

    @property
    def _models(self) -> Model:
        """The model, with its parameters at each time if they changed."""
        if self.values is None:
            return self.model
        return eqx.tree_at(lambda model: model.values, self.model, self.values)

    def __getitem__(self, name: str) -> Float[Array, "*members times"]:
        """A species, an observable, a parameter or a named reaction's flux, at each time."""
        value = self._models.read(name, self.ys, self.ts)
        if self.values is not None or name not in self.model.network.parameter_index:
            return value
        return jnp.broadcast_to(value[..., None], self.ts.shape)

    @property
    def observed(self) -> Float[Array, "*members times observables"]:
        """All observables, in the order of `model.observables`."""
        return self._models.observe(self.model.observables, self.ys, self.ts)

    def concentration(self, name: str) -> Float[Array, "*members times"]:
        """Of a species or an observable, whichever its value is."""
        return measured(self, name, as_amount=False)

    def amount(self, name: str) -> Float[Array, "*members times"]:
        """The concentration times the compartment's size, and a stochastic method's volume."""
        counts = measured(self, name, as_amount=True)
        if self.volume is None:
            return counts
        counts = counts * self.volume[..., None]
        # Dividing by the volume and multiplying again must give back a whole number.
        error = jnp.round(counts) - counts
        return counts + jax.lax.stop_gradient(jnp.where(jnp.abs(error) <= 1e-15 * counts, error, 0))

    def __str__(self) -> str:
        return repr(self) if is_traced(self) or self.ys.ndim > 3 else str(self.to_dataframe())

    def to_dataframe(self) -> "pandas.DataFrame":
        """A column for each species and observable, indexed by time, or by member and time."""
        import pandas

        if self.ys.ndim > 3:
            raise InputError(f"a table holds one batch axis at most, got ys of {self.ys.shape}")
        ts = np.asarray(self.ts)
        index = pandas.Index(ts.ravel(), name="time")
        if ts.ndim == 2:
            members = np.repeat(np.arange(len(ts)), ts.shape[1])
            index = pandas.MultiIndex.from_arrays([members, index], names=["member", "time"])
        ys = np.concatenate([self.ys, self.observed], axis=-1).reshape(len(index), -1)
        columns = pandas.Index(self.model.species + self.model.observables)
        return pandas.DataFrame(ys, index=index, columns=columns)
