"""Which outcomes can occur, given what was observed."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from ..errors import InputError
from .lattice import integer_matrix


def feasible_support(
    sensitivity: Int[np.ndarray, "observations outcomes"],
    observed: Float[np.ndarray, " observations"],
) -> Bool[np.ndarray, " outcomes"] | None:
    """The outcomes that are positive in some x >= 0 with `sensitivity @ x = observed`.

    None if there is no such x. Outcomes can be forced to zero even if no observation is zero.
    """
    from scipy.optimize import linprog

    sensitivity, observed = integer_matrix("sensitivity", sensitivity), np.asarray(observed, float)
    rows, cells = sensitivity.shape
    if observed.shape != (rows,):
        raise InputError(f"observed must have shape ({rows},), got {observed.shape}")
    sizes = np.abs(observed[observed != 0])
    # The solver's tolerances are absolute, so the smallest count becomes 1.
    unit = max(sizes.min(), 1e-9 * sizes.max()) if sizes.size else 1
    # With x = capped + extra and any multiple of the observations allowed, every outcome that
    # can be positive reaches the cap at once.
    matrix = sparse.csr_array(sensitivity)
    program = linprog(
        np.r_[-np.ones(cells), np.zeros(cells + 1)],
        A_eq=sparse.hstack([matrix, matrix, -observed[:, None] / unit]),
        b_eq=np.zeros(rows),
        bounds=[(0, 1)] * cells + [(0, None)] * cells + [(1, None)],
    )
    return program.x[:cells] > 0.5 if program.success else None
