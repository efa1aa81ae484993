"""Finding mass action in kinetic laws, without changing what they mean under noise."""

from collections import Counter
from collections.abc import Callable, Mapping

from ...network import Expression, Number, Operation, Reaction, Symbol
from ...network.expression import (
    factors,
    names,
    negative,
    operands_of,
    product,
    quotient,
)

Side = Mapping[str, int]
IsConstant = Callable[[Expression], bool]


def reactions_of(
    sides: tuple[Side, Side], law: Expression, name: str | None, reversible: bool, fixed: IsConstant
) -> list[Reaction]:
    """The reaction with that law; or both directions, if it is a difference of mass actions."""
    directions = [(sides, law)]
    if reversible and (terms := _difference(law)):
        both = [(sides, terms[0]), ((sides[1], sides[0]), terms[1])]
        constants = (_constant(*factors(term), each[0]) for each, term in both)
        directions = both if all(x is not None and fixed(x) for x in constants) else directions

    def reaction(sides: tuple[Side, Side], law: Expression) -> Reaction:
        constant = _constant(*factors(law), sides[0])
        # k A^2 is a propensity as it is written, where mass action would make it k A (A - 1).
        if constant and names(constant) and fixed(constant) and set(sides[0].values()) <= {1}:
            return Reaction(*sides, constant, name=name)
        return Reaction(*sides, law, mass_action=False, name=name)

    return [reaction(*each) for each in directions]


def noted_constant(reactants: Side, law: Expression) -> Expression | None:
    """Of a law that crnjax wrote as mass action, unless it has been edited since."""
    return _constant(list(operands_of("*", law)), [], reactants)


def _constant(above: list[Expression], below: list[Expression], side: Side) -> Expression | None:
    """What is left of a product without the reactants, if it has each as often as `side`."""
    found, rest = Counter(), []
    for factor in above:
        match factor:
            case Symbol(name) if name in side:
                found[name] += 1
            case Operation("^", (Symbol(name), Number(count))) if name in side and count % 1 == 0:
                found[name] += int(count)
            case _:
                rest.append(factor)
    return quotient(product(*rest), product(*below)) if found == Counter(side) else None


def _difference(law: Expression) -> tuple[Expression, Expression] | None:
    """The two terms of `c * (a - b)`, each times `c`."""
    above, below = factors(law)
    for index, factor in enumerate(above):
        terms = operands_of("+", factor)
        if len(terms) == 2 and (back := _negated(terms[1])):
            forward, back = (
                quotient(product(*above[:index], x, *above[index + 1 :]), product(*below))
                for x in (terms[0], back)
            )
            return forward, back
    return None


def _negated(term: Expression) -> Expression | None:
    """The term without the minus sign that it starts with."""
    first, *others = operands_of("*", term)
    match first:
        case Operation("-", (positive,)):
            return product(positive, *others)
        case Number(value) if value < 0:
            return product(negative(first), *others)
    return None
