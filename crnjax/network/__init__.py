"""Species, reactions and rate expressions: immutable, hashable, and free of JAX."""

from .event import Event
from .expression import FUNCTIONS, Expression, Number, Operation, Symbol, Time
from .network import Network
from .reaction import Reaction

__all__ = [
    "FUNCTIONS",
    "Event",
    "Expression",
    "Network",
    "Number",
    "Operation",
    "Reaction",
    "Symbol",
    "Time",
]
