"""Linear systems `(shift * I - J) x = b`, one in each lane, where J is dense."""

import abc
import operator
from functools import partial, reduce

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..kernels.lanes import map_lanes
from ..kernels.rows import computed_once, loop, row, sum_rows

# Up to this size, arithmetic across the lanes beats one LAPACK call for each lane.
MAX_INVERTED = 28

Vectors = Float[Array, "rank lanes"]
Entries = Float[Array, "*entries lanes"]
Factors = tuple[Array, ...]


class AbstractAlgebra(abc.ABC):
    """How the entries of J are laid out, and what can be done with them.

    Pivots may be taken from the diagonal. A bad one spoils the step's error estimate. The step
    is then rejected, and a shorter one brings the matrix closer to the identity.

    Attributes:
        factor_cost, solve_cost: roughly, in operations of a vector field.
    """

    rank: int
    factor_cost: float
    solve_cost: float

    @abc.abstractmethod
    def multiply(self, entries: Entries, x: Vectors) -> Vectors: ...

    @abc.abstractmethod
    def square_trace(self, entries: Entries) -> Float[Array, " lanes"]:
        """The sum of the squared eigenvalues, which does not depend on units."""

    @abc.abstractmethod
    def factor(self, entries: Entries, shift: float) -> Factors:
        """Arrays of floats, with the lanes last."""

    @abc.abstractmethod
    def substitute(self, factors: Factors, b: Vectors, transposed: bool) -> Vectors: ...


class Factored(eqx.Module):
    """The matrix `shift * I - J`, ready to solve with.

    Attributes:
        entries: of J, in which solutions are then differentiable. Without them it is constant.
    """

    algebra: AbstractAlgebra = eqx.field(static=True)
    factors: Factors
    entries: Entries | None = None
    shift: float = eqx.field(default=1.0, static=True)

    def solve(self, b: Vectors) -> Vectors:
        def product(x: Vectors) -> Vectors:
            if self.entries is None:
                return x  # only its derivative in the entries is ever used
            return self.shift * x - self.algebra.multiply(self.entries, x)

        return jax.lax.custom_linear_solve(
            product,
            b,
            lambda _, b: self.algebra.substitute(self.factors, b, False),
            lambda _, b: self.algebra.substitute(self.factors, b, True),
        )

    def pull_back(self, x: Vectors, cotangent: Vectors) -> tuple[Vectors, Entries]:
        """From the cotangent of a solution `x`: those of b and of the entries."""
        (of_b,) = jax.linear_transpose(self.solve, x)(cotangent)
        of_b = computed_once(of_b)
        product = jax.linear_transpose(lambda e: self.algebra.multiply(e, x), self.entries)
        return of_b, product(of_b)[0]


class Dense(AbstractAlgebra):
    """The entries are the columns: `entries[j, i]` is J[i, j].

    Args:
        inverted: whether to keep the inverse of a matrix that LAPACK factors. That takes three
            times as long, but a solve then takes a tenth, and needs no library call.
    """

    def __init__(self, rank: int, inverted: bool = False):
        self.rank, self.inverted = rank, inverted
        self.factor_cost, self.solve_cost = rank**2 + rank**3 / 30, rank**2

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dense) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return self.rank

    def multiply(self, entries: Entries, x: Vectors) -> Vectors:
        if self.rank > MAX_INVERTED:
            return (entries * x[:, None]).sum(0)
        pairs = zip(jnp.unstack(entries), jnp.unstack(computed_once(x)), strict=True)
        return reduce(operator.add, (column * entry[None] for column, entry in pairs))

    def square_trace(self, entries: Entries) -> Float[Array, " lanes"]:
        return sum_rows(sum_rows(entries * entries.swapaxes(0, 1)))

    def factor(self, entries: Entries, shift: float) -> Factors:
        columns = shift * jnp.eye(self.rank, dtype=entries.dtype)[..., None] - entries
        if self.rank <= MAX_INVERTED:
            inverse = _inverse(columns)
            return inverse, computed_once(inverse.swapaxes(0, 1))
        # Rows differ by many orders of magnitude, which would mislead the choice of pivots.
        scale = 1 / jnp.abs(columns).max(axis=0)
        matrices = (columns * scale[None]).T
        if self.inverted:
            return (jnp.linalg.inv(matrices).T * scale[:, None],)
        triangles, _, order = jax.lax.linalg.lu(matrices)
        return triangles.T, order.T.astype(scale.dtype), scale

    def substitute(self, factors: Factors, b: Vectors, transposed: bool) -> Vectors:
        if self.rank <= MAX_INVERTED:
            return self.multiply(factors[transposed], b)
        if self.inverted:
            pair = (factors[0], b) if transposed else (b, factors[0])
            return map_lanes(partial(jnp.matmul, precision="highest"), *pair)

        def member(triangles: Array, order: Array, scale: Array, b: Array) -> Array:
            def through(x: Array, lower: bool) -> Array:
                return jax.lax.linalg.triangular_solve(
                    triangles.T, x[:, None], left_side=True, lower=lower,
                    transpose_a=transposed, unit_diagonal=lower,
                )[:, 0]  # fmt: skip

            order = order.astype(jnp.int32)
            if transposed:
                return scale * b.at[order].set(through(through(b, False), True))
            return through(through((scale * b)[order], True), False)

        return map_lanes(member, *factors, b)


def _inverse(columns: Entries) -> Entries:
    """Gauss-Jordan elimination with diagonal pivots."""
    index = jnp.arange(len(columns))

    def eliminate(pivot: Array, matrix: Entries) -> Entries:
        is_pivot = (index == pivot)[:, None]
        pivot_row = row(matrix, pivot)
        scaled = jnp.where(is_pivot, 1, pivot_row) / row(pivot_row, pivot)[None]
        multipliers = jax.lax.dynamic_slice_in_dim(
            matrix, pivot, 1, 1, allow_negative_indices=False
        )
        others = jnp.where(is_pivot[None], 0, matrix) - multipliers * scaled[None]
        return jnp.where(is_pivot[:, None], scaled[None], others)

    return loop(len(columns), eliminate, columns)
