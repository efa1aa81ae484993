"""A fitting problem: from the unknowns to weighted residuals and their derivatives."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float

from ..errors import InputError
from ..model import Model
from ..simulation import ODE, ensemble
from .arguments import checked_bounds, require_ordered, subset, unsigned_names
from .coordinates import Coordinates
from .experiments import Series
from .headings import Vocabulary
from .magnitudes import natural_sizes
from .measurements import Measurements
from .prediction import Predictor, stacked_runs, with_slopes

MAX_UNKNOWNS = 1_000
MAX_DERIVATIVES = 50_000_000
_FIXED = -1
_LANES = 32
# A prediction this far below the least measurement is compared linearly, so that 0 can be.
_LOG_KNEE = 1e-6


class Batch(NamedTuple):
    predictions: Float[np.ndarray, "points measurements"]
    jacobians: Float[np.ndarray, "points measurements unknowns"]
    exhausted: Bool[np.ndarray, " points"]  # whether a simulation ran out of steps


class Problem:
    """The unknowns are the free symbols, and then each local symbol in each experiment.

    Attributes:
        names: of the unknowns.
        places: for each experiment and symbol, its unknown; negative if a condition sets it.
        accuracy: the relative accuracy of predictions.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        series: Sequence[Series],
        data: Measurements,
        free: Mapping[str, float],
        local: Mapping[str, float],
        method: ODE,
    ):
        self.model, self.series, self.data = vocabulary.model, series, data
        self.symbols = (*free, *local)
        self.models = [self._conditioned(each) for each in series]
        unknowns = [(name, name, value) for name, value in free.items()]
        self.places = np.full((len(series), len(self.symbols)), _FIXED)
        self.fixed = np.array([[x.conditions.get(s, 0.0) for s in self.symbols] for x in series])
        for index, each in enumerate(series):
            for place, name in enumerate(self.symbols):
                if name in local:
                    self.places[index, place] = len(unknowns)
                    guess = each.conditions.get(name, local[name])
                    unknowns.append((f"{name}[{each.name}]", name, guess))
                elif name not in each.conditions:
                    self.places[index, place] = place
        for place, name in enumerate(free):
            if (self.places[:, place] == _FIXED).all():
                raise InputError(f"{name} is free, but every experiment sets it")
        self.names, self._symbol_of, self._guess = zip(*unknowns, strict=True)

        rows, dtype = max(len(each.ts) for each in series), self.model.y0.dtype
        outputs = len(self.model.species) + len(data.quantities)
        self.size = max(len(series) * rows * outputs * len(self.symbols), len(data) * len(unknowns))
        if len(unknowns) > MAX_UNKNOWNS or self.size > MAX_DERIVATIVES:
            raise InputError(
                f"this fit has {len(unknowns):,} unknowns and {self.size:,} derivatives; the "
                f"limits are {MAX_UNKNOWNS:,} and {MAX_DERIVATIVES:,}"
            )
        self.cells = data.experiment, data.row, data.quantity
        measured = np.zeros((len(series), rows, len(data.quantities)), bool)
        measured[self.cells] = True
        ts = [np.pad(x.ts, (0, rows - len(x.ts)), mode="edge") for x in series]
        predictor = Predictor(
            stacked_runs(series, self.models, self.followers),
            jax.device_put(np.array([each.t0 for each in series], dtype)),
            jax.device_put(np.array(ts, dtype)),
            jax.device_put(measured),
            method,
            self.symbols,
            tuple(vocabulary.formulas[name] for name in data.quantities),
        )
        arrays, rest = eqx.partition(predictor, eqx.is_array)
        self.predictor: Predictor = eqx.combine(jax.device_put(arrays), rest)
        self.accuracy = max(float(method.rtol), 100 * float(np.finfo(dtype).eps))
        self.log_knee = _LOG_KNEE * data.value[data.relative].min(initial=1.0)

    def loosened(self, rtol: float) -> "Problem":
        """The same with cheaper simulations, by the same compiled program."""
        looser = copy.copy(self)
        looser.accuracy = max(self.accuracy, rtol)
        tolerance = jax.device_put(np.asarray(looser.accuracy))
        looser.predictor = eqx.tree_at(lambda x: x.method.rtol, self.predictor, tolerance)
        return looser

    @property
    def followers(self) -> set[str]:
        return self.model.network.followers(self.symbols) - {*self.symbols}

    def _conditioned(self, series: Series) -> Model:
        extra = {name for name in self.symbols if name not in self.model}
        changes = {name: x for name, x in series.conditions.items() if name not in extra}
        try:
            return self.model.replace(changes) if changes else self.model
        except InputError as error:
            raise InputError(f"the conditions of experiment {series.name}: {error}") from None

    @property
    def elapsed(self) -> np.ndarray:
        """The positive times of the measurements since the start; or 1, if there are none."""
        times = self.data.elapsed
        return times[times > 0] if (times > 0).any() else np.ones(1)

    def coordinates(self, log: Any, bounds: Any) -> Coordinates:
        network = self.model.network
        logarithmic = subset("log", log, self.symbols)
        bounds = checked_bounds(bounds, dict.fromkeys((*self.symbols, *self.names)))
        unsigned = logarithmic | unsigned_names(self.model)
        limits = []
        for name, symbol, guess in zip(self.names, self._symbol_of, self._guess, strict=True):
            lower, upper = bounds.get(name) or bounds.get(symbol) or (None, math.inf)
            if lower is None:
                lower = 0.0 if symbol in unsigned and guess >= 0 and upper > 0 else -math.inf
            require_ordered(name, lower, upper)
            limits.append((lower, upper))
        lower, upper = np.array(limits).T

        values = {}
        for names, leaf in ((network.parameters, "values"), (network.species, "y0")):
            largest = np.abs([getattr(model, leaf) for model in self.models]).max(0)
            values |= zip(names, largest.tolist(), strict=True)
        values |= zip(self._symbol_of, self._guess, strict=True)
        measured = dict(zip(self.predictor.formulas, self.data.sizes, strict=True))
        duration = float(np.median(self.elapsed))
        natural = natural_sizes(network, values, self.symbols, measured, duration)
        return Coordinates(
            np.clip(self._guess, lower, upper),
            natural[[self.symbols.index(symbol) for symbol in self._symbol_of]],
            lower,
            upper,
            np.array([symbol in logarithmic for symbol in self._symbol_of]) & (lower >= 0),
        )

    def by_experiment(self, values: np.ndarray) -> Float[np.ndarray, "*batch experiments symbols"]:
        table = np.where(self.places == _FIXED, self.fixed, values[..., self.places])
        with np.errstate(over="ignore"):  # infinity in single precision fails as a simulation
            return table.astype(self.model.y0.dtype)

    def fitted_models(self, values: np.ndarray) -> list[Model]:
        """The model of each experiment."""
        models, followers = [], self.followers
        for each, model, row in zip(
            self.series, self.models, self.by_experiment(values), strict=True
        ):
            changes = {x: value for x, value in zip(self.symbols, row, strict=True) if x in model}
            held = {x: value for x, value in each.conditions.items() if x in followers}
            models.append(model.replace(changes | held))
        return models

    def linearise(
        self, values: Float[np.ndarray, "points unknowns"], width: int, horizon: float = np.inf
    ) -> Iterator[Batch]:
        """The predictions and their Jacobians, for `width` points at a time.

        A short batch is filled with members that take no step, so there is one program.
        """
        places = self.places[self.data.experiment]
        rows, symbols = np.nonzero(places != _FIXED)
        # A chunk waits for its slowest member, so it has no more than fill the vector lanes.
        chunk = 2 ** int(np.log2(max(1, _LANES / self.places.size)))
        chunk = chunk if chunk < width else None
        for start in range(0, len(values), width):
            table = self.by_experiment(values[start : start + width])
            wanted = np.arange(width) < len(table)
            horizons = np.where(wanted, horizon, 0).astype(table.dtype)
            batch = table[np.arange(width) * wanted], horizons
            outputs = ensemble(
                with_slopes, batch, args=(self.predictor,), chunk_size=chunk, progress=False
            )
            predictions, slopes, exhausted = (np.asarray(x)[: len(table)] for x in outputs)
            predictions, slopes = predictions[:, *self.cells], slopes[:, *self.cells]
            jacobians = np.zeros((*predictions.shape, len(self.names)))
            jacobians[:, rows, places[rows, symbols]] = slopes[:, rows, symbols]
            yield Batch(predictions.astype(float), jacobians, exhausted)

    def residuals(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Predictions less measurements, as they are compared, and the Jacobians of that."""
        data, (predictions, jacobians, _) = self.data, batch
        if data.relative.any():
            slopes = np.where(data.relative, 1 / np.hypot(predictions, 2 * self.log_knee), 1)
            logarithms = np.arcsinh(predictions / (2 * self.log_knee)) + np.log(self.log_knee)
            predictions = np.where(data.relative, logarithms, predictions)
            jacobians = jacobians * slopes[..., None]
        return predictions - data.target, jacobians
