"""The schemes with whole molecules (section 5.3 of the paper)."""

from collections import deque
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..errors import ComputationError, InputError
from ..model import Model
from ..model.arrays import checked, checked_count, checked_key, is_traced
from ..network import Network, Reaction
from ..simulation import SSA, Hybrid, ensemble, simulate
from ..structure.moves import markov_basis
from .problem import Problem
from .reactions import Names, compile_problem
from .scheme import AbstractScheme

MAX_VISITED, MAX_CELL_SPECIES = 20_000, 20_000
_PILOT_CHAINS, _DOUBLINGS = 1024, 16


class Cells(NamedTuple):
    """A hybrid run: the counts in each cell, and the parameters that all share."""

    ts: Float[Array, " times"]
    x: Float[Array, "times cells outcomes"]
    theta: Float[Array, "times parameters"]


def sample_posterior(
    scheme: AbstractScheme, key: PRNGKeyArray, samples: int, time: Any
) -> Int[Array, "samples outcomes"]:
    model = _with_whole_counts(scheme).model
    pilot, key = jax.random.split(checked_key(key))
    samples = checked_count("samples", samples, 10**9)
    time = (
        _mixing_time(model, pilot) if time is None else checked("time", time, (), sign="positive")
    )
    ends = ensemble(_chain, samples, key=key, args=(model, jnp.stack([0 * time, time, time])))
    return ends[:, -1].astype(int)


def _chain(key: PRNGKeyArray, model: Model, ts: Array) -> Array:
    return simulate(model, ts, SSA(), key=key).ys


def _mixing_time(model: Model, key: PRNGKeyArray) -> float:
    """Four times a span over which chains forget both their start and their last state."""
    if is_traced((model, key)):
        raise InputError("under jit or vmap, give the time for which each chain runs")
    rates = np.array(model.rate_constants)
    time = 1 / np.sqrt(rates[0::2] * rates[1::2]).min(initial=np.inf) / 64 if len(rates) else 1.0
    time /= max(1.0, float(model.y0.max())) ** 0.5
    for attempt in jax.random.split(key, _DOUBLINGS + 8):
        ts = time * np.array([0.0, 1, 2])
        _, a, b = np.moveaxis(ensemble(_chain, _PILOT_CHAINS, key=attempt, args=(model, ts)), 1, 0)
        spread, noise = np.sqrt((a.var(0) + b.var(0)) / 2), 4.5 / _PILOT_CHAINS**0.5
        covariance = ((a - a.mean(0)) * (b - b.mean(0))).mean(0)
        drifting = np.abs(a.mean(0) - b.mean(0)) > 1.5 * noise * spread
        # Chains that have yet to move look settled too.
        started = spread.any() or not np.any(
            simulate(model, [1e3 * time], SSA(), key=key).stats["num_steps"]
        )
        if started and not np.any(drifting | (covariance > noise * spread**2)):
            return 4 * time
        time *= 2
    raise ComputationError("the chains have not mixed; give the time for which each runs")


def run_cells(scheme: AbstractScheme, ts: Any, cells: int, key: PRNGKeyArray, throw: bool) -> Cells:
    scheme = _with_whole_counts(scheme)
    outcomes = len(scheme.outcomes)
    cells = checked_count("cells", cells, max(1, MAX_CELL_SPECIES // outcomes))
    network, model = _in_cells(scheme.problem, cells), scheme.model
    # Each cell supplies its share of the parameters.
    values = model.values.at[0].divide(cells)
    y0 = jnp.concatenate([jnp.tile(scheme.x0, cells), scheme.theta0])
    method = Hybrid(network.species[: cells * outcomes])
    solution = simulate(Model(network, values, y0), ts, method, key=key, throw=throw)
    x, theta = jnp.split(solution.ys, [cells * outcomes], axis=1)
    return Cells(solution.ts, x.reshape(-1, cells, outcomes), theta)


@lru_cache(maxsize=16)
def _in_cells(problem: Problem, cells: int) -> Network:
    compiled, names = compile_problem(problem), Names()
    network, local = compiled.network, set(compiled.outcome_species)
    for name in (*compiled.parameter_species, *network.parameters):
        names.claim(name)
    copies = [
        {x: names.claim(f"{x}_{cell + 1}") for x in compiled.outcome_species}
        for cell in range(cells)
    ]
    reactions = [
        Reaction(
            {copy.get(x, x): n for x, n in each.reactants},
            {copy.get(x, x): n for x, n in each.products},
            each.rate,
        )
        for each in network.reactions
        for copy in (copies if local.intersection(each.species) else [{}])
    ]
    species = [name for copy in copies for name in copy.values()]
    return Network(reactions, [*species, *compiled.parameter_species], network.parameters)


def _with_whole_counts(scheme: AbstractScheme) -> AbstractScheme:
    """The scheme from a start in whole molecules, on moves that reach every such state."""
    problem = scheme.problem
    assert problem.sensitivity is not None
    try:
        basis = markov_basis(problem.sensitivity)
    except InputError as error:
        raise InputError(f"sampling needs moves that connect all states, and {error}") from None
    for move in () if scheme.chooses_moves else basis:
        if not _connects(problem.moves, np.maximum(move, 0), np.maximum(-move, 0)):
            raise InputError(
                f"these moves are not known to connect all states: they do not lead from "
                f"{np.maximum(move, 0).tolist()} to {np.maximum(-move, 0).tolist()}. Sampling "
                'needs a Markov basis: leave moves out, or pass moves="markov"'
            )
    if is_traced(scheme.data) and scheme.from_observed:
        raise InputError("traced observations give no start in whole molecules; pass x0 instead")
    x0 = (
        _whole_start(problem.sensitivity, np.asarray(scheme.observed), scheme)
        if scheme.from_observed
        else scheme.data
    )
    moves = basis if scheme.chooses_moves else problem.moves
    return scheme._rebuilt(moves, scheme.base, scheme.theta0, None, x0)


def _whole_start(
    sensitivity: np.ndarray, observed: np.ndarray, scheme: AbstractScheme
) -> np.ndarray:
    """Whole counts with these observations, near the scheme's own start."""
    from scipy import sparse
    from scipy.optimize import LinearConstraint, milp

    with jax.ensure_compile_time_eval():
        near = np.floor(
            scheme.problem.observation.project(
                jnp.ones(len(scheme.outcomes)), jnp.asarray(observed)
            )
        )
    matrix, lacking = sparse.csr_array(sensitivity), observed - sensitivity @ near
    program = milp(
        np.ones(2 * len(near)),
        constraints=LinearConstraint(sparse.hstack([matrix, -matrix]), lacking, lacking),  # pyright: ignore[reportArgumentType]
        integrality=np.ones(2 * len(near)),
        bounds=(0, np.r_[np.full(len(near), np.inf), near]),
        options={"time_limit": 30},
    )
    if program.x is None:
        raise InputError(
            f"no whole counts were found that give the observations {observed.tolist()}"
        )
    more, fewer = np.round(program.x).reshape(2, -1)
    return near + more - fewer


def _connects(moves: np.ndarray, start: np.ndarray, goal: np.ndarray) -> bool:
    both_ways, seen, queue = np.vstack([moves, -moves]), {start.tobytes()}, deque([start])
    while queue and goal.tobytes() not in seen and len(seen) < MAX_VISITED:
        reached = queue.popleft() + both_ways
        for state in reached[(reached >= 0).all(axis=1)]:
            if state.tobytes() not in seen:
                seen.add(state.tobytes())
                queue.append(state)
    return goal.tobytes() in seen
