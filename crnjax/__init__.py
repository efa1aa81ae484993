"""Chemical reaction networks that compute, in JAX.

Names are imported on first use, so that the command line can answer without loading JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import ComputationError, InputError
    from .fitting import fit
    from .inference import EM, EProjection, MProjection, Status
    from .io import load, parse, save
    from .model import Model
    from .network import Network, Reaction
    from .perceptron import GeneCircuit, GenePerceptron
    from .simulation import (
        CLE,
        ODE,
        SSA,
        Hybrid,
        Solution,
        branch,
        ensemble,
        expectation,
        gradient,
        inputs,
        linear_noise,
        reduce,
        simulate,
        steady_state,
    )

__version__ = "0.1.0"
__all__ = [
    "CLE",
    "EM",
    "ODE",
    "SSA",
    "ComputationError",
    "EProjection",
    "GeneCircuit",
    "GenePerceptron",
    "Hybrid",
    "InputError",
    "MProjection",
    "Model",
    "Network",
    "Reaction",
    "Solution",
    "Status",
    "branch",
    "ensemble",
    "expectation",
    "fit",
    "gradient",
    "inputs",
    "linear_noise",
    "load",
    "parse",
    "reduce",
    "save",
    "simulate",
    "steady_state",
]

# From the lightest import to the heaviest.
_MODULES = (
    "errors",
    "network",
    "structure",
    "model",
    "io",
    "solvers",
    "simulation",
    "fitting",
    "inference",
    "perceptron",
)


def __getattr__(name: str) -> Any:
    if name in (*_MODULES, "plot"):
        return importlib.import_module(f".{name}", __name__)
    if name in __all__:
        modules = map(__getattr__, _MODULES)
        globals()[name] = next(getattr(module, name) for module in modules if hasattr(module, name))
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "plot"]
