"""diffrax solvers that keep a batch along the vector lanes. Nothing here knows any chemistry."""

from .controller import StepController
from .probe import Probe
from .solver import BDF, Dopri5, Rodas5P, Switching
from .system import AbstractSystem

__all__ = ["BDF", "AbstractSystem", "Dopri5", "Probe", "Rodas5P", "StepController", "Switching"]
