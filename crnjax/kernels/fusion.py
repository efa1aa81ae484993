"""Compiling a function, loops and all, into one CPU kernel.

XLA otherwise launches a kernel for each operation in each iteration, which costs far more than
the arithmetic on a row of a table. It can compile a call whole if that is marked as small.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.scheduling_groups import xla_metadata_call
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import mlir
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array

from .hardware import on_cpu

_MARK = "mhlo.frontend_attributes"
# XLA hands these to libraries or other emitters, which it cannot call from within a kernel.
_ELSEWHERE = {
    *"custom_call sort top_k dot ragged_dot convolution fft cholesky".split(),  # noqa: SIM905
    *"triangular_solve reduce_window select_and_scatter rng rng_bit_generator all_reduce".split(),  # noqa: SIM905
}
MAX_REDUCED = 2048  # and reductions of more numbers than this


def register_fused(primitive: Primitive, function: Callable[..., Sequence[Array]]) -> None:
    """Lower `primitive` to `function`: on a CPU as one kernel, if all that it does allows."""

    def as_one_kernel(context: Any, *arguments: Any, **parameters: Any) -> Sequence:
        if not on_cpu():
            return mlir.lower_fun(function)(context, *arguments, **parameters)
        closed = jax.make_jaxpr(lambda *x: function(*x, **parameters))(*context.avals_in)
        # A host callback whose result is unused would still keep the program out of the cache.
        jaxpr, _ = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)
        pruned = jaxpr_as_fun(ClosedJaxpr(jaxpr, closed.consts))
        results = mlir.lower_fun(partial(_as_kernel, pruned, closed.out_avals))(context, *arguments)
        outer, functions = results[0].owner, context.module_context.symbol_table
        if not _fits(outer, functions, set()):
            for call in (outer, *functions[outer.attributes["callee"].value].entry_block):
                if _MARK in call.attributes:
                    del call.attributes[_MARK]
        return results

    mlir.register_lowering(primitive, mlir.lower_fun(function))
    mlir.register_lowering(primitive, as_one_kernel, platform="cpu")


def _as_kernel(function: Callable, outputs: Sequence, *arguments: Array) -> Sequence[Array]:
    """JAX 0.10 aborts on a kernel that ignores an argument, or has work to share among threads.

    So an outer call passes all arguments on, a barrier keeps XLA from moving constants inside,
    and the work is in a branch that is always taken, where XLA does not look for any to share.
    """

    def nothing(*_: Array) -> Sequence[Array]:
        return [jnp.zeros(x.shape, x.dtype) for x in outputs]

    def branch(taken: Array, *arguments: Array) -> Sequence[Array]:
        return jax.lax.cond(taken, function, nothing, *arguments)

    return _small(_small(branch))(*jax.lax.optimization_barrier((jnp.bool(True), *arguments)))


def _small(function: Callable) -> Callable:
    return xla_metadata_call(function, xla_cpu_small_call="true", inlineable="false")


def _fits(operation: Any, functions: Any, seen: set[str]) -> bool:
    name = operation.operation.name.partition(".")[2]
    if name == "call":
        callee = operation.attributes["callee"].value
        if callee in seen:
            return True
        seen.add(callee)
        return _fits(functions[callee], functions, seen)
    if name == "reduce":
        operand, result = operation.operands[0].type, operation.results[0].type
        size = math.prod(operand.shape)
        trivial = size == math.prod(result.shape) or str(operand.element_type) == "i1"
        return trivial or size <= MAX_REDUCED
    if name == "dot_general":  # a small matrix times a vector stays inline
        shapes = sorted((x.type.shape for x in operation.operands), key=len)
        return len(shapes[0]) == 1 and math.prod(shapes[1]) <= 256**2
    if name == "scatter":  # at a single place, it becomes the update of a slice
        return math.prod(operation.operands[1].type.shape) == 1
    return name not in _ELSEWHERE and all(
        _fits(inner, functions, seen)
        for region in operation.regions
        for block in region.blocks
        for inner in block.operations
    )
