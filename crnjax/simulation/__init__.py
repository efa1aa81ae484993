"""Running models: trajectories, steady states and ensembles."""

from .ensemble import ensemble
from .ode import ODE
from .simulate import simulate
from .solution import Solution
from .steady_state import SteadyState, steady_state

__all__ = ["ODE", "Solution", "SteadyState", "ensemble", "simulate", "steady_state"]
