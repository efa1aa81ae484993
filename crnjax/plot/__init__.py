"""Figures of results. Each function returns a matplotlib `Figure`, and none simulates."""

from .figures import save
from .trajectories import solution, trajectory

__all__ = ["save", "solution", "trajectory"]
