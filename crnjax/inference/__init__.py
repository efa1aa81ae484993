"""Reaction networks that compute information projections, and run the EM algorithm.

The schemes are those of Virinchi, Behera and Gopalkrishnan, "A reaction network scheme which
implements the EM algorithm".
"""

from .boltzmann import BoltzmannMachine, TrainedMachine
from .convergence import entropy_production_ratio, local_rate
from .divergence import divergence
from .problem_file import load_example, load_problem
from .results import Fit, Limit, Status, Trajectory
from .sampling import Cells
from .schemes import EM, EProjection, MProjection
from .table_fit import TableFit
from .tables import fit_table

__all__ = [
    "EM",
    "BoltzmannMachine",
    "Cells",
    "EProjection",
    "Fit",
    "Limit",
    "MProjection",
    "Status",
    "TableFit",
    "TrainedMachine",
    "Trajectory",
    "divergence",
    "entropy_production_ratio",
    "fit_table",
    "load_example",
    "load_problem",
    "local_rate",
]
