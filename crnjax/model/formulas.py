"""Many formulas at once. Those of one shape are evaluated together, as one array expression.

So compile time grows with the number of shapes, and not with the number of reactions.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from scipy import sparse

from ..kernels.sparse import SparseMatrix
from ..network import Expression, Network, Number, Operation, Symbol
from ..network.expression import Opaque, count_leaves, nodes
from ..network.reaction import Complex
from .rate_laws import Scope, evaluate, weights_of

Values = Float[Array, "parameters *lanes"]
State = Float[Array, "species *lanes"]
_SMALL = 6


class _Slot(NamedTuple):
    """A number, or a sum of species or of parameters with positive weights, by their indices."""

    kind: str
    content: dict[int, float]


class Formulas:
    """Expressions in a network's species, parameters and time, each times a monomial.

    Attributes:
        order: the index of the formula in each row of a result.
    """

    def __init__(
        self,
        network: Network,
        expressions: Sequence[Expression],
        monomials: Sequence[Complex] | None = None,
    ):
        self.network = network
        shapes: dict[Expression, int] = {}
        known: dict[int, tuple[int, list[_Slot]]] = {}
        members: dict[tuple, list[tuple[int, list[_Slot]]]] = {}
        for index, expression in enumerate(expressions):
            if id(expression) not in known:
                slots: list[_Slot] = []
                shape = shapes.setdefault(_abstract(expression, network, slots), len(shapes))
                known[id(expression)] = shape, slots
            shape, slots = known[id(expression)]
            monomial = sorted(monomials[index], key=lambda x: x[1]) if monomials else ()
            factors = [_Slot("species", {network.species_index[s]: 1.0}) for s, _ in monomial]
            key = shape, tuple(power for _, power in monomial)
            members.setdefault(key, []).append((index, slots + factors))
        templates = list(shapes)
        self.order = np.array([index for each in members.values() for index, _ in each], int)
        self._groups = [
            _Group(network, templates[shape], powers, [slots for _, slots in each])
            for (shape, powers), each in members.items()
        ]

    def __call__(self, values: Values, t: ArrayLike, y: State) -> Float[Array, "formulas *lanes"]:
        return _joined([x.evaluate(x.operands(values, y), t, y) for x in self._groups], y)

    def in_order(self, values: Values, t: ArrayLike, y: State) -> Float[Array, "formulas *lanes"]:
        return self(values, t, y)[np.argsort(self.order)]

    def partials(self, values: Values, t: ArrayLike, y: State) -> Float[Array, "partials *lanes"]:
        """The derivative of each formula in each sum of species that it has."""
        return _joined([each for x in self._groups for each in x.partials(values, t, y)], y)

    @cached_property
    def partial_layout(self) -> tuple[np.ndarray, sparse.csr_array]:
        """For each row of `partials`: its formula's row, and the weights of its species."""
        rows, sums = [np.zeros(0, int)], [sparse.csr_array((0, len(self.network.species)))]
        start = 0
        for group in self._groups:
            rows += [start + np.arange(group.size)] * len(group.species)
            sums += [each.matrix for each in group.species.values()]
            start += group.size
        return np.concatenate(rows), sparse.csr_array(sparse.vstack(sums))


class _Group:
    def __init__(
        self, network: Network, template: Expression, powers: tuple, members: list[list[_Slot]]
    ):
        self.size, count = len(members), len(members[0])
        self.species, self.parameters, self.numbers = {}, {}, {}
        for place, slots in enumerate(zip(*members, strict=True)):
            name = f"{slots[0].kind}{place}"
            if slots[0].kind == "species":
                self.species[name] = _matrix(slots, len(network.species))
            elif slots[0].kind == "parameter":
                self.parameters[name] = _matrix(slots, len(network.parameters))
            else:
                self.numbers[name] = np.array([slot.content[0] for slot in slots])
        factors = [
            Operation("^", (Symbol(f"species{place}"), Number(power)))
            for place, power in enumerate(powers, start=count - len(powers))
        ]
        self.template = Operation("*", (template, *factors)) if factors else template
        operators = (getattr(node, "operator", None) for node in nodes(template))
        self.weights = {x: weights_of(network, x) for x in operators if isinstance(x, Opaque)}

    def operands(self, values: Values, y: State) -> dict[Any, Array]:
        def aligned(x: Array | np.ndarray) -> Array:
            return jnp.asarray(x, y.dtype).reshape(*x.shape, *[1] * (y.ndim - x.ndim))

        return (
            {name: matrix @ y for name, matrix in self.species.items()}
            | {name: aligned(matrix @ values) for name, matrix in self.parameters.items()}
            | {name: aligned(numbers) for name, numbers in self.numbers.items()}
            | {code: aligned(values[places])[:, None] for code, places in self.weights.items()}
        )

    def evaluate(self, operands: dict[str, Array], t: ArrayLike, y: State) -> Array:
        time = jnp.broadcast_to(jnp.asarray(t, y.dtype), (1, *y.shape[1:]))
        scope = Scope(operands.__getitem__, self.species.__contains__, time)
        return jnp.broadcast_to(evaluate(self.template, scope), (self.size, *y.shape[1:]))

    def partials(self, values: Values, t: ArrayLike, y: State) -> list[Array]:
        operands = self.operands(values, y)
        sums = {name: operands[name] for name in self.species}
        value, pull_back = jax.vjp(lambda sums: self.evaluate(operands | sums, t, y), sums)
        (slopes,) = pull_back(jnp.ones_like(value))
        return [slopes[name] for name in self.species]


def _joined(parts: list[Array], y: State) -> Array:
    return jnp.concatenate(parts) if parts else y[:0]


def _matrix(slots: Sequence[_Slot], columns: int) -> SparseMatrix:
    starts = np.cumsum([0, *(len(slot.content) for slot in slots)])
    indices = [index for slot in slots for index in slot.content]
    weights = [weight for slot in slots for weight in slot.content.values()]
    return SparseMatrix(sparse.csr_array((weights, indices, starts), (len(slots), columns)))


def _abstract(expression: Expression, network: Network, slots: list[_Slot]) -> Expression:
    """The expression's shape. What it leaves out is appended to `slots`."""

    def shape(x: Expression) -> Expression:
        if slot := _slot(x, network):
            slots.append(slot)
            return Symbol(f"{slot.kind}{len(slots) - 1}")
        match x:
            case Operation("^", (base, Number() as exponent)):  # whole powers must stay static
                return Operation("^", (shared(base), exponent))
            case Operation(operator, operands):
                return Operation(operator, tuple(map(shared, operands)))
            case _:
                return x

    # Small formulas keep their repeats apart, so that more of them have one shape.
    shared = cache(shape) if count_leaves(expression) > _SMALL else shape
    return shared(expression)


def _slot(expression: Expression, network: Network) -> _Slot | None:
    match expression:
        case Number(value):
            return _Slot("number", {0: value})
        case Symbol(name) if name in network.species_index:
            return _Slot("species", {network.species_index[name]: 1.0})
        case Symbol(name):
            return _Slot("parameter", {network.parameter_index[name]: 1.0})
        case Operation("*", (Number(weight), Symbol() as symbol)) if weight > 0:
            kind, content = _slot(symbol, network)  # pyright: ignore[reportGeneralTypeIssues]
            return _Slot(kind, dict.fromkeys(content, weight))
        case Operation("+", terms):
            total, kinds = Counter(), set()
            for term in terms:
                if (slot := _slot(term, network)) is None:
                    return None
                total.update(slot.content)
                kinds.add(slot.kind)
            return _Slot(kinds.pop(), dict(total)) if len(kinds) == 1 else None
    return None
