"""The sizes at which parameters matter to an experiment, whatever their values in the model.

A rate constant matters if its reaction turns over in the time observed, a Michaelis constant
if it is near the concentration that it is added to, and so on. In logarithms each such balance
is a linear equation, and least squares settles them together.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from ..network import Expression, Network, Number, Operation, Symbol, Time
from ..network.expression import COMPARISONS, names

# A log size, as coefficients of the unknown log sizes and then a constant; None for zero.
Form = np.ndarray | None
_LIKE_THEIR_OPERANDS = ("+", "-", "abs", "min", "max", "floor", "ceil")


def natural_sizes(
    network: Network,
    values: Mapping[str, float],
    unknown: Sequence[str],
    measured: Mapping[Expression, float],
    duration: float,
) -> np.ndarray:
    """A size for each of the `unknown`; its own value, or 1, if nothing suggests another.

    Args:
        values: of all parameters, and the initial values.
        measured: the size of each formula that was measured.
    """
    balances = _Balances(network, values, unknown, measured, duration)
    involved = {*unknown, *network.followers(unknown)}
    for reaction in network.reactions:
        law = network.laws[reaction.rate]
        if involved.isdisjoint(names(law)):
            continue
        flux = balances.form(law)
        if flux is not None and reaction.mass_action:
            flux = flux + sum(n * balances.amount(name) for name, n in reaction.reactants)
        sides = (reaction.reactants, reaction.products)
        moved = ([x for x, _ in side if x not in network.constant] for side in sides)
        if changing := next(filter(None, moved), None):
            scarcest = min(changing, key=balances.amounts.__getitem__)
            turnover = balances.amount(scarcest) - balances.form(Time())
            if scarcest in network.compartments and scarcest not in network.amounts:
                size = balances.form(Symbol(network.compartments[scarcest]))
                turnover = turnover if size is None else turnover + size
            balances.equate(flux, turnover)
    for name, rule in network.rate_rules.items():
        balances.equate(balances.form(rule), balances.amount(name) - balances.form(Time()))
    for formula, size in measured.items():
        balances.equate(balances.form(formula), balances.constant(size))
    for name in sorted(involved.intersection(network.species)):
        own = balances.unit(name) if name in unknown else balances.form(network.derived[name])
        balances.equate(own, balances.amount(name))
    return balances.solve()


class _Balances:
    def __init__(
        self,
        network: Network,
        values: Mapping[str, float],
        unknown: Sequence[str],
        measured: Mapping[Expression, float],
        duration: float,
    ):
        self.network, self.values, self.duration = network, values, duration
        self.index = {name: place for place, name in enumerate(unknown)}
        self.equations: list[np.ndarray] = []
        self._derived: dict[str, Form] = {}
        guessed = {*unknown, *network.followers(unknown)}
        seen = {x: measured.get(Symbol(x), 0.0) for x in network.species}
        sizes = {x: max(size, abs(values[x]) * (x not in guessed)) for x, size in seen.items()}
        changing = [size for name, size in sizes.items() if name not in network.constant]
        common = max(changing, default=0.0) or max(measured.values())
        self.amounts = {name: size or common for name, size in sizes.items()}

    def constant(self, size: float) -> Form:
        return np.append(np.zeros(len(self.index)), np.log(abs(size))) if size else None

    def amount(self, species: str) -> np.ndarray:
        return np.append(np.zeros(len(self.index)), np.log(self.amounts[species]))

    def unit(self, name: str) -> np.ndarray:
        return np.eye(1, len(self.index) + 1, self.index[name])[0]

    def equate(self, left: Form, right: Form) -> None:
        if left is not None and right is not None and (left - right)[:-1].any():
            self.equations.append(left - right)

    def solve(self) -> np.ndarray:
        guess = np.log([abs(self.values[name]) or 1.0 for name in self.index])
        if self.equations:
            rows = np.array(self.equations)
            guess -= np.linalg.lstsq(rows[:, :-1], rows @ np.append(guess, 1))[0]
        return np.exp(np.clip(guess, -200, 200))

    def form(self, expression: Expression) -> Form:
        match expression:
            case Number(value):
                return self.constant(value)
            case Time():
                return self.constant(self.duration)
            case Symbol(name):
                return self._symbol(name)
            case Operation("^", (base, exponent)):
                self.equate(self.form(exponent), self.constant(1))
                return self._power(base, self._exponent(exponent))
            case Operation("sqrt", (base,)):
                return self._power(base, 0.5)
            case Operation("if", (condition, *branches)):
                self.form(condition)
                return self._alike([self.form(each) for each in branches])
            case Operation(str() as operator, operands):
                return self._operation(operator, [self.form(each) for each in operands])
        return self.constant(1)

    def _symbol(self, name: str) -> Form:
        if name in self.amounts:
            return self.amount(name)
        if name in self.index:
            return self.unit(name)
        if name not in self.values:
            return self.form(self.network.formula(name))
        if name not in self.network.derived:
            return self.constant(self.values[name])
        if name not in self._derived:
            self._derived[name] = self.form(self.network.derived[name])
        return self._derived[name]

    def _operation(self, operator: str, forms: list[Form]) -> Form:
        present = [form for form in forms if form is not None]
        if operator in ("*", "/"):
            if len(present) < len(forms):
                return None
            return np.sum(present, axis=0) if operator == "*" else present[0] - present[1]
        if operator in _LIKE_THEIR_OPERANDS:
            return self._alike(forms)
        if operator in COMPARISONS:
            self._alike(forms)
        elif operator not in ("log", "ln", "log2", "log10"):
            self.equate(forms[0], self.constant(1))
        return self.constant(1)

    def _alike(self, forms: list[Form]) -> Form:
        """Terms that all matter are of one size, which the largest known one sets."""
        present = [form for form in forms if form is not None]
        known = sorted((x for x in present if not x[:-1].any()), key=lambda x: x[-1])
        terms = known[-1:] + [x for x in present if x[:-1].any()]
        for left, right in pairwise(terms):
            self.equate(left, right)
        return terms[0] if terms else None

    def _power(self, base: Expression, exponent: float) -> Form:
        form = self.form(base)
        return None if form is None else exponent * form

    def _exponent(self, exponent: Expression) -> float:
        match exponent:
            case Number(value):
                return value
            case Symbol(name) if name in self.values and name not in self.index:
                return self.values[name]
            case Operation("-", (operand,)):
                return -self._exponent(operand)
        return 1.0
