"""Species, reactions and rate expressions: immutable, hashable, and free of JAX."""

from .expression import FUNCTIONS, Expression, Number, Operation, Symbol, Time
from .network import Network, Reaction

__all__ = [
    "FUNCTIONS",
    "Expression",
    "Network",
    "Number",
    "Operation",
    "Reaction",
    "Symbol",
    "Time",
]
