"""The E, M and EM networks."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..errors import InputError
from ..model import Model
from ..model.arrays import checked_count, checked_key, resolve_dtype
from ..network import Network
from ..simulation.failure import raise_on_failure
from ..simulation.ode import ODE
from ..structure.lattice import rank
from .multistart import fit_from_random_starts
from .observation import Grouped
from .problem import Problem, checked_names, integer_matrix
from .reactions import compile_problem
from .results import Fit
from .sampling import Cells, run_cells, sample_posterior
from .scheme import AbstractScheme, failures

Names = Sequence[str] | None


def _problem(design: Any, sensitivity: Any, parameters: Names, outcomes: Names) -> Problem:
    """The problem, as yet without moves."""
    cells = None
    if design is not None:
        design = integer_matrix("design", design, None, "non-negative")
        cells = design.shape[1]
        if not design.any():
            raise InputError("design must have an entry that is not zero")
    if sensitivity is not None:
        sensitivity = integer_matrix("sensitivity", sensitivity, None)
        if cells not in (None, sensitivity.shape[1]):
            raise InputError(
                "design and sensitivity must both have a column for each outcome, but design has "
                f"{cells} columns and sensitivity has {sensitivity.shape[1]}"
            )
        cells = sensitivity.shape[1]
        if not sensitivity.any():
            raise InputError("sensitivity must have an entry that is not zero")
    assert cells is not None
    empty = np.zeros((0, cells), np.int64)
    design = empty if design is None else design
    parameters = checked_names("parameters", parameters, "θ", len(design))
    return Problem(
        design, sensitivity, empty, parameters, checked_names("outcomes", outcomes, "X", cells)
    )


def _required(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is None:
            raise InputError(f"{name} is required")


class EProjection(AbstractScheme):
    """The network that finds the counts nearest to a prior that agree with observations.

    It minimises `D(x || prior)` over x >= 0 with `sensitivity @ x = observed`.

    Args:
        prior: positive weights of the outcomes (the paper's y).
        sensitivity: integers, with a row for each observation and a column for each outcome (S).
        observed: the observations (s). Or give `x0`, a start that has them.
        moves: integer rows that change no observation (B), or `"markov"` for a Markov basis.
            By default they are chosen to suffice.
        outcomes: their names.
        dtype: `jnp.float32` to choose single precision.

    Example:
        >>> e = crn.EProjection([1, 2, 1], sensitivity=[[1, 1, 0], [0, 0, 1]], observed=[9, 4])
        >>> print(e.solve().x.round(9))
        [3. 6. 4.]
    """

    _base_name: ClassVar[str] = "prior"

    def __init__(
        self,
        prior: Any,
        sensitivity: Any,
        observed: Any = None,
        *,
        x0: Any = None,
        moves: Any = None,
        outcomes: Names = None,
        dtype: DTypeLike | None = None,
    ):
        _required(prior=prior, sensitivity=sensitivity)
        problem = _problem(None, sensitivity, None, outcomes)
        vars(self).update(
            self._fields(problem, moves, resolve_dtype(dtype), prior, None, observed, x0)
        )

    @property
    def prior(self) -> Float[Array, " outcomes"]:
        return self.base

    def sample(
        self, *, key: PRNGKeyArray, samples: int = 1000, time: Any = None
    ) -> Int[Array, "samples outcomes"]:
        """Independent draws of the whole counts, given the observations, by running the network.

        Each outcome is Poisson with the mean `prior` before the observations. The moves are a
        Markov basis, or if they were given they must be shown to connect what one does.

        Args:
            time: for which each chain runs. By default it is found from trial chains, which
                cannot be done under `jit`.
        """
        return sample_posterior(self, key, samples, time)

    def replace(self, *, prior: Any = None, **changes: Any) -> Self:
        """A copy with another `prior`, `observed` or `x0`, which may be traced."""
        return super().replace(**({} if prior is None else {"base": prior}), **changes)


class MProjection(AbstractScheme):
    """The network that fits a log-linear model to counts.

    It minimises `D(counts || y)` over `y_j = base_j * prod_i theta_i ** design_ij`. That is the
    Poisson maximum-likelihood fit, and the multinomial one if some combination of the design's
    rows is all ones.

    Args:
        design: non-negative integers, with a row for each parameter and a column for each
            outcome (the paper's A).
        counts: the counts of the outcomes (x).
        base: positive weights of the outcomes (c); ones by default.
        theta0: the start of the parameters; ones by default.
        parameters, outcomes: their names.
        dtype: `jnp.float32` to choose single precision.

    Example:
        >>> m = crn.MProjection(design=[[2, 1, 0], [0, 1, 2]], counts=[11, 11, 27])
        >>> print(m.solve().theta.round(9))
        [3. 5.]
    """

    _x0_name: ClassVar[str] = "counts"

    def __init__(
        self,
        design: Any,
        counts: Any,
        *,
        base: Any = None,
        theta0: Any = None,
        parameters: Names = None,
        outcomes: Names = None,
        dtype: DTypeLike | None = None,
    ):
        _required(design=design, counts=counts)
        problem = _problem(design, None, parameters, outcomes)
        vars(self).update(
            self._fields(problem, None, resolve_dtype(dtype), base, theta0, None, counts)
        )

    @property
    def counts(self) -> Float[Array, " outcomes"]:
        return self.data

    def replace(self, *, counts: Any = None, observed: Any = None, **changes: Any) -> Self:
        """A copy with other `counts` (or `observed`), `theta0` or `base`, which may be traced."""
        counts = observed if counts is None else counts
        return super().replace(**({} if counts is None else {"x0": counts}), **changes)


class EM(AbstractScheme):
    """The network that fits a log-linear model to counts that are only partly seen.

    Its E and M subnetworks run at once, and descend `D(x || y(theta))` over the parameters and
    over the counts x that agree with the observations. The arguments are those of `EProjection`
    and `MProjection`.

    Example:
        >>> em = crn.EM(
        ...     design=[[2, 1, 0], [0, 1, 2]], sensitivity=[[1, 1, 1], [1, 1, 0]], observed=[49, 24]
        ... )
        >>> limit = em.solve()
        >>> print(limit.theta.round(9), limit.x.round(9))
        [3. 5.] [ 9. 15. 25.]
    """

    def __init__(
        self,
        design: Any,
        sensitivity: Any,
        observed: Any = None,
        *,
        x0: Any = None,
        base: Any = None,
        theta0: Any = None,
        moves: Any = None,
        parameters: Names = None,
        outcomes: Names = None,
        dtype: DTypeLike | None = None,
    ):
        _required(design=design, sensitivity=sensitivity)
        problem = _problem(design, sensitivity, parameters, outcomes)
        vars(self).update(
            self._fields(problem, moves, resolve_dtype(dtype), base, theta0, observed, x0)
        )

    @property
    def grouped(self) -> bool:
        """Whether the observations are counts of disjoint groups of outcomes.

        Only then is the least divergence sure to be the greatest likelihood.
        """
        return isinstance(self.problem.observation, Grouped)

    @property
    def normalised(self) -> bool:
        """Whether the model is free to match the total count, as a multinomial one must be."""
        design = self.problem.design
        return rank(np.vstack([design, np.ones_like(design[0])])) == rank(design)

    def frequencies(self, theta: Float[Array, "*batch parameters"]) -> Array | None:
        """`theta` as shares of its sum, or None if the design gives those no meaning.

        They have one if all its columns have the same sum, as for alleles in genotypes: scaling
        theta then leaves the outcomes' probabilities as they are.
        """
        if np.shape(theta)[-1:] != (len(self.parameters),):
            raise InputError(f"expected theta, such as limit.theta, got {theta!r:.60}")
        theta = jnp.asarray(theta)
        if np.ptp(self.problem.design.sum(axis=0)) == 0:
            return theta / theta.sum(axis=-1, keepdims=True)
        return None

    @property
    def e_model(self) -> Model:
        """The E subnetwork, with the parameters' species held constant."""
        compiled = compile_problem(self.problem)
        return self._subnetwork(slice(compiled.first_exchange, None), compiled.parameter_species)

    @property
    def m_model(self) -> Model:
        """The M subnetwork, with the outcomes' species held constant."""
        compiled = compile_problem(self.problem)
        return self._subnetwork(slice(compiled.first_exchange), compiled.outcome_species)

    def _subnetwork(self, reactions: slice, constant: tuple[str, ...]) -> Model:
        model = self.model
        network = Network(model.network.reactions[reactions], model.species, constant=constant)
        kept = np.array([model.network.parameter_index[name] for name in network.parameters], int)
        return Model(network, model.values[kept], model.y0, dtype=model.y0.dtype)

    def hybrid(self, ts: Any, *, cells: int, key: PRNGKeyArray, throw: bool = True) -> Cells:
        """Many cells with whole counts of the outcomes, which share continuous parameters.

        This is section 5.3 of the paper. With many cells the parameters reach a maximum of the
        Poisson likelihood, even where the observations are not grouped counts.
        """
        return run_cells(self, ts, cells, key, throw)

    def fit(
        self, *, key: PRNGKeyArray, starts: int = 32, method: ODE | None = None, throw: bool = True
    ) -> Fit:
        """Run the network from many random starts at once, and return the best optimum.

        A single start can end at a poor local optimum, and a symmetric one at a saddle. The
        result is differentiable as that of `solve` is.

        Args:
            key: a JAX random key.
            starts: how many.
            method, throw: as for `solve`. The fit fails only if every start does.
        """
        key, starts = checked_key(key), checked_count("starts", starts, 10**5)
        fit = fit_from_random_starts(self, key, starts, self._settling(method))
        return raise_on_failure(fit, failures(fit.status)) if throw else fit
