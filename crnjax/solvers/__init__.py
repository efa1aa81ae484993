"""diffrax solvers that keep a batch along the vector lanes. Nothing here knows any chemistry."""

from .controller import StepController
from .solver import Probe, Rodas5P, Switching, Tsit5
from .system import AbstractSystem

__all__ = ["AbstractSystem", "Probe", "Rodas5P", "StepController", "Switching", "Tsit5"]
