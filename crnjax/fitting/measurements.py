"""The measurements of all experiments as one vector, with what is known of their noise."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..model.arrays import checked
from .arguments import require_among, subset
from .experiments import Series

KNOWN = -1
# Until it is estimated, noise is taken to be this share of a quantity's size.
FIRST_NOISE_LEVEL = 0.05


class Measurements:
    """Every array has an entry for each measurement, by experiment, then quantity, then time.

    Attributes:
        quantities: the names of what was measured.
        experiment, quantity, row: where each is from, as indices.
        elapsed: its time since the start of its experiment.
        relative: whether it is compared with the model by its logarithm.
        target: its value, or the logarithm of that.
        size: that of its quantity as compared: the root mean square, or 1 for a logarithm.
        group: the index of the noise level that it shares with others, or `KNOWN`.
        noise: its standard deviation, or a first guess at it.
    """

    def __init__(self, series: Sequence[Series], noise: Any, relative: Any):
        present = [
            (index, each, name, rows)
            for index, each in enumerate(series)
            for name, values in each.values.items()
            if len(rows := np.flatnonzero(~np.isnan(values)))
        ]
        if not present:
            raise InputError("the data set conditions, but hold no measurement")
        self.quantities = tuple(dict.fromkeys(name for _, _, name, _ in present))
        headings = dict.fromkeys(name for each in series for name in each.values)
        counts = [len(rows) for *_, rows in present]
        self.experiment = np.repeat([index for index, *_ in present], counts)
        number = {name: index for index, name in enumerate(self.quantities)}
        self.quantity = np.repeat([number[x] for _, _, x, _ in present], counts)
        self.row = np.concatenate([rows for *_, rows in present])
        self.time = np.concatenate([each.ts[rows] for _, each, _, rows in present])
        self.elapsed = self.time - np.array([each.t0 for each in series])[self.experiment]
        self.value = np.concatenate([each.values[name][rows] for _, each, name, rows in present])

        logarithmic = subset("relative", relative, headings)
        self.relative = np.array([name in logarithmic for name in self.quantities])[self.quantity]
        for index in np.flatnonzero(self.relative & (self.value <= 0)):
            raise InputError(
                f"relative noise needs positive measurements, but {self.describe(index, series)} "
                f"is {self.value[index]:g}; leave it blank, or use absolute noise"
            )
        self.target = np.log(self.value, out=self.value.copy(), where=self.relative)
        self.size = np.where(self.relative, 1.0, self.sizes[self.quantity])

        stated = np.concatenate(
            [x.noise.get(name, np.nan * x.ts)[rows] for _, x, name, rows in present]
        )
        stated /= np.where(self.relative, self.value, 1)
        levels = _stated_levels(noise, headings)
        by_quantity = np.array([levels.get(name, np.nan) for name in self.quantities])
        stated = np.where(np.isnan(stated), by_quantity[self.quantity], stated)
        estimated, guess = np.isnan(stated), FIRST_NOISE_LEVEL * self.size
        labels = self.quantity
        if isinstance(noise, str):  # shared; but logarithms and values have different units
            labels = self.relative
            guess = np.where(self.relative, guess, guess[~self.relative].max(initial=0))
        self.noise = np.where(estimated, guess, stated)
        self.group = np.full(len(stated), KNOWN)
        self.group[estimated] = np.unique(labels[estimated], return_inverse=True)[1]

    def __len__(self) -> int:
        return len(self.value)

    @property
    def sizes(self) -> np.ndarray:
        """The root mean square of each quantity. One that is all zero has the others' least."""
        largest = np.abs(self.value).max() or 1.0  # squares must not overflow or vanish
        squares = np.bincount(self.quantity, (self.value / largest) ** 2)
        sizes: np.ndarray = largest * np.sqrt(squares / np.bincount(self.quantity))
        return np.where(sizes > 0, sizes, sizes[sizes > 0].min(initial=largest))

    def describe(self, index: Any, series: Sequence[Series]) -> str:
        where = f" of experiment {series[int(self.experiment[index])].name}" * (len(series) > 1)
        return f"{self.quantities[self.quantity[index]]} at time {self.time[index]:g}{where}"

    def follow_a_trend(self, residuals: np.ndarray) -> bool:
        """Whether neighbours in time err alike, by three standard errors of their correlation."""
        neighbours = (np.diff(self.experiment) == 0) & (np.diff(self.quantity) == 0)
        # Each curve counts by its length, however small its residuals.
        curve = np.concatenate([[0], np.cumsum(~neighbours)])
        spread = np.sqrt(np.bincount(curve, residuals**2) / np.bincount(curve))[curve]
        scaled = residuals / np.maximum(spread, 1e-4 * self.size)
        return bool((scaled[1:] * scaled[:-1])[neighbours].sum() > 3 * np.sqrt(neighbours.sum()))


def _stated_levels(noise: Any, quantities: Mapping[str, None]) -> dict[str, float]:
    if noise is None or (isinstance(noise, str) and noise == "shared"):
        return {}
    if isinstance(noise, str):
        raise InputError(f"noise must be a number, a dict of them, or 'shared', got {noise!r:.60}")
    levels = noise if isinstance(noise, Mapping) else dict.fromkeys(quantities, noise)
    require_among("noise", levels, quantities)
    return {x: float(checked(f"the noise of {x}", levels[x], (), sign="positive")) for x in levels}
