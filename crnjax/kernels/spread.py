"""A loop over chunks that runs on all cores and devices, inside `jit`, `vmap` and `grad`.

It is a JAX primitive whose derivatives are loops of the same kind. On several devices it compiles
to `shard_map`. On a CPU it calls back to a pool of threads, which run a chunk each.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import ClosedJaxpr, Primitive, Var, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jax.interpreters.partial_eval import dce_jaxpr, dce_rules
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from . import hardware
from .programs import calls_back, nanoseconds, raw, raw_shape, typed
from .threads import compile_for_threads, in_order, within_share

AXIS = "chunks"
WHOLE, SPLIT = PartitionSpec(), PartitionSpec(AXIS)
# About what it costs to hand work to the threads, in nanoseconds.
HANDOVER = 300_000

Function = Callable[..., Sequence[Array]]


def is_shared_out() -> bool:
    """Whether the caller is itself one share of some work, ours or that of a user's own mesh."""
    return within_share.value or not jax.sharding.get_abstract_mesh().empty


def mesh_for(jaxpr: Any) -> Mesh | None:
    """The devices among which a traced program can be split, if there are several."""
    devices = hardware.devices()
    if len(devices) == 1 or is_shared_out() or jaxpr.effects:
        return None
    if calls_back(jaxpr):
        # If one device of a process raised, the others would wait for it for ever.
        devices = list({device.process_index: device for device in reversed(devices)}.values())
    return Mesh(sorted(devices, key=lambda x: x.id), (AXIS,)) if len(devices) > 1 else None


def spread(
    function: Function, shared: Sequence[Array], chunks: Sequence[Array], mesh: Mesh | None
) -> list[Array]:
    """`function(*shared, *chunk)` for each chunk along the first axis, with the results stacked.

    Args:
        function: closes over no tracers.
        mesh: from `mesh_for`. Its size must divide the number of chunks.
    """
    arrays, count = [*shared, *chunks], len(chunks[0])
    split = (False,) * len(shared) + (True,) * len(chunks)
    program = _traced(function, arrays, split)
    if mesh is None and (count == 1 or is_shared_out() or not _suits_threads(program)):
        return _in_turn(program, split, count, *arrays)
    results = _bind(program, arrays, split, count, mesh)
    if mesh is None:
        return results
    return jax.lax.with_sharding_constraint(results, NamedSharding(mesh, WHOLE))


def _suits_threads(program: ClosedJaxpr) -> bool:
    several = hardware.on_cpu() and hardware.cores() > 1 and not within_share.value
    return several and not program.effects and nanoseconds(program.jaxpr) >= HANDOVER / 2


def _traced(function: Callable, arrays: Sequence[Any], split: Sequence[bool]) -> ClosedJaxpr:
    return jax.make_jaxpr(function)(*map(_of_chunk, arrays, split))


def _of_chunk(array: Any, is_split: bool) -> jax.ShapeDtypeStruct:
    aval = array.aval if ad.is_undefined_primal(array) else jax.typeof(array)
    return jax.ShapeDtypeStruct(aval.shape[is_split:], aval.dtype, weak_type=aval.weak_type)


def _replaced(values: Sequence[Any], places: Sequence[int], new: Sequence[Any]) -> list[Any]:
    changes = dict(zip(places, new, strict=True))
    return [changes.get(i, value) for i, value in enumerate(values)]


def _at(values: Sequence[Any], places: Sequence[int]) -> list[Any]:
    return [values[i] for i in places]


def _where(flags: Any) -> list[int]:
    return [i for i, flag in enumerate(flags) if flag]


_primitive = Primitive("spread")
_primitive.multiple_results = True
# Its program is traced again when it is compiled, so JAX need not expand what is in it before.
_primitive.is_high = lambda *_, **__: False


def _bind(
    program: ClosedJaxpr, arrays: Sequence[Array], split: Sequence[bool], count: int, mesh: Any
) -> list[Array]:
    if mesh is not None:  # this is also how an enclosing `jit` learns of the devices
        places = [NamedSharding(mesh, SPLIT if x else WHOLE) for x in split]
        arrays = jax.lax.with_sharding_constraint(list(arrays), places)
    return _primitive.bind(*arrays, program=program, split=tuple(split), length=count, mesh=mesh)


@_primitive.def_abstract_eval
def _shapes(*_: Any, program: ClosedJaxpr, length: int, **__: Any) -> list[ShapedArray]:
    return [ShapedArray((length, *x.shape), x.dtype) for x in program.out_avals]


def _in_turn(program: ClosedJaxpr, split: Sequence[bool], count: int, *arrays: Array) -> list:
    def run(_: None, chunk: Sequence[Array]) -> tuple[None, Sequence[Array]]:
        return None, jaxpr_as_fun(program)(*_replaced(arrays, _where(split), chunk))

    return list(jax.lax.scan(run, None, _at(arrays, _where(split)), count)[1])


def _on_threads(program: ClosedJaxpr, split: Sequence[bool], count: int) -> Function:
    run = compile_for_threads(program)
    x64 = jax.config.jax_enable_x64  # pyright: ignore[reportAttributeAccessIssue]

    def fill(_: Any, outputs: Sequence[Any], *inputs: Any) -> None:
        # The inputs are copied, as after an error the other threads outlive XLA's buffers.
        results, arrays = list(map(np.asarray, outputs)), [np.asarray(x).copy() for x in inputs]

        def chunk(i: int) -> list[np.ndarray]:
            return run(*(x[i, ...] if each else x for x, each in zip(arrays, split, strict=True)))

        with jax.enable_x64(x64):
            for i, parts in enumerate(in_order(chunk, range(count), hardware.cores())):
                for result, part in zip(results, parts, strict=True):
                    result[i] = part

    call = buffer_callback(fill, [raw_shape(x, count) for x in program.out_avals])
    return lambda *arrays: list(map(typed, call(*map(raw, arrays)), program.out_avals))  # pyright: ignore[reportArgumentType]


def _lower(
    context: Any, *arrays: Any, program: ClosedJaxpr, split: tuple, length: int, mesh: Any
) -> Sequence[Any]:
    count = length if mesh is None else length // mesh.size
    if context.module_context.platforms == ("cpu",) and _suits_threads(program):
        function = _on_threads(program, split, count)
    else:
        function = partial(_in_turn, program, split, count)
    if mesh is not None:
        specs = tuple(SPLIT if x else WHOLE for x in split)
        function = jax.shard_map(
            function, mesh=mesh, in_specs=specs, out_specs=SPLIT, check_vma=False
        )
    return mlir.lower_fun(function)(context, *arrays)


def _batch(
    arrays: Sequence[Array], axes: Sequence[int | None], *, program: ClosedJaxpr, split: tuple,
    length: int, mesh: Any,
) -> tuple:  # fmt: skip
    arrays = [
        x if axis is None else jnp.moveaxis(x, axis, int(is_split))
        for x, axis, is_split in zip(arrays, axes, split, strict=True)
    ]
    batched = jax.vmap(jaxpr_as_fun(program), [None if axis is None else 0 for axis in axes])
    results = _bind(_traced(batched, arrays, split), arrays, split, length, mesh)
    return results, [1] * len(results)


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, program: ClosedJaxpr, split: tuple,
    length: int, mesh: Any,
) -> tuple:  # fmt: skip
    """One loop for the values and what their slopes need, and a linear one for the slopes."""
    varied = _where(not isinstance(x, ad.Zero) for x in tangents)
    structures = []

    def forward(*arrays: Array) -> list[Array]:
        def function(*values: Array) -> Sequence[Array]:
            return jaxpr_as_fun(program)(*_replaced(arrays, varied, values))

        results, linear = jax.linearize(function, *_at(arrays, varied))
        residuals, structure = jax.tree.flatten(linear)
        structures.append(structure)
        return [*results, *residuals]

    whole, size = _traced(forward, primals, split), len(program.out_avals)
    # An argument that the slopes need is passed on, and not stored again for every chunk.
    arguments = {id(x): i for i, x in enumerate(whole.jaxpr.invars)}
    sources = [arguments.get(id(x)) for x in whole.jaxpr.outvars[size:]]
    stored = _restricted(whole, [True] * size + [i is None for i in sources])
    outputs = iter(_bind(stored, primals, split, length, mesh))
    results = [next(outputs) for _ in range(size)]
    residuals = [next(outputs) if i is None else primals[i] for i in sources]

    def slopes(*arrays: Array) -> Sequence[Array]:
        return jax.tree.unflatten(structures[0], arrays[: len(sources)])(*arrays[len(sources) :])

    arrays = [*residuals, *_at(tangents, varied)]
    split = (*(i is None or split[i] for i in sources), *_at(split, varied))
    linear = _traced(slopes, arrays, split)
    # The other slopes must stay symbolic zeros, or a NaN further on would spread through them.
    moving = _depends_on(linear.jaxpr, linear.jaxpr.invars[len(sources) :])
    changes = _bind(_restricted(linear, moving), arrays, split, length, mesh)
    zeros = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results]
    return results, _replaced(zeros, _where(moving), changes)


def _restricted(program: ClosedJaxpr, wanted: Sequence[bool]) -> ClosedJaxpr:
    return ClosedJaxpr(dce_jaxpr(program.jaxpr, wanted, instantiate=True)[0], program.consts)


def _depends_on(jaxpr: Any, sources: Sequence[Var]) -> list[bool]:
    reached = set(map(id, sources))
    for equation in jaxpr.eqns:
        if not reached.isdisjoint(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
    return [id(x) in reached for x in jaxpr.outvars]


def _transpose(
    cotangents: Sequence[Any], *arrays: Any, program: ClosedJaxpr, split: tuple, length: int,
    mesh: Any,
) -> list[Array | None]:  # fmt: skip
    linear = _where(map(ad.is_undefined_primal, arrays))
    known = _where(not ad.is_undefined_primal(x) for x in arrays)
    given = _where(not isinstance(x, ad.Zero) for x in cotangents)
    shapes = list(map(_of_chunk, arrays, split))

    def backward(*values: Array) -> Sequence[Array]:
        def function(*changes: Array) -> list[Array]:
            arguments = _replaced(shapes, known + linear, values[: len(known)] + changes)
            return _at(jaxpr_as_fun(program)(*arguments), given)

        return jax.linear_transpose(function, *_at(shapes, linear))(list(values[len(known) :]))

    inputs = _at(arrays, known) + _at(cotangents, given)
    inputs_split = _at(split, known) + [True] * len(given)
    parts = _bind(_traced(backward, inputs, inputs_split), inputs, inputs_split, length, mesh)
    gradients = [x if split[i] else x.sum(0) for i, x in zip(linear, parts, strict=True)]
    return _replaced([None] * len(arrays), linear, gradients)


def _prune(wanted: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    equation = rest[-1]  # JAX 0.12 passes more before it
    if not any(wanted):
        return [False] * len(equation.invars), None
    program, split = equation.params["program"], equation.params["split"]
    jaxpr, used = dce_jaxpr(program.jaxpr, wanted)
    changes = {"program": ClosedJaxpr(jaxpr, program.consts), "split": (*_at(split, _where(used)),)}
    return used, equation.replace(
        invars=_at(equation.invars, _where(used)),
        outvars=_at(equation.outvars, _where(wanted)),
        params=equation.params | changes,
    )


_primitive.def_impl(
    lambda *arrays, program, split, length, mesh: _in_turn(program, split, length, *arrays)
)
mlir.register_lowering(_primitive, _lower)
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
dce_rules[_primitive] = _prune
