"""Running models: trajectories, steady states and ensembles."""

from . import inputs
from .continuation import Branch, branch
from .ensemble import ensemble
from .ode import ODE
from .simulate import simulate
from .solution import Solution
from .steady_state import SteadyState, steady_state

__all__ = [
    "ODE",
    "Branch",
    "Solution",
    "SteadyState",
    "branch",
    "ensemble",
    "inputs",
    "simulate",
    "steady_state",
]
