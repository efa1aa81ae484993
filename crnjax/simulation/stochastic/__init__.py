"""The stochastic meanings of a model."""

from .hybrid import Hybrid
from .langevin import CLE
from .method import AbstractStochastic
from .ssa import SSA

__all__ = ["CLE", "SSA", "AbstractStochastic", "Hybrid"]
