"""The paper's setting, and where the figures go."""

from pathlib import Path

import jax
from matplotlib.figure import Figure

import crnjax as crn

jax.config.update("jax_enable_x64", True)

WEIGHTS, TRUE_THRESHOLD, SPOILED_THRESHOLD = [0.7, 0.7], 1.0, 1.3
SAMPLES = 10_000
FIGURES = Path(__file__).parents[2] / "docs" / "figures"


def save(figure: Figure, name: str) -> None:
    FIGURES.mkdir(parents=True, exist_ok=True)
    crn.plot.save(figure, FIGURES / f"perceptron-{name}.png")
