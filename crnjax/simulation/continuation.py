"""`branch`: steady states along a parameter, stable or not, by pseudo-arclength continuation."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import lstsq
from scipy.spatial.distance import cosine

from ..errors import ComputationError, InputError
from ..kernels.sparse import SparseMatrix
from ..model import Model
from ..model.arrays import checked
from ..model.kinetics import kinetics
from .amounts import from_amounts, to_amounts
from .simulate import model_and_method
from .steady_state import steady_state

MAX_POINTS = 20_000
_LONGEST, _SHORTEST, _ACCURACY = 0.02, 1e-9, 1e-11


class Branch(NamedTuple):
    """A curve of steady states, in the order in which it was followed.

    Attributes:
        model: the model at the start.
        parameter: its name, or "parameter" if it was a function.
        values: of the parameter. They turn back at a fold.
        growth: the largest real part of an eigenvalue within the conservation class.
        bifurcations: the values at which `stable` changes. They are points of the curve too.
        models: a batch, with the model at rest at each point.
    """

    model: Model
    parameter: str
    values: Float[np.ndarray, " points"]
    ys: Float[np.ndarray, "points species"]
    growth: Float[np.ndarray, " points"]
    bifurcations: Float[np.ndarray, " changes"]
    models: Model

    @property
    def stable(self) -> Bool[np.ndarray, " points"]:
        return self.growth < 0

    def __getitem__(self, name: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        """A species, an observable, a parameter or a named reaction's flux, along the curve."""
        return np.asarray(self.models.read(name, self.models.y0))

    def __str__(self) -> str:
        changes = ", ".join(f"{value:.7g}" for value in self.bifurcations)
        return (
            f"{len(self.values)} steady states, {self.stable.sum()} of them stable, for "
            f"{self.parameter} from {self.values[0]:.7g} to {self.values[-1]:.7g}\n"
            f"  bifurcations: {changes or 'none'}"
        )


class _Point(NamedTuple):
    place: np.ndarray  # the state, and then the parameter
    tangent: np.ndarray
    growth: float


def branch(model: Any, parameter: str | Callable, start: float, stop: float) -> Branch:
    """Follow the steady state that a model reaches at `start`, as a parameter moves to `stop`.

    The curve goes round folds, and so finds the unstable states between stable ones. It ends
    where it leaves the range, or where a species would go negative. It does not run under `jit`.

    Args:
        parameter: the name of a parameter; or of a species, whose initial value then sets the
            conserved totals; or a function of the model and a value that returns a changed model.

    Example:
        >>> switch = crn.parse("-> X [k]; X -> [11]; 2X -> 3X [6]; 3X -> 2X [1]; k = 1")
        >>> print(crn.branch(switch, "k", 4, 8).bifurcations.round(5))
        [6.3849 5.6151]
    """
    start, stop = (float(checked(n, x, ())) for n, x in (("start", start), ("stop", stop)))
    if start == stop:
        raise InputError("start and stop must differ")

    if callable(parameter):
        # It may read variables that have changed since it was last compiled.
        family = _Family(model, partial(parameter))
    else:
        family = _Family(model_and_method(model, None)[0], parameter)
    initial = family.at(start)
    rest = initial.holding(initial.values, steady_state(initial).y)
    first = np.append(to_amounts(rest, 0.0).y0, start)
    found = list(_Tracker(family, first, stop - start).follow(*sorted((start, stop))))
    places, growth = (
        np.array(x) for x in zip(*((x.place, x.growth) for x, _ in found), strict=True)
    )
    changes = np.array([is_change for _, is_change in found])
    name, models = "parameter" if callable(parameter) else parameter, family.at_rest(places)
    values, ys = places[:, -1], np.asarray(models.y0)
    return Branch(initial, name, values, ys, growth, values[changes], models)


class _Family(eqx.Module):
    """A model at every value of the parameter. A place is a state, and then that value."""

    model: Any
    parameter: str | Callable = eqx.field(static=True)

    def at(self, value: Any) -> Model:
        model, change = self.model, self.parameter
        changed = change(model, value) if callable(change) else model.replace({change: value})
        return model_and_method(changed, None)[0]

    @eqx.filter_jit
    def at_rest(self, places: Any) -> Model:
        def state(place: jax.Array) -> Model:
            whole = self.at(place[-1])
            model = to_amounts(whole, 0.0)
            resting = model.holding(model.values, place[:-1])
            return from_amounts(whole.network, resting, 0 * place[-1])

        return jax.vmap(state)(places)

    @eqx.filter_jit
    def linearised(self, place: Float[np.ndarray, " place"]) -> tuple[jax.Array, jax.Array]:
        """The Jacobian and the residual of the independent rates, and then of the totals."""

        def equations(place: jax.Array) -> tuple[jax.Array, jax.Array]:
            model, y = to_amounts(self.at(place[-1]), 0.0), place[:-1]
            independent, link = kinetics(model.network).subspace
            drift = y - model.y0 - SparseMatrix(link) @ (y - model.y0)[independent]
            dependent = np.setdiff1d(np.arange(len(y)), independent)
            residual = jnp.concatenate([model(0.0, y)[independent], drift[dependent]])
            return residual, residual

        return jax.jacfwd(equations, has_aux=True)(place)


class _Tracker:
    def __init__(self, family: _Family, first: np.ndarray, span: float):
        network = to_amounts(family.at(first[-1]), 0.0).network
        self.independent, self.link = kinetics(network).subspace
        self.linearise, self.first, self.span = family.linearised, first, span
        self.accuracy = max(_ACCURACY, 100 * float(np.finfo(self.linearise(first)[1].dtype).eps))

    def units(self, place: np.ndarray) -> np.ndarray:
        """Lengths along the curve are relative to these."""
        sizes = np.maximum(np.abs(place[:-1]), np.abs(self.first[:-1]))
        return np.append(sizes + (0.1 * sizes.max() or 1), abs(self.span))

    def corrected(self, guess: np.ndarray, direction: np.ndarray) -> _Point | None:
        """The point of the curve in the plane through `guess` across `direction`."""
        place, units = guess, self.units(guess)
        for _ in range(12):
            jacobian, residual = map(np.asarray, self.linearise(place))
            matrix = np.vstack([jacobian * units, direction / units])
            scale = np.abs(matrix).max(axis=1, keepdims=True) + 1e-300
            targets = np.column_stack([np.append(-residual, 0), np.eye(len(place))[-1]])
            if not np.isfinite(matrix).all() or not np.isfinite(residual).all():
                return None
            solved: Any = lstsq(matrix / scale, targets / scale, 1e-15, lapack_driver="gelsy")
            step, tangent = solved[0].T
            place = place + step * units
            if np.abs(step).max() < self.accuracy:
                within = jacobian[: len(self.independent), :-1] @ self.link
                growth = np.linalg.eigvals(within).real.max(initial=-np.inf)
                return _Point(place, tangent * units / np.linalg.norm(tangent), growth)
        return None

    def follow(self, low: float, high: float) -> Iterator[tuple[_Point, bool]]:
        """The points, and whether the stability changes at each."""
        along = np.eye(len(self.first))[-1] * self.span
        point, length = self.corrected(self.first, along), _LONGEST / 4
        if point is None:
            raise ComputationError("the steady state at start is not isolated; start elsewhere")
        yield point, False
        for _ in range(MAX_POINTS):
            units, guess = self.units(point.place), point.place + length * point.tangent
            last = not low < guess[-1] < high
            if last:
                bound = np.clip(guess[-1], low, high)
                guess = point.place + (bound - point.place[-1]) / point.tangent[-1] * point.tangent
            direction = along * np.sign(point.tangent[-1] * self.span) if last else point.tangent
            new = self.corrected(guess, direction)
            # A sharp turn may be a jump to another branch.
            good = new is not None and cosine(new.tangent / units, point.tangent / units) < 0.05
            good = good and np.linalg.norm((new.place - guess) / units) < length / 4  # pyright: ignore[reportOptionalMemberAccess]
            negative = new is not None and np.any((new.place / units)[:-1] < -1e-9)
            if new is None or not good or negative:
                length /= 2
                if length > _SHORTEST:
                    continue
                if negative:
                    return
                raise ComputationError(f"the branch cannot be followed past {point.place[-1]:.6g}")
            if (new.growth < 0) != (point.growth < 0):
                yield self.change_between(point, new), True
            yield new, False
            if last:
                return
            point, length = new, min(1.5 * length, _LONGEST)
        raise ComputationError(
            f"the branch is longer than {MAX_POINTS:,} points; it may be unbounded"
        )

    def change_between(self, a: _Point, b: _Point) -> _Point:
        for _ in range(30):
            middle = self.corrected((a.place + b.place) / 2, a.tangent)
            if middle is None:  # two branches cross here, to within rounding
                break
            a, b = (middle, b) if (middle.growth < 0) == (a.growth < 0) else (a, middle)
        share = a.growth / (a.growth - b.growth)
        return _Point(a.place + share * (b.place - a.place), a.tangent, 0.0)
