"""Figures of results. Each function returns a matplotlib `Figure`, and none simulates."""

from .figures import save
from .networks import branches, network
from .tables import table_fit
from .trajectories import bands, solution, trajectory

__all__ = ["bands", "branches", "network", "save", "solution", "table_fit", "trajectory"]
