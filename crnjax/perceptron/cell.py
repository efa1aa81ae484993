"""The genetic perceptron: a toggle switch that its inputs tip one way or the other."""

import math
from collections.abc import Callable
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from ..errors import InputError
from ..model import Model
from ..model.arrays import as_array, checked, resolve_dtype
from ..model.modules import AbstractCompiler
from ..simulation import ODE
from ..simulation.failure import raise_on_failure
from .arguments import checked_choice, checked_weights, rank
from .circuit import STEEPNESS, GeneCircuit
from .switch import run_switch, with_one_source

COUPLING = 2.0
# How the threshold gene acts on the output and on its rival, in units of the coupling.
WIRINGS = {"paper": (0.0, 2.0), "balanced": (-1.0, 1.0)}
STIMULI = ("pulse", "held")

_SETTLING_TIME, _SETTLED_WITHIN = 20.0, 1e-2


class GenePerceptron(AbstractCompiler):
    """A gene circuit that turns its output on if `weights @ x > threshold`.

    Its genes are `bias`, whose level sets the threshold; the inputs `x1`, `x2` and so on; and
    `output` and `rival`, which promote themselves and repress each other. Calling it gives
    dy/dt, and `simulate` and `save` take it as they take a model, with all inputs at zero.

    Args:
        weights: w. The size of each is the level of the kinase that activates that input's
            protein. A positive one promotes the output and represses the rival, and a negative
            one does the opposite.
        threshold: T, of either sign.
        wiring: in `"paper"`, the bias gene only promotes the rival. In `"balanced"`, it also
            represses the output.
        stimulus: `"pulse"` sets the initial levels of the inputs and the bias, which then
            decay. `"held"` keeps them constant, and needs the balanced wiring.
        dtype: `jnp.float32` to choose single precision.

    Example:
        >>> cell = crn.GenePerceptron(weights=[0.7, 0.7], threshold=1.3)
        >>> print(cell.classify([[0.95, 0.95], [0.9, 0.9]]))
        [ True False]
    """

    weights: Float[Array, " inputs"]
    threshold: Float[Array, ""]
    wiring: str = eqx.field(static=True)
    stimulus: str = eqx.field(static=True)

    def __init__(
        self,
        weights: Any,
        threshold: Any,
        wiring: Literal["paper", "balanced"] | str = "paper",
        *,
        stimulus: Literal["pulse", "held"] | str = "pulse",
        dtype: DTypeLike | None = None,
    ):
        dtype = resolve_dtype(dtype)
        self.weights = as_array("weights", checked_weights(weights, dtype), (None,), dtype)
        self.threshold = as_array("threshold", threshold, (), dtype)
        self.wiring = checked_choice("wiring", wiring, WIRINGS)
        self.stimulus = checked_choice("stimulus", stimulus, STIMULI)
        if (wiring, stimulus) == ("paper", "held"):
            raise InputError(
                "held inputs need wiring='balanced': in the paper's wiring they keep the output "
                "and its rival both on, so the cell would not classify"
            )

    def replace(self, *, weights: Any = None, threshold: Any = None) -> "GenePerceptron":
        """A copy with other numbers, which may be traced."""
        return GenePerceptron(
            self.weights if weights is None else weights,
            self.threshold if threshold is None else threshold,
            self.wiring,
            stimulus=self.stimulus,
            dtype=self.weights.dtype,
        )

    def given(self, x: Any) -> GeneCircuit:
        """The cell's gene circuit, with its inputs at the levels `x`."""
        if self.weights.ndim != 1:
            raise InputError("this is a batch of cells: use jax.vmap or crnjax.ensemble over it")
        size, dtype = len(self.weights), self.weights.dtype
        x = checked("x", x, (size,), dtype)
        # κ has the threshold's sign, so that the bias gene's level is never negative.
        coupling = jnp.where(self.threshold < 0, -COUPLING, COUPLING).astype(dtype)
        pattern = np.zeros((size + 3, size + 3), dtype)
        pattern[:, -2:] = [WIRINGS[self.wiring], *[(1, -1)] * size, (1, -1), (-1, 1)]
        strengths = jnp.concatenate([coupling[None], self.weights, jnp.ones(2, dtype)])
        upstream = ["bias", *(f"x{i + 1}" for i in range(size))]
        return GeneCircuit(
            strengths[:, None] * pattern,
            thresholds=[1.0] * len(upstream) + [0.0, 0.0],
            start=jnp.concatenate([(self.threshold / coupling)[None], x, jnp.zeros(2, dtype)]),
            genes=[*upstream, "output", "rival"],
            links=pattern,
            held=upstream if self.stimulus == "held" else (),
            dtype=dtype,
        )

    @property
    def model(self) -> Model:
        """The cell as a reaction model, with all inputs at zero; `given` sets them."""
        return self.given(np.zeros(self.weights.shape[-1])).model

    def output(
        self, x: Any, ts: Any, method: ODE | None = None, *, throw: bool = True
    ) -> Float[Array, "*cells times"]:
        """The output protein at the times `ts`, for one input or for each row of `x`.

        It equals `simulate(cell.given(x), ts)["output"]`, at a cost that does not grow with
        the number of inputs.

        Args:
            method: if it names no solver, the explicit one is used, since the circuit is never
                stiff. If it has no `atol`, that is a tenth of `rtol`.
            throw: as in `simulate`.
        """

        def output(x: Array) -> Array:
            return run_switch(switch_of(self, x), ts, method, throw=throw)["output"]

        return self._for_each(output, x)

    def classify(self, x: Any, throw: bool = True, *, time: Any = None) -> Array:
        """Whether the output settles on, for one input or for each row of `x`.

        The circuit is integrated. It has settled once the output and its rival are within 0.01
        of opposite ends of [0, 1]. An input on the boundary never settles.

        Args:
            throw: whether a cell that has not settled raises. If not, the answer is a number:
                1 for on, 0 for off and NaN for not settled.
            time: when to look. By default 20, and later for a pulse that is larger than 1.
        """
        if time is not None:
            time = checked("time", time, (), self.weights.dtype, "positive")
        on, settled = self._for_each(lambda x: _decide(self, x, time), x)
        if not throw:
            return jnp.where(settled, on, jnp.nan).astype(self.weights.dtype)
        cause = (
            "the cell has not settled: its input is on the boundary, weights @ x = threshold, or "
            "is not finite, or the time is too short; throw=False gives NaN for such cells"
        )
        return raise_on_failure(on, [(~settled.all(), cause)])

    def _for_each(self, function: Callable[[Array], Any], x: Any) -> Any:
        many = rank(x) > 1
        x = checked("x", x, (None,) * many + self.weights.shape[-1:], self.weights.dtype)
        return jax.vmap(function)(x) if many else function(x)


@eqx.filter_jit
def switch_of(cell: GenePerceptron, x: Array) -> GeneCircuit:
    """The cell's circuit for the input `x`, in the reduced form that is integrated."""
    return with_one_source(cell.given(x))


@eqx.filter_jit
def _decide(
    cell: GenePerceptron, x: Array, time: Array | None
) -> tuple[Bool[Array, ""], Bool[Array, ""]]:
    """Whether the output is on, and whether it has settled."""
    cell, x, time = jax.lax.stop_gradient((cell, x, time))
    pulse = jnp.abs(cell.weights * x).sum() + jnp.abs(cell.threshold)
    if time is None:
        time = _SETTLING_TIME + jnp.log(jnp.maximum(pulse, 1))
    solution = run_switch(switch_of(cell, x), time[None], throw=False)
    output, rival = solution["output"][0], solution["rival"][0]

    # On the boundary the true cell stays undecided. Rounding would tip the computed one, and so
    # would the trace that the upstream genes express when off, once the pulse has sunk to it.
    leak = math.exp(-STEEPNESS) * jnp.abs(cell.weights).sum() * jnp.maximum(pulse, 1)
    resolution = 64 * (jnp.finfo(x.dtype).eps * jnp.maximum(pulse, 1e-2) + leak)
    resolved = jnp.abs((cell.weights * x).sum() - cell.threshold) > resolution
    return output > 0.5, resolved & (jnp.abs(output - rival) > 1 - _SETTLED_WITHIN)
