"""The model: a network and its numbers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from ..errors import InputError, UnknownNameError, suggestion
from ..network import Network
from ..network.expression import names
from ..network.notation import format_model
from .arrays import as_array, checked, is_traced, resolve_dtype
from .conversion import conversion
from .formulas import Formulas
from .kinetics import kinetics
from .learned import code_of, taken_apart, with_code
from .modules import AbstractVectorField
from .rate_laws import evaluate_constant, weights_of


class Model(AbstractVectorField):
    """A reaction network with parameter values and initial values.

    The network is static and the numbers are two array leaves, so changing a number never
    recompiles. `crnjax.parse` and `crnjax.load` are the usual ways to get one. Calling it gives
    dy/dt, so `diffrax.ODETerm(model)` works with any diffrax solver.

    Args:
        network: the species, parameters and reactions.
        values: the parameters' values, in the order of `network.parameters`.
        y0: the initial values, in the order of `network.species`.
        dtype: `jnp.float32` to choose single precision.
    """

    network: Network = eqx.field(static=True)
    values: Float[Array, " parameters"]
    y0: Float[Array, " species"]

    def __init__(self, network: Network, values: Any, y0: Any, *, dtype: DTypeLike | None = None):
        dtype = resolve_dtype(dtype)
        self.network = network
        self.values = as_array("values", values, (len(network.parameters),), dtype)
        self.y0 = as_array("y0", y0, (len(network.species),), dtype)

    @property
    def species(self) -> tuple[str, ...]:
        """The names of all species, constant ones too, in the order of the state."""
        return self.network.species

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.network.parameters

    @property
    def observables(self) -> tuple[str, ...]:
        """The names of formulas in the state, which solutions give by name as they do species."""
        return tuple(self.network.observables)

    @property
    def rate_constants(self) -> list[float]:
        """Each reaction's mass-action constant, times its constant reactants. Not under `jit`."""
        return jax.jit(Model.constants)(self).tolist()

    def constants(self) -> Float[Array, " reactions"]:
        """`rate_constants` as an array, which may be traced."""
        network = self.network
        if not network.has_constant_rates:
            raise InputError("not every reaction has a mass-action constant")
        ones = jnp.where(np.array([name in network.constant for name in self.species]), self.y0, 1)
        bare = network.replace(compartments={}) if network.compartments else network
        return kinetics(bare).fluxes(self.values, 0.0, ones)

    def __call__(
        self, t: ArrayLike, y: Float[Array, " species"], args: Any = None
    ) -> Float[Array, " species"]:
        y = jnp.asarray(y)
        if y.shape != self.y0.shape:
            raise InputError(f"the state must have shape {self.y0.shape}, got {y.shape}")
        if self.network.events:
            raise InputError(
                "a vector field would leave out this model's events; use crnjax.simulate, or "
                "call model.without_events()"
            )
        compiled = (kinetics if self.network.is_bare else conversion)(self.network)
        return compiled.field(self.values, t, y.astype(self.y0.dtype))

    def __getitem__(self, name: str) -> Array:
        """The value of a parameter; or at time 0, of a species, an observable or a named flux."""
        return self.read(name, self.y0)

    def __contains__(self, name: str) -> bool:
        network = self.network
        return (
            self._is_number(name) or name in network.observables or name in network.named_reactions
        )

    def _is_number(self, name: str) -> bool:
        return name in self.network.species_index or name in self.network.parameter_index

    def read(self, name: str, y: Float[Array, "*batch species"], t: ArrayLike = 0.0) -> Array:
        """The value of a species or an observable in the states `y`, or that of a parameter."""
        self._require_name(name)
        if not self._is_number(name):
            return self.observe((name,), y, t)[..., 0]
        if name in self.network.species_index:
            return y[..., self.network.species_index[name]]
        return self.values[..., self.network.parameter_index[name]]

    def observe(
        self, names: tuple[str, ...], y: Float[Array, "*batch species"], t: ArrayLike
    ) -> Float[Array, "*batch names"]:
        """Observables in the states `y`. If the model is a batch, its axes are their first."""
        return _observe(self, names, y, jnp.asarray(t, y.dtype)) if names else y[..., :0]

    def replace(self, changes: Mapping[str, Any] | None = None, *, y0: Any = None) -> "Model":
        """A copy with other numbers, which may be traced.

        Args:
            changes: new values by name. A species' name sets its initial value. Values that
                are defined by a formula in these follow them, unless they are given too.
            y0: all initial values at once, but for those that `changes` names.
        """
        dtype, changes = self.y0.dtype, changes or {}
        for name in changes:
            self._require_name(name)
            if not self._is_number(name):
                hint = suggestion(name, self.parameters + self.species)
                raise InputError(f"{name} is an observable or a flux, which cannot be set{hint}")
        changes = {name: checked(name, value, (), dtype) for name, value in changes.items()}
        start = (
            self
            if y0 is None
            else self.holding(self.values, checked("y0", y0, self.y0.shape[-1:], dtype))
        )
        given = {*changes, *(() if y0 is None else self.species)}
        moved = set(given)
        for name, formula in self.network.derived.items():
            if name not in given and not moved.isdisjoint(names(formula)):
                changes[name] = checked(name, start._derive(name, changes), (), dtype)
                moved.add(name)
        values = _assign(self.values, self.network.parameter_index, changes)
        return self.holding(values, _assign(start.y0, self.network.species_index, changes))

    def holding(self, values: Any, y0: Any, network: Network | None = None) -> "Model":
        """A model of exactly these arrays: nothing is checked, and nothing is derived."""
        model = object.__new__(Model)
        vars(model).update(network=network or self.network, values=values, y0=y0)
        return model

    def without_events(self) -> "Model":
        """The model as it runs until its first event."""
        return self.holding(self.values, self.y0, self.network.replace(events=()))

    def with_module(
        self, outputs: str | Sequence[str], module: Callable, inputs: str | Sequence[str]
    ) -> "Model":
        """A copy in which an Equinox module, or any JAX function, gives some quantities.

        Its weights become parameters, so the model trains under `jit` and `grad` like any other.

        Args:
            outputs: parameters or observables; or named reactions, whose whole law it then is.
            module: from the vector of `inputs` to that of `outputs`.
            inputs: species, parameters, observables or `"time"`.

        Example:
            >>> model = crn.parse("A -> [rate = v]; v = 0; A = 3")
            >>> print(model.with_module("v", lambda x: x**2, inputs="A")["v"])
            9.0
        """
        outputs, inputs = ((x,) if isinstance(x, str) else tuple(x) for x in (outputs, inputs))
        layout, weights = taken_apart(module, self.y0.dtype)
        try:
            given = jax.eval_shape(layout, weights, np.zeros(len(inputs), weights.dtype))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"the module does not take a vector of {len(inputs)}: {error}"
            ) from error
        if not inputs or not outputs or given.size != len(outputs):
            raise InputError(
                f"from {len(inputs)} inputs the module gives {given.size} numbers, for "
                f"{len(outputs)} outputs"
            )
        network = with_code(self.network, outputs, inputs, layout, len(weights))
        kept = np.array([name not in outputs for name in self.parameters], bool)
        return self.holding(jnp.concatenate([self.values[kept], weights]), self.y0, network)

    def module(self, name: str) -> Any:
        """The module that gives `name`, with this model's weights."""
        code: Any = code_of(self.network, name)
        return code.function.module(self.values[weights_of(self.network, code)])

    @property
    def followed(self) -> set[str]:
        """The derived names whose values are still what their formulas give. Not under `jit`."""
        return {name for name in self.network.derived if self._derive(name, {}) == self[name]}

    def _derive(self, name: str, changes: Mapping[str, Any]) -> Array:
        def lookup(other: str) -> Any:
            return changes[other] if other in changes else self[other]

        return evaluate_constant(self.network.derived[name], lookup, self.y0.dtype)

    def _require_name(self, name: str) -> None:
        if not isinstance(name, str) or name not in self:
            raise UnknownNameError(name, [*self.network.names, *self.network.named_reactions])

    def __str__(self) -> str:
        """The model in the text format."""
        if is_traced(self) or self.y0.ndim != 1:
            return repr(self)
        return format_model(self.network, self.values.tolist(), self.y0.tolist(), self.followed)


@jax.jit(static_argnums=1)
def _observe(model: Model, names: tuple[str, ...], y: Array, t: Array) -> Array:
    extra = (1,) * (y.ndim - model.values.ndim)
    values = model.values.reshape(*model.values.shape[:-1], *extra, len(model.parameters))
    formulas = Formulas(model.network, list(map(model.network.formula, names)))
    rows = formulas.in_order(jnp.moveaxis(values, -1, 0), t, jnp.moveaxis(y, -1, 0))
    return jnp.moveaxis(rows, 0, -1)


def _assign(array: Any, index: Mapping[str, int], changes: Mapping[str, Any]) -> Array:
    places = np.array([index[name] for name in changes if name in index], dtype=int)
    new = [value for name, value in changes.items() if name in index]
    if is_traced((array, new)):
        return jnp.asarray(array).at[places].set(jnp.stack(new)) if new else array
    array = np.array(array)  # NumPy spares a compilation for each new set of names
    array[places] = new
    with jax.ensure_compile_time_eval():
        return jnp.asarray(array)
