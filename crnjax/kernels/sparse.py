"""Constant sparse matrices and tensors, applied along the first axis of arrays."""

import itertools
import operator
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float
from scipy import sparse

from .hardware import on_cpu
from .schedule import Indices, Schedule, batch_last, schedule

_MOST_PADDING = 8


class SparseTensor:
    """`out[i] += weight * u[j] * v[k] * ...`, for each term (i, j, k, ...).

    It compiles in constant time, and so do its derivatives, which are the same terms with their
    indices exchanged.
    """

    def __init__(self, indices: Sequence[Indices], weights: Any, shape: Sequence[int]):
        self.indices, self.shape = tuple(indices), tuple(map(int, shape))
        self.weights = np.broadcast_to(np.asarray(weights, float), len(indices[0]))
        self._exchanged: dict[int, SparseTensor] = {}

    def __call__(self, *operands: Float[Array, "_ *lanes"]) -> Float[Array, "rows *lanes"]:
        """The operands have equally many axes of lanes, which broadcast."""
        return _contract.bind(*operands, tensor=self)[0]

    def exchanged(self, axis: int) -> "SparseTensor":
        """The tensor whose result lies along `axis`."""
        if axis not in self._exchanged:
            order = list(range(len(self.shape)))
            order[0], order[axis] = axis, 0
            indices, shape = ([x[i] for i in order] for x in (self.indices, self.shape))
            self._exchanged[axis] = SparseTensor(indices, self.weights, shape)  # pyright: ignore[reportArgumentType]
        return self._exchanged[axis]

    @cached_property
    def schedule(self) -> Schedule:
        return schedule(self.indices[0], self.indices[1:], weights=self.weights)

    @cached_property
    def is_selection(self) -> bool:
        """Whether each row of the result has one term, in order."""
        return np.array_equal(self.indices[0], np.arange(self.shape[0]))

    @cached_property
    def terms_by_row(self) -> np.ndarray | None:
        """Each row's terms, padded with the index past the last. None if padding would dominate."""
        targets = self.indices[0]
        counts, order = np.bincount(targets, minlength=self.shape[0]), np.argsort(targets)
        if counts.max() * len(counts) > _MOST_PADDING * len(targets) + len(counts):
            return None
        table = np.full((len(counts), counts.max()), len(targets))
        table[np.arange(counts.max()) < counts[:, None]] = order
        return table


class SparseMatrix:
    """A fixed matrix, applied either term by term or from index tables.

    Written out term by term, a product is a few fused vector instructions, but compile time
    grows with its size.
    """

    def __init__(self, matrix: Any):
        self.matrix = sparse.csr_array(matrix, dtype=float)
        entries: Any = self.matrix.tocoo()
        self._tensor = SparseTensor(entries.coords, entries.data, entries.shape)

    def rows(self, x: Sequence[Array] | Array, zero: Array) -> list[Array]:
        """The rows of the product, written out."""
        starts, columns, weights = self.matrix.indptr, self.matrix.indices, self.matrix.data

        def term(entry: int) -> Array:
            value, weight = x[int(columns[entry])], float(weights[entry])
            return value if weight == 1 else weight * value

        return [
            reduce(operator.add, map(term, range(start, stop))) if stop > start else zero
            for start, stop in itertools.pairwise(starts)
        ]

    def __matmul__(self, x: Float[Array, "columns *lanes"]) -> Float[Array, "rows *lanes"]:
        return self._tensor(x)


def take(x: Array, rows: np.ndarray) -> Array:
    return x.at[rows.astype(np.uint32)].get(mode="promise_in_bounds", wrap_negative_indices=False)


def stack(rows: Sequence[Array], lanes: tuple[int, ...]) -> Array:
    return jnp.stack([jnp.broadcast_to(row, lanes) for row in rows])


def _evaluate(*operands: Array, tensor: SparseTensor) -> list[Array]:
    (result,) = _shapes(*operands, tensor=tensor)
    lanes, (targets, *indices) = result.shape[1:], tensor.indices
    if len(targets) == 0 or result.size == 0:
        return [jnp.zeros(result.shape, result.dtype)]
    if on_cpu() and not tensor.is_selection:
        return [tensor.schedule(jnp.zeros(result.shape, result.dtype), *operands)]
    terms = reduce(operator.mul, map(take, operands, indices))
    if np.any(tensor.weights != 1):
        terms = terms * tensor.weights.astype(result.dtype).reshape(-1, *[1] * len(lanes))
    if tensor.is_selection:
        return [terms]
    if (table := tensor.terms_by_row) is not None:
        # Gathers and a sum fuse into one kernel. A scatter would add atomically, in any order.
        return [take(jnp.concatenate([terms, jnp.zeros_like(terms[:1])]), table).sum(1)]
    return [jax.ops.segment_sum(terms, targets, tensor.shape[0], mode="promise_in_bounds")]


def _shapes(*operands: Any, tensor: SparseTensor) -> list[ShapedArray]:
    lanes = np.broadcast_shapes(*(x.shape[1:] for x in operands))
    return [ShapedArray((tensor.shape[0], *lanes), operands[0].dtype)]


def _batch(operands: Sequence[Array], axes: Sequence[int | None], *, tensor: SparseTensor):
    result = tensor(*batch_last(operands, axes))
    return [result], [result.ndim - 1]


def _jvp(operands: Sequence[Array], tangents: Sequence[Any], *, tensor: SparseTensor):
    terms = (
        tensor(*operands[:i], tangent, *operands[i + 1 :])
        for i, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero)
    )
    return [tensor(*operands)], [reduce(operator.add, terms)]


def _transpose(cotangents: Sequence[Any], *operands: Any, tensor: SparseTensor) -> list:
    (i,) = (i for i, x in enumerate(operands) if ad.is_undefined_primal(x))
    gradients: list[Any] = [None] * len(operands)
    if not isinstance(cotangents[0], ad.Zero):
        gradient = tensor.exchanged(i + 1)(*operands[:i], cotangents[0], *operands[i + 1 :])
        shared = [k for k, size in enumerate(operands[i].aval.shape) if size != gradient.shape[k]]
        gradients[i] = gradient.sum(shared, keepdims=True) if shared else gradient
    return gradients


_contract = Primitive("sparse_contract")
_contract.multiple_results = True
_contract.def_impl(jax.jit(_contract.bind, static_argnames="tensor"))
_contract.def_abstract_eval(_shapes)
mlir.register_lowering(_contract, mlir.lower_fun(_evaluate))
batching.primitive_batchers[_contract] = _batch
ad.primitive_jvps[_contract] = _jvp
ad.primitive_transposes[_contract] = _transpose
