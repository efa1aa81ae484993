"""Rodas5P (Steinebach, 2023): an L-stable, stiffly accurate Rosenbrock method of order 5(4)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..kernels.rows import computed_once, row
from .linear import Factored
from .stages import run_stages, square_table
from .step import Step, combine, midpoint_weights
from .system import AbstractSystem, PerLane, Reduced, States

# fmt: off
_STAGES = 8
_GAMMA = 0.21193756319429014
_NODES = [0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664, 1, 1, 1]
_DRIFT = [_GAMMA, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734, 2.325825639765069, 0, 0, 0]
_SOLUTION = [-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256, 0.030198172008377946, 1.0, 1.0, 1.0]
_STATE = [
    [],
    [3.0],
    [2.849394379747939, 0.45842242204463923],
    [-6.954028509809101, 2.489845061869568, -10.358996098473584],
    [2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641],
    _SOLUTION[:5],
    _SOLUTION[:6],
    _SOLUTION[:7],
]
_COUPLING = [
    [],
    [-14.155112264123755],
    [-17.97296035885952, -2.859693295451294],
    [147.12150275711716, -1.41221402718213, 71.68940251302358],
    [165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306],
    [24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125, -0.6610691825249471],
    [30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783, -19.097331116725623, -28.087943162872662],
    [37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047, -40.06618937091002, -54.66780262877968, -9.48861652309627],
]
# At a fraction s of the step, y = y0 + s (y1 - y0) + s (1 - s) (b0 + s b1 + s^2 b2).
_BULGE = np.array([
    [25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204, 0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493],
    [-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796, 20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372],
    [11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643, -52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722],
])
# fmt: on
_DENSE = np.diff([-np.array(_SOLUTION), *_BULGE, np.zeros(_STAGES)], axis=0)

_MIDPOINT, _MIDPOINT_SLOPE = midpoint_weights(_DENSE)
_STATE_TABLE = square_table([*_STATE, _MIDPOINT])
_COUPLING_TABLE = square_table([*_COUPLING, -_MIDPOINT_SLOPE])


def rosenbrock_step(
    system: AbstractSystem, t: PerLane, h: PerLane, y0: States, dense: bool, reverse: bool
) -> Step:
    nodes, drift = np.array([*_NODES, 1 / 2], t.dtype), np.array([*_DRIFT, 0], y0.dtype)
    # A step that is taken again, to go back over it, skips the stage that only judges it.
    stages = _STAGES + (dense and not reverse)
    algebra, jacobian = system.algebra(*y0.shape), system.jacobian(t, y0, len(h))
    scaled_jacobian = jnp.broadcast_to(h, jacobian.shape) * jacobian
    factors = algebra.factor(jax.lax.stop_gradient(scaled_jacobian), 1 / _GAMMA)
    matrix = Factored(algebra, factors, scaled_jacobian, 1 / _GAMMA)
    in_time = None
    if not system.autonomous:
        in_time = jax.jvp(lambda t: system.reduced_field(t, y0), (t,), (h,))[1]

    def stage(i: Array, displacement: Reduced, earlier: Reduced) -> Reduced:
        y = y0 + system.prolong(computed_once(displacement))
        slope = system.reduced_field(t + row(nodes, i) * h, y)
        if in_time is not None:
            slope = slope + row(drift, i) * in_time
        return h[None] * computed_once(slope) + earlier

    tables = [table[:stages, :stages] for table in (_STATE_TABLE, _COUPLING_TABLE)]
    increments = run_stages(stage, tables, jnp.zeros_like(y0[: algebra.rank]), reverse, matrix)

    def change(weights: list[float]) -> States:
        return computed_once(system.prolong(computed_once(combine(weights, increments))))

    error = jnp.abs(system.prolong(increments[_STAGES - 1]))
    if stages > _STAGES:
        error = jnp.maximum(error, jnp.abs(system.prolong(increments[_STAGES])))
    trace = algebra.square_trace(jax.lax.stop_gradient(scaled_jacobian))
    return Step(
        y1=y0 + change(_SOLUTION),
        error=error,
        polynomial=jnp.stack([change(w) for w in _DENSE.tolist()]) if dense else None,
        stretched=jnp.sqrt(jnp.abs(trace))[None],
        unstretched=jnp.ones((1, len(h)), y0.dtype),
    )
