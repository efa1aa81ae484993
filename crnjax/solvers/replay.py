"""Reverse derivatives of a solve, by going back over its recorded steps.

diffrax's checkpointed adjoint differentiates the whole loop, rejected steps and step control
included. This one records the start of each accepted step, and pulls back through those alone.

A run longer than the record is cut into segments, whose starts are kept in a stack with one place
for each binary digit. Memory is then fixed, and n segments cost about n log2(n) / 2 more.
"""

from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from ..kernels.rows import row, sum_rows, with_row
from .controller import StepController
from .probe import Variables
from .solver import AbstractLaneSolver, SolverState
from .step import PolynomialInterpolation
from .system import AbstractSystem

RECORDED_STEPS, MAX_RECORDED_NUMBERS = 2048, 2**25
RESULTS: Any = diffrax.RESULTS


class _Checkpoint(NamedTuple):
    t: Float[Array, ""]
    y: Float[Array, " size"]
    step: Float[Array, ""]
    state: SolverState  # without its cache
    running: Bool[Array, ""]


class _Adjoint(NamedTuple):
    state: Variables
    system: PyTree
    ts: Float[Array, " times"] | None
    outputs_left: Int[Array, ""]


def pull_back(
    solver: AbstractLaneSolver,
    controller: StepController,
    system: AbstractSystem,
    y0: Float[Array, " size"],
    ts: Float[Array, " times"],
    cotangents: Float[Array, "times size"],
    max_steps: int,
    in_times: bool,
) -> tuple[PyTree, Array, Array | None]:
    """From the cotangents of the solution at `ts`: those of `system`, of `y0` at 0, and of `ts`.

    They are NaN if the solve fails.

    Args:
        solver: dense, unless there is one time and its cotangent is not wanted.
        in_times: whether it is.
    """
    term, zero = diffrax.ODETerm(system), jnp.zeros_like(ts[-1])
    recorder = solver.with_options(records=in_times)
    recorded = len(y0) * (8 if solver.multistep else 1)
    length = min(max_steps, RECORDED_STEPS, max(64, MAX_RECORDED_NUMBERS // recorded))
    segments = -(-max_steps // length)
    first_step, _ = controller.init(term, zero, ts[-1], y0, None, None, solver.func, None)
    state = solver.init(term, zero, first_step, y0, None)
    start = _Checkpoint(zero, y0, first_step, state._replace(cache=None), jnp.asarray(True))

    def run_segment(start: _Checkpoint, cache: PyTree) -> tuple[_Checkpoint, Any]:
        solution: Any = diffrax.diffeqsolve(
            term, recorder, start.t, jnp.where(start.running, ts[-1], start.t), None, start.y,
            saveat=diffrax.SaveAt(t1=True, dense=True, solver_state=True, controller_state=True),
            stepsize_controller=eqx.tree_at(lambda c: c.first_step, controller, start.step),
            solver_state=start.state._replace(cache=cache),
            adjoint=diffrax.ForwardMode(), max_steps=length, throw=False,
        )  # fmt: skip
        running = start.running & (solution.result == RESULTS.max_steps_reached)
        state = solution.solver_state._replace(cache=None)
        end = _Checkpoint(
            solution.ts[0], solution.ys[0], solution.controller_state.step, state, running
        )
        return end, solution

    def visit(carry: tuple) -> tuple:
        """Run one segment. Go back over it if it is the last that is left, and else on."""
        index, last, stack, cache, adjoint, reached = carry
        depth = jax.lax.population_count(index)
        end, solution = run_segment(jax.tree.map(lambda x: row(x, depth), stack), cache)
        turn = (index == last) | ~eqxi.unvmap_any(end.running)
        tape, count = solution.interpolation, solution.stats["num_accepted_steps"]
        adjoint, cache = _sweep(
            solver, system, tape, jnp.where(turn, count, 0), ts, cotangents, adjoint,
            solution.solver_state.cache,
        )  # fmt: skip
        # The place of a start is its number of binary ones: no later start that is needed has it.
        depth = jax.lax.population_count(index + 1)
        stack = jax.tree.map(
            lambda x, new: with_row(x, depth, jnp.where(turn, row(x, depth), new)), stack, end
        )
        following = jnp.where(turn, index & (index - 1), index + 1)
        last = jnp.where(turn, index - 1, last)
        return following, last, stack, cache, adjoint, reached | (end.t >= ts[-1])

    places = segments.bit_length() + 1
    stack = jax.tree.map(lambda x: jnp.broadcast_to(x, (places, *jnp.shape(x))), start)
    adjoint = _Adjoint(
        Variables(
            jnp.zeros_like(y0) if solver.dense else cotangents[0],
            state.history and jnp.zeros_like(state.history.differences),
        ),
        jax.tree.map(jnp.zeros_like, system),
        jnp.zeros_like(ts) if in_times else None,
        jnp.asarray(len(ts) * solver.dense),
    )
    carry = jnp.asarray(0), jnp.asarray(segments - 1), stack, state.cache, adjoint, False
    *_, adjoint, reached = jax.lax.while_loop(lambda carry: carry[1] >= 0, visit, carry)

    # The outputs that are left are at the start.
    initial = jnp.where((jnp.arange(len(ts)) < adjoint.outputs_left)[:, None], cotangents, 0)
    of_ts = adjoint.ts + (initial * system(zero, y0, None)[None]).sum(1) if in_times else None
    gradients = adjoint.system, adjoint.state.y + sum_rows(initial), of_ts
    return jax.tree.map(lambda x: x * jnp.where(reached, 1, jnp.nan).astype(x.dtype), gradients)


def _sweep(
    solver: AbstractLaneSolver,
    system: AbstractSystem,
    tape: diffrax.DenseInterpolation,
    count: Int[Array, ""],
    ts: Float[Array, " times"],
    cotangents: Float[Array, "times size"],
    adjoint: _Adjoint,
    cache: PyTree,
) -> tuple[_Adjoint, PyTree]:
    """Go back over the first `count` steps. Under `vmap`, members with fewer idle at the end."""

    def retreat(done: Array, carry: tuple[_Adjoint, PyTree]) -> tuple[_Adjoint, PyTree]:
        adjoint, cache = carry
        index, active = jnp.maximum(count - 1 - done, 0), done < count
        record = jax.tree.map(lambda x: row(x, index), tape.infos["record"])
        t0, t1 = (jnp.where(active, row(tape.ts, index + k), 0) for k in (0, 1))
        within = None
        if solver.dense:
            adjoint, within = _collect_outputs(
                solver, record, t0, t1, active, ts, cotangents, adjoint
            )
        before, of_system, cache = solver.pull_back(
            system, t0, t1, record, cache, (adjoint.state, within and within[1])
        )
        if within is not None:
            before = before._replace(y=before.y + within[0])
        new = before, jax.tree.map(jnp.add, adjoint.system, of_system)
        state, of_system = jax.tree.map(
            lambda new, old: jnp.where(active, new, old), new, (adjoint.state, adjoint.system)
        )
        return adjoint._replace(state=state, system=of_system), cache

    return jax.lax.fori_loop(0, eqxi.unvmap_max(count), retreat, (adjoint, cache))


def _collect_outputs(
    solver: AbstractLaneSolver,
    record: PyTree,
    t0: Array,
    t1: Array,
    active: Array,
    ts: Float[Array, " times"],
    cotangents: Float[Array, "times size"],
    adjoint: _Adjoint,
) -> tuple[_Adjoint, tuple[Array, Array]]:
    """The cotangents of a step's start and polynomial, from the outputs that lie within it."""
    y0 = record.y0
    polynomial = record.polynomial
    if polynomial is None:
        polynomial = jnp.zeros((solver.degree, len(y0)), y0.dtype)

    def is_within(left: Array) -> Array:
        return active & (left > 0) & (row(ts, left - 1) > t0)

    def evaluate(y0: Array, polynomial: Array, t: Array) -> Array:
        return PolynomialInterpolation(t0, t1, y0, polynomial).evaluate(t)

    def collect(carry: tuple) -> tuple:
        left, of_ts, totals = carry
        within = is_within(left)
        cotangent = jnp.where(within, row(cotangents, left - 1), 0)
        t = jnp.where(within, row(ts, left - 1), t0)
        *parts, of_t = jax.vjp(evaluate, y0, polynomial, t)[1](cotangent)
        if of_ts is not None:
            of_ts = of_ts.at[left - 1].add(jnp.where(within, of_t, 0))
        return left - within, of_ts, tuple(map(jnp.add, totals, parts))

    carry = adjoint.outputs_left, adjoint.ts, (jnp.zeros_like(y0), jnp.zeros_like(polynomial))
    left, of_ts, totals = jax.lax.while_loop(
        lambda carry: eqxi.unvmap_any(is_within(carry[0])), collect, carry
    )
    return adjoint._replace(ts=of_ts, outputs_left=left), totals
