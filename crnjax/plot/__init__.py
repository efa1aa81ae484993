"""Figures of results. Each function returns a matplotlib `Figure`, and none simulates."""

from .figures import save
from .fits import fit
from .networks import branches, network
from .tables import table_fit
from .trajectories import bands, solution, trajectory

__all__ = ["bands", "branches", "fit", "network", "save", "solution", "table_fit", "trajectory"]
