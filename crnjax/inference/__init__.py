"""Reaction networks that compute information projections, and run the EM algorithm.

The schemes are those of Virinchi, Behera and Gopalkrishnan, "A reaction network scheme which
implements the EM algorithm".
"""

from .divergence import divergence
from .problem_file import load_example, load_problem
from .results import Fit, Limit, Status, Trajectory
from .schemes import EM, EProjection, MProjection

__all__ = [
    "EM",
    "EProjection",
    "Fit",
    "Limit",
    "MProjection",
    "Status",
    "Trajectory",
    "divergence",
    "load_example",
    "load_problem",
]
