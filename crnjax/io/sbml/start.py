"""The values at time 0, which initial assignments and rules define in terms of each other."""

import math
from collections.abc import Mapping

from ...model.rate_laws import evaluate_constant
from ...network import Expression, Number, Operation, Time
from ...network.expression import ZERO, expand, in_order, names


def initial_values(
    starts: Mapping[str, Expression], rules: Mapping[str, Expression]
) -> tuple[dict[str, float], dict[str, Expression]]:
    """The values of `starts`; and in order, the formulas of those that follow from others."""
    values, derived, written = {}, {}, {}
    for name, formula in in_order({**starts, **rules}).items():
        formula = expand(_at_zero(formula), written)
        if name in rules:
            written[name] = formula
        elif isinstance(formula, Number):
            values[name] = formula.value
        else:
            values[name] = float(evaluate_constant(formula, values.__getitem__, float))
            derived |= {name: formula} if names(formula) else {}
        if not math.isfinite(values.get(name, 0)):
            written[name] = Number(values[name])
    return {name: values[name] for name in starts}, derived


def _at_zero(x: Expression) -> Expression:
    if isinstance(x, Operation):
        return Operation(x.operator, tuple(map(_at_zero, x.operands)))
    return ZERO if x == Time() else x
