"""Fitting models to measurements."""

from .estimate import fit
from .experiments import Experiment
from .result import Fit
from .selection import select

__all__ = ["Experiment", "Fit", "fit", "select"]
