"""The paper's setting."""

from pathlib import Path

import jax
from matplotlib.figure import Figure

import crnjax as crn

jax.config.update("jax_enable_x64", True)

WEIGHTS, TRUE_THRESHOLD, SPOILED_THRESHOLD = [0.7, 0.7], 1.0, 1.3
SAMPLES = 10_000


def save(figure: Figure, folder: Path, name: str) -> None:
    crn.plot.save(figure, folder / f"perceptron-{name}.png")
