"""The arguments of `ensemble`, checked, and turned into a function of one chunk of flat arrays."""

import dataclasses
from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jaxtyping import Array, Int, PyTree

from ...errors import InputError
from ...kernels.programs import is_key, largest_bytes, nanoseconds
from ...kernels.threads import within_share
from ...model.arrays import checked_count, checked_key, is_traced
from ..reduce import AbstractReduction, State, checked_reduction

MAX_MEMBERS = 10**9


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Member:
    """The user's function, traced for one member.

    Attributes:
        program: takes what the function closes over, the arrays of `args`, and the member's.
        structure: of its results.
    """

    program: ClosedJaxpr
    structure: Any

    @cached_property
    def nanoseconds(self) -> float:
        return max(1.0, nanoseconds(self.program.jaxpr))

    @cached_property
    def bytes(self) -> int:
        results = sum(8 * x.size for x in self.program.out_avals)
        return max(8, results + largest_bytes(self.program.jaxpr))

    def __call__(self, shared: Sequence[Array], own: Sequence[Array]) -> Sequence[Array]:
        closed = len(self.program.consts)
        program = ClosedJaxpr(self.program.jaxpr, shared[:closed])
        return jaxpr_as_fun(program)(*shared[closed:], *own)


@dataclasses.dataclass(frozen=True)
class Job:
    """All that decides what is compiled.

    Attributes:
        keyed: whether members are random keys. The last shared array is then their source.
        reductions: none if every result is kept.
        layout: the tree structure in which the reductions were given.
    """

    member: Member
    keyed: bool
    reductions: tuple[AbstractReduction, ...]
    layout: Any
    chunk_size: int | None

    def chunk(
        self, width: int, shared: Sequence[Array], rows: Sequence[Array], span: Int[Array, "2"]
    ) -> list[Array]:
        """The results of `width` members, or the states of the reductions over them.

        Args:
            span: the index of the first member, and the size of the batch. Lanes beyond the
                batch repeat its last member.
        """
        index = span[0] + jnp.arange(width, dtype=span.dtype)
        if self.keyed:
            *shared, key = shared
            # This is `split(key, n)[index]`, without the other keys.
            rows = [jax.vmap(partial(jax.random.fold_in, key))(jnp.minimum(index, span[1] - 1))]
        results = jax.vmap(partial(self.member, shared))(rows)
        if not self.reductions:
            return list(results)
        real = index < span[1]
        return jax.tree.leaves([[x.of_chunk(y, real) for y in results] for x in self.reductions])

    def merged(self, stacked: Sequence[Any]) -> list[Any]:
        """The states of the reductions, from those of several chunks along a first axis."""
        pairs = zip(self.reductions, self._states(stacked), strict=True)
        return [x for each, states in pairs for state in states for x in each.merged(state)]

    def result(self, arrays: Sequence[Any]) -> PyTree:
        """What `ensemble` returns, from all members' results or from the merged states."""
        if not self.reductions:
            return jax.tree.unflatten(self.member.structure, arrays)
        pairs = zip(self.reductions, self._states(arrays), strict=True)
        results = [each.result(states, self.member.structure) for each, states in pairs]
        return jax.tree.unflatten(self.layout, results)

    def _states(self, arrays: Sequence[Any]) -> list[list[State]]:
        flat, outputs = iter(arrays), self.member.program.out_avals
        return [
            [tuple(next(flat) for _ in range(each.arrays)) for _ in outputs]
            for each in self.reductions
        ]


def prepare(
    fn: Any, batch: Any, args: Any, key: Any, reduce: Any, chunk_size: Any, saved: bool
) -> tuple[Job, list[Any], list[Any], int]:
    """The job, the arrays that all members share, those of the batch, and its size."""
    if not callable(fn):
        raise InputError(f"ensemble takes a function and then a batch, got {fn!r:.60} first")
    if not isinstance(args, tuple):
        raise InputError("args must be a tuple; for one argument write args=(value,)")
    if isinstance(batch, Integral) != (key is not None):
        raise InputError(
            "pass either a batch of arrays, or a whole number of members (10**6, not 1e6) and a key"
        )
    if chunk_size is not None:
        chunk_size = checked_count("chunk_size", chunk_size, MAX_MEMBERS)
    if key is None:
        columns, layout, size = _checked_batch(batch)
        own, keys = tuple(_type(x, 1) for x in columns), []
    else:
        columns, keys, size = [], [checked_key(key)], checked_count("batch", batch, MAX_MEMBERS)
        own, layout = (_type(keys[0]),), jax.tree.structure(0)

    leaves, structure = jax.tree.flatten((fn, args))
    first_arg = structure.children()[0].num_leaves
    varies = [
        eqx.is_array(x) or (i >= first_arg and isinstance(x, int | float))
        for i, x in enumerate(leaves)
    ]
    shared = [x for x, is_array in zip(leaves, varies, strict=True) if is_array]
    fixed = tuple(None if is_array else x for x, is_array in zip(leaves, varies, strict=True))
    for x in fixed:
        if not isinstance(x, Hashable):
            raise InputError(f"fn and args must be arrays or hashable, but {x!r:.60} is not")
    # A single member that runs as it is leaves the cores to any ensemble within it.
    is_share = within_share.value or size != 1 or chunk_size is not None or saved
    member = _trace.eval_shape((structure, fixed, tuple(map(_type, shared)), layout, own, is_share))

    reductions, arrangement = jax.tree.flatten(reduce)
    if reduce is not None:
        reductions = list(map(checked_reduction, reductions or [reduce]))
        _require_reducible(member, size)
    job = Job(member, key is not None, tuple(reductions), arrangement, chunk_size)
    return job, [*member.program.consts, *shared, *keys], columns, size


@jax.jit(static_argnums=0)
def _trace(signature: tuple) -> Member:
    """It is under `jit` only for the cache, which knows of JAX's settings."""
    structure, fixed, shared, layout, own, is_share = signature

    def flat(shared: Sequence[Array], own: Sequence[Array]) -> PyTree:
        arrays = iter(shared)
        fn, args = jax.tree.unflatten(structure, [next(arrays) if x is None else x for x in fixed])
        return fn(jax.tree.unflatten(layout, own), *args)

    shapes: list[Any] = [
        [jax.ShapeDtypeStruct(shape, dtype, weak_type=weak) for shape, dtype, weak in types]
        for types in (shared, own)
    ]
    # By default a GPU would round the factors of a float32 product to 11 bits.
    precision = jax.config.jax_default_matmul_precision or "highest"  # pyright: ignore[reportAttributeAccessIssue]
    with within_share(is_share), jax.default_matmul_precision(precision):
        program, results = jax.make_jaxpr(flat, return_shape=True)(*shapes)
    return Member(program, jax.tree.structure(results))


def _type(x: Any, skipped_axes: int = 0) -> tuple:
    aval = jax.typeof(x)
    return aval.shape[skipped_axes:], aval.dtype, aval.weak_type


def _checked_batch(batch: PyTree) -> tuple[list[Any], Any, int]:
    def is_numbers(node: Any) -> bool:
        return isinstance(node, list) and all(map(np.isscalar, jax.tree.leaves(node)))

    if hasattr(batch, "columns"):
        raise InputError('for a row of a table in each member, pass table.to_dict("list")')
    leaves, layout = jax.tree.flatten(batch, is_leaf=is_numbers)
    columns = list(map(_checked_column, leaves))
    shapes = [x.shape for x in columns]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise InputError(f"the arrays of a batch must share their first axis, got shapes {shapes}")
    if shapes[0][0] > MAX_MEMBERS:
        raise InputError(f"a batch has at most {MAX_MEMBERS:,} members, got {shapes[0][0]:,}")
    return columns, layout, shapes[0][0]


def _checked_column(values: Any) -> Any:
    if isinstance(values, jax.Array) or is_traced(values):
        return values
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError("the rows of a list in the batch differ in length") from None
    if array.dtype.kind in "OSUMm":
        raise InputError(f"a batch holds arrays of numbers, got {values!r:.60}")
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)


def _require_reducible(member: Member, size: int) -> None:
    if size == 0:
        raise InputError("an empty batch cannot be reduced")
    if not member.program.out_avals:
        raise InputError("fn returns no numbers, so there is nothing to reduce")
    for x in member.program.out_avals:
        if is_key(x) or jnp.issubdtype(x.dtype, jnp.complexfloating):
            raise InputError(f"only real numbers can be reduced, but fn returns {x.dtype}")
