"""Functions that handle their own batch.

`jax.vmap` puts the batch first, which leaves the processor's vector lanes to run along a
handful of species. A function called through `lanewise` is instead given every enclosing
`vmap` as one last axis of its arrays, and may do with it as it likes: vectorise along it, cut
it into chunks, or skip work that no lane needs. Derivatives of any order are functions of the
same kind, so they keep those gains. The function is traced only when it is compiled.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching
from jaxtyping import Array, PyTree

from .fusion import register_fused
from .schedule import batch_last

Mode = Literal["value", "forward", "reverse"]


def lanewise(function: Callable[..., PyTree], *args: PyTree, like: PyTree) -> PyTree:
    """Call `function(mode, *args)`, with a last axis of lanes added to every array.

    That axis has length 1 in an argument that all lanes share, and full length in every
    output. Lanes must not influence each other, and `function` must not close over tracers.

    Args:
        function: `mode` tells it how it is about to be differentiated.
        like: the outputs' shapes and dtypes, without lanes.
    """
    dynamic, static = eqx.partition(args, eqx.is_array)
    leaves, structure = jax.tree.flatten(dynamic)
    outputs, output_structure = jax.tree.flatten(like)

    def run(mode: Mode, arrays: Sequence[Array]) -> list[Array]:
        args = eqx.combine(jax.tree.unflatten(structure, arrays), static)
        return output_structure.flatten_up_to(function(mode, *args))

    kernel = _Kernel(run, tuple(ShapedArray(x.shape, x.dtype) for x in outputs))
    results = _bind(kernel, [jnp.asarray(leaf)[..., None] for leaf in leaves])
    return jax.tree.unflatten(output_structure, [jnp.squeeze(x, -1) for x in results])


def count_lanes(tree: PyTree) -> int:
    lengths = (leaf.shape[-1] for leaf in jax.tree.leaves(tree) if eqx.is_array(leaf))
    return next((length for length in lengths if length != 1), 1)


def widen(array: Array, lanes: int) -> Array:
    return jnp.broadcast_to(array, (*array.shape[:-1], lanes))


def map_lanes(function: Callable[..., PyTree], *args: PyTree, width: int | None = None) -> PyTree:
    """Apply a function of one member to arguments with lanes, at most `width` at a time."""
    lanes = count_lanes(args)
    varied, shared = eqx.partition(args, lambda x: eqx.is_array(x) and x.shape[-1] != 1)
    shared = jax.tree.map(lambda x: x[..., 0] if eqx.is_array(x) else x, shared)

    def member(varied: PyTree) -> PyTree:
        return function(*eqx.combine(varied, shared))

    if lanes == 1:
        return jax.tree.map(lambda x: x[..., None], member(varied))
    if width is None or lanes <= width:
        return jax.vmap(member, in_axes=-1, out_axes=-1)(varied)
    members = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), varied)
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), map_chunks(member, members, width))


def map_chunks(function: Callable[[PyTree], PyTree], batch: PyTree, width: int) -> PyTree:
    """`jax.vmap(function)(batch)`, in equal chunks of at most `width`, compiled once."""
    size = len(jax.tree.leaves(batch)[0])
    chunks = -(-size // width)
    width = min(width, 8 * -(-size // (8 * chunks)))  # even chunks, in whole vector registers

    def split(x: Array) -> Array:
        padding = jnp.repeat(x[-1:], chunks * width - size, axis=0)
        return jnp.concatenate([x, padding]).reshape(chunks, width, *x.shape[1:])

    results = jax.lax.map(jax.vmap(function), jax.tree.map(split, batch))
    return jax.tree.map(lambda x: x.reshape(chunks * width, *x.shape[2:])[:size], results)


@dataclasses.dataclass(frozen=True, eq=False)
class _Kernel:
    run: Callable[[Mode, Sequence[Array]], Sequence[Array]]
    outputs: tuple[ShapedArray, ...]
    is_derivative: bool = False
    # For a tangent: the kernel that was differentiated, and in which of its arguments.
    tangent_of: "tuple[_Kernel, tuple[int, ...]] | None" = None

    @property
    def real_outputs(self) -> list[int]:
        return [i for i, x in enumerate(self.outputs) if jnp.issubdtype(x.dtype, jnp.floating)]

    def restricted(self, mode: Mode, arrays: Sequence[Array], varied: Sequence[int]) -> Callable:
        """The real outputs as a function of the varied arguments."""

        def function(*values: Array) -> list[Array]:
            replaced = dict(zip(varied, values, strict=True))
            results = self.run(mode, [replaced.get(i, x) for i, x in enumerate(arrays)])
            return [results[i] for i in self.real_outputs]

        return function


def _tangent(kernel: _Kernel, varied: tuple[int, ...]) -> _Kernel:
    def run(_: Mode, arrays: Sequence[Array]) -> Sequence[Array]:
        lanes, primals, tangents = (
            count_lanes(arrays),
            arrays[: -len(varied)],
            arrays[-len(varied) :],
        )
        function = kernel.restricted("forward", primals, varied)
        point = [widen(primals[i], lanes) for i in varied]
        return jax.jvp(function, point, [widen(x, lanes) for x in tangents])[1]

    outputs = tuple(kernel.outputs[i] for i in kernel.real_outputs)
    return _Kernel(run, outputs, is_derivative=True, tangent_of=(kernel, varied))


def _cotangent(kernel: _Kernel, varied: tuple[int, ...], primals: Sequence[Array]) -> _Kernel:
    count = len(primals)

    def run(_: Mode, arrays: Sequence[Array]) -> Sequence[Array]:
        lanes = count_lanes(arrays)
        function = kernel.restricted("reverse", arrays[:count], varied)
        point = [widen(arrays[i], lanes) for i in varied]
        cotangents = [widen(x, lanes) for x in arrays[count:]]
        if kernel.is_derivative:
            gradients = _pull_back_by_columns(function, point, cotangents)
        else:
            gradients = jax.vjp(function, *point)[1](cotangents)
        # A discarded result, such as a rejected step that overflowed, must not give 0 * inf.
        discarded = jnp.stack([(x == 0).all(range(x.ndim - 1)) for x in cotangents]).all(0)
        return [
            jnp.where(jnp.broadcast_to(discarded, x.shape) & ~jnp.isfinite(x), 0, x)
            for x in gradients
        ]

    outputs = tuple(ShapedArray(primals[i].shape[:-1], primals[i].dtype) for i in varied)
    return _Kernel(run, outputs, is_derivative=True)


def _pull_back_by_columns(
    function: Callable, point: Sequence[Array], cotangents: Sequence[Array]
) -> list[Array]:
    """A reverse derivative from forward ones, as a loop cannot be run backwards twice."""

    def weighted(shifts: list[Array]) -> Array:
        results = function(*(x + shift[..., None] for x, shift in zip(point, shifts, strict=True)))
        return sum(_lane_sum(c * x) for c, x in zip(cotangents, results, strict=True))  # pyright: ignore[reportReturnType]

    columns = jax.jacfwd(weighted)([jnp.zeros(x.shape[:-1], x.dtype) for x in point])
    return [jnp.moveaxis(x, 0, -1) for x in columns]


def _lane_sum(array: Array) -> Array:
    return array.sum(tuple(range(array.ndim - 1)))


_primitive = Primitive("lanewise")
_primitive.multiple_results = True


def _bind(kernel: _Kernel, arrays: Sequence[Array]) -> Sequence[Array]:
    return _primitive.bind(*arrays, kernel=kernel)


@_primitive.def_impl
def _run(*arrays: Array, kernel: _Kernel) -> Sequence[Array]:
    if count_lanes(arrays) == 0:
        return [jnp.zeros((*x.shape, 0), x.dtype) for x in kernel.outputs]
    return kernel.run("value", arrays)


@_primitive.def_abstract_eval
def _shapes(*arrays: Any, kernel: _Kernel) -> list[ShapedArray]:
    lanes = next((x.shape[-1] for x in arrays if x.shape[-1] != 1), 1)
    return [ShapedArray((*x.shape, lanes), x.dtype) for x in kernel.outputs]


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], *, kernel: _Kernel):
    size = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)
    arrays = batch_last(arrays, axes)
    lanes = next((x.shape[-2] for x in arrays if x.shape[-2] != 1), 1)

    def merge(x: Array) -> Array:
        if x.shape[-2:] == (1, 1):
            return x[..., 0]
        return jnp.broadcast_to(x, (*x.shape[:-2], lanes, size)).reshape(
            *x.shape[:-2], lanes * size
        )

    results = [
        x.reshape(*x.shape[:-1], lanes, size) for x in _bind(kernel, list(map(merge, arrays)))
    ]
    return results, [x.ndim - 1 for x in results]


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, kernel: _Kernel):
    results = _bind(kernel, primals)
    varied = tuple(i for i, x in enumerate(tangents) if not isinstance(x, ad.Zero))
    real = _bind(_tangent(kernel, varied), [*primals, *(tangents[i] for i in varied)])
    by_output = dict(zip(kernel.real_outputs, real, strict=True))
    zeros = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results]
    return results, [by_output.get(i, zero) for i, zero in enumerate(zeros)]


def _transpose(cotangents: Sequence[Any], *arrays: Any, kernel: _Kernel) -> list[Array | None]:
    assert kernel.tangent_of is not None, "only a tangent is linear"
    original, varied = kernel.tangent_of
    primals, tangents = arrays[: -len(varied)], arrays[-len(varied) :]
    cotangents = [ad.instantiate_zeros(x) for x in cotangents]
    gradients = _bind(_cotangent(original, varied, primals), [*primals, *cotangents])

    def gathered(gradient: Array, tangent: Any) -> Array | None:
        if not ad.is_undefined_primal(tangent):
            return None
        return gradient.sum(-1, keepdims=True) if tangent.aval.shape[-1] == 1 else gradient

    return [None] * len(primals) + list(map(gathered, gradients, tangents))


register_fused(_primitive, _run)
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
