"""Rate expressions evaluated in JAX, with finite values and derivatives at zero."""

import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..network import Expression, Network, Number, Operation, Symbol, Time
from ..network.expression import Opaque, names


def _factorial(x: Array) -> Array:
    """Exact at whole numbers, which a condition may compare it with."""
    value = jax.scipy.special.gamma(x + 1)
    return value + jax.lax.stop_gradient(jnp.where(x % 1 == 0, jnp.round(value) - value, 0))


# The other functions have the same names in `jax.numpy`.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": lambda *terms: reduce(operator.add, terms),
    "*": lambda *factors: reduce(operator.mul, factors),
    "-": operator.neg,
    "/": operator.truediv,
    "factorial": _factorial,
    "ln": jnp.log,
    "logistic": jax.nn.sigmoid,
    "max": lambda *values: reduce(jnp.maximum, values),
    "min": lambda *values: reduce(jnp.minimum, values),
}
_CONDITIONS: dict[str, Callable[..., Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&&": lambda *values: reduce(jnp.logical_and, values),
    "||": lambda *values: reduce(jnp.logical_or, values),
}


class Scope(NamedTuple):
    """What the leaves of an expression stand for."""

    lookup: Callable[[Any], Array]  # of a name; or of code, its weights
    is_species: Callable[[str], bool]
    time: Array


def scope_of(network: Network, values: Any, t: Array, y: Any) -> Scope:
    species, parameters = network.species_index, network.parameter_index

    def lookup(name: str | Opaque) -> Array:
        if isinstance(name, Opaque):
            return values[weights_of(network, name)]
        return y[species[name]] if name in species else values[parameters[name]]

    return Scope(lookup, species.__contains__, t)


def weights_of(network: Network, code: Opaque) -> slice:
    first = network.parameter_index.get(code.first, 0)
    return slice(first, first + code.weights)


def evaluate(expression: Expression, scope: Scope) -> Array:
    return evaluator(scope)(expression)


def evaluator(scope: Scope) -> Callable[[Expression], Array]:
    """Gives the values of expressions, and works out a part that they share only once."""

    @cache
    def value(expression: Expression, clipped: bool = False) -> Array:
        """If `clipped`, negative species count as zero."""
        match expression:
            case Number(number):
                return jnp.asarray(number, scope.time.dtype)
            case Time():
                return scope.time
            case Symbol(name):
                x = scope.lookup(name)
                return jnp.where(x < 0, 0, x) if clipped and scope.is_species(name) else x
            case Operation("^", (base, Number(whole))) if whole % 1 == 0 and abs(whole) < 2**31:
                return value(base, clipped) ** int(whole)
            case Operation("^", (base, exponent)):
                return real_power(base, value(exponent, clipped), clipped)
            case Operation("sqrt", (base,)):
                return real_power(base, value(Number(0.5), False), clipped)
            case Operation("if", (condition, then, otherwise)):
                holds = value(condition, clipped) != 0
                branches: Any = (evaluator(only_where(x, scope)) for x in (holds, ~holds))
                return jnp.where(
                    holds, next(branches)(then, clipped), next(branches)(otherwise, clipped)
                )
            case Operation(Opaque() as code, operands):
                inputs = jnp.broadcast_arrays(*(value(each, clipped) for each in operands))
                function = jnp.vectorize(code.function, signature="(weights),(inputs)->(outputs)")
                weights = jnp.moveaxis(scope.lookup(code), 0, -1)
                return function(weights, jnp.stack(inputs, -1))[..., code.output]
            case Operation(name, operands):
                return apply(name, *(value(each, clipped) for each in operands))

    def real_power(base: Expression, exponent: Array, clipped: bool) -> Array:
        x = value(base, clipped)
        if not clipped and any(map(scope.is_species, names(base))):
            # Rounding can take a species just below zero. Clipping the species and not the base
            # leaves a base that is truly negative, as in sqrt(1 - 2), to fail.
            x = jnp.where((x < 0) & (exponent != jnp.round(exponent)), value(base, True), x)
        return power(x, exponent)

    return value


def apply(name: Any, *values: Array) -> Array:
    """An operator or a function that needs no care at zero."""
    if name in _CONDITIONS:
        return _CONDITIONS[name](*values).astype(values[0].dtype)
    return (_OPERATIONS.get(name) or getattr(jnp, name))(*values)


def only_where(taken: Array, scope: Scope) -> Scope:
    """Keeps a NaN in the branch that is not taken out of reverse derivatives."""

    def guard(value: Array) -> Array:
        return jnp.where(taken, value, jax.lax.stop_gradient(value))

    return Scope(lambda name: guard(scope.lookup(name)), scope.is_species, guard(scope.time))


def evaluate_constant(
    expression: Expression, lookup: Callable[[str], Any], dtype: Any, time: Any = 0
) -> Array:
    """The value of a formula in parameters and time, which stays known under `jit` if they are."""
    with jax.ensure_compile_time_eval():
        clock = jnp.asarray(time, dtype)
        scope = Scope(lambda name: jnp.asarray(lookup(name), dtype), lambda _: False, clock)
        return evaluate(expression, scope)


@jax.custom_jvp
def power(base: Array, exponent: Array) -> Array:
    """`base ** exponent`; at a zero base, a derivative that would be infinite is zero."""
    return base**exponent


@power.defjvp
def _power_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (base, exponent), (d_base, d_exponent) = primals, tangents
    value = power(base, exponent)
    vertical = (base == 0) & (exponent < 1)
    slope = jnp.where(vertical, 0, exponent * power(jnp.where(vertical, 1, base), exponent - 1))
    return value, slope * d_base + value * jnp.log(jnp.where(base > 0, base, 1)) * d_exponent
