"""Running models: trajectories, steady states and ensembles."""

from . import inputs, reduce
from .continuation import Branch, branch
from .ensemble import ensemble
from .expectation import Expectation, expectation, gradient
from .linear_noise import LinearNoise, linear_noise
from .ode import ODE
from .simulate import simulate
from .solution import Solution
from .steady_state import SteadyState, steady_state
from .stochastic import CLE, SSA, Hybrid

__all__ = [
    "CLE",
    "ODE",
    "SSA",
    "Branch",
    "Expectation",
    "Hybrid",
    "LinearNoise",
    "Solution",
    "SteadyState",
    "branch",
    "ensemble",
    "expectation",
    "gradient",
    "inputs",
    "linear_noise",
    "reduce",
    "simulate",
    "steady_state",
]
