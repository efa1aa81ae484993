"""diffrax solvers that keep a batch along the vector lanes. Nothing here knows any chemistry."""

from .controller import StepController
from .solver import Dopri5, Probe, Rodas5P, Switching
from .system import AbstractSystem

__all__ = ["AbstractSystem", "Dopri5", "Probe", "Rodas5P", "StepController", "Switching"]
