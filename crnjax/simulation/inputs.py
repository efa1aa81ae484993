"""What acts on a model from outside, at given times. Pass them to `simulate` as `inputs`."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from ..errors import InputError
from ..model import Model
from ..model.arrays import checked, is_traced, require
from ..network.amounts import in_amounts
from .amounts import needs_conversion

Scalar = Float[Array, ""]


class AbstractInput(eqx.Module):
    """The solver stops at each of its `times`, so it cannot step over any."""

    times: Float[Array, " times"]

    @property
    def cuts(self) -> Float[Array, " cuts"]:
        return self.times


class AbstractSignal(AbstractInput):
    """The course of a parameter, or of a constant species."""

    name: str = eqx.field(static=True)

    @abc.abstractmethod
    def at(self, t: Scalar, own: Scalar) -> Scalar:
        """The value just after `t`, given the model's `own`."""


class AbstractJump(AbstractInput):
    """Sudden changes. An output at the same time comes after them."""

    @abc.abstractmethod
    def apply(self, model: Model, index: Array) -> Model:
        """`model.y0` is the state at `times[index]`."""


def _times(times: Any, strictly: bool = False) -> Any:
    times = checked("times", times, (None,))
    if len(times) == 0:
        raise InputError("times must hold at least one time")
    if not is_traced(times):
        gaps = np.diff(times, prepend=-np.inf)
        require("times", times, gaps > 0 if strictly else gaps >= 0, "in increasing order")
    return times


def _for_each(name: str, values: Any, times: Any, sign: Any = "any") -> Any:
    """One number for each time; a single number serves all."""
    single = not isinstance(values, list | tuple) and np.ndim(values) == 0
    return checked(name, values, () if single else times.shape, sign=sign) + np.zeros(len(times))


def _passed(times: Array, t: Scalar) -> Array:
    return jnp.searchsorted(jax.lax.stop_gradient(times), jax.lax.stop_gradient(t), side="right")


class Steps(AbstractSignal):
    """`name` takes each of `values` at its time. Before the first it has the model's own."""

    values: Float[Array, " times"]

    def __init__(self, name: str, times: Any, values: Any):
        self.name, self.times = name, _times(times)
        self.values = _for_each("values", values, self.times)

    def at(self, t: Scalar, own: Scalar) -> Scalar:
        passed = _passed(self.times, t)
        return jnp.where(passed > 0, self.values[passed - 1], own)


class Pulses(AbstractSignal):
    """`name` has `value` for `duration` after each of `times`, and otherwise the model's own.

    `duration` and `value` may have an entry for each pulse. A pulse ends the one before it.
    """

    duration: Float[Array, " times"]
    value: Float[Array, " times"]

    def __init__(self, name: str, times: Any, duration: Any, value: Any):
        self.name, self.times = name, _times(times)
        self.duration = _for_each("duration", duration, self.times, "non-negative")
        self.value = _for_each("value", value, self.times)

    @property
    def cuts(self) -> Float[Array, " cuts"]:
        return jnp.concatenate([self.times, self.times + self.duration])

    def at(self, t: Scalar, own: Scalar) -> Scalar:
        last = _passed(self.times, t) - 1
        during = (last >= 0) & (t < self.times[last] + self.duration[last])
        return jnp.where(during, self.value[last], own)


class Interpolated(AbstractSignal):
    """`name` goes in straight lines through `values`, and is level before and after them."""

    values: Float[Array, " times"]

    def __init__(self, name: str, times: Any, values: Any):
        self.name, self.times = name, _times(times, strictly=True)
        self.values = _for_each("values", values, self.times)

    def at(self, t: Scalar, own: Scalar) -> Scalar:
        last = jnp.maximum(_passed(self.times, t) - 1, 0)
        return self.values[last] + self.slope(t) * (t - self.times[last])

    def slope(self, t: Scalar) -> Scalar:
        following = _passed(self.times, t)
        within = (following > 0) & (following < len(self.times))
        rise, run = (x[following] - x[following - 1] for x in (self.values, self.times))
        return jnp.where(within, rise, 0) / jnp.where(within, run, 1)


class Doses(AbstractJump):
    """Each of `amounts` is added to the species `name` at its time."""

    name: str = eqx.field(static=True)
    amounts: Float[Array, " times"]

    def __init__(self, name: str, times: Any, amounts: Any):
        self.name, self.times = name, _times(times)
        self.amounts = _for_each("amounts", amounts, self.times)

    def apply(self, model: Model, index: Array) -> Model:
        return model.replace({self.name: model[self.name] + self.amounts[index]})


class Changes(AbstractJump):
    """At each time the model becomes `change(model, data[i])`, where `model.y0` is its state.

    Args:
        change: returns `model.replace(...)`. It is compiled by its identity, as for `jax.jit`.
        data: arrays with a row for each time, in any pytree. By default, the times.

    Example:
        >>> def dilute(model, factor):
        ...     return model.replace(y0=model.y0 / factor)
        >>> passages = crn.inputs.Changes(dilute, times=[1, 2], data=[10, 100])
        >>> print(crn.simulate(crn.parse("A @initial 5000"), [0, 1, 3], inputs=[passages])["A"])
        [5000.  500.    5.]
    """

    change: Callable[[Model, PyTree], Model]
    data: PyTree

    def __init__(self, change: Callable[[Model, PyTree], Model], times: Any, data: PyTree = None):
        if not callable(change):
            raise InputError(f"Changes takes a function first, got {change!r:.60}")
        self.change, self.times = change, _times(times)
        data = self.times if data is None else data
        self.data = jax.tree.map(jnp.asarray, data, is_leaf=lambda x: isinstance(x, list))
        if any(x.shape[:1] != self.times.shape for x in jax.tree.leaves(self.data)):
            raise InputError(f"data must have a row for each of the {len(self.times)} times")

    def apply(self, model: Model, index: Array) -> Model:
        changed = self.change(model, jax.tree.map(lambda x: x[index], self.data))
        if not (isinstance(changed, Model) and changed.network == model.network):
            raise InputError(f"change must return model.replace(...), got {changed!r:.60}")
        return changed


def checked_inputs(model: Model, inputs: Any) -> tuple[AbstractInput, ...]:
    inputs = (inputs,) if isinstance(inputs, AbstractInput) else inputs
    if not (isinstance(inputs, list | tuple) and all(isinstance(x, AbstractInput) for x in inputs)):
        example = 'such as [crnjax.inputs.Steps("k", times, values)]'
        raise InputError(f"inputs must be a list {example}, got {inputs!r:.60}")
    network, driven = model.network, set()
    for each in inputs:
        if not isinstance(each, AbstractSignal | Doses):
            continue
        name = each.name
        model[name]  # suggests a name if this one is unknown
        if isinstance(each, Doses):
            if name not in network.species_index:
                raise InputError(f"doses go to a species, and {name} is not one")
        elif name not in network.parameter_index and name not in network.constant:
            raise InputError(
                f"a signal drives a parameter or a constant species, and {name} is neither; "
                "to change a species at given times, use Doses or Changes"
            )
        elif name in driven:
            raise InputError(f"{name} has two signals")
        else:
            driven.add(name)
        if isinstance(each, Interpolated):
            for other in network.followers([name]) & {*network.parameters, *network.constant}:
                raise InputError(
                    f"{name} cannot be interpolated, as {other} is worked out from it beforehand; "
                    f"define {other} with := so that it follows in time"
                )
    for name in sorted(driven) if needs_conversion(network) else ():
        if name in network.assigned or name in in_amounts(network).sizes:
            raise InputError(
                f"{name} cannot have a signal: events set it, or its compartment varies"
            )
    for name in driven.intersection(x.name for x in inputs if isinstance(x, Doses)):
        raise InputError(f"{name} has both a signal and doses")
    return tuple(inputs)
