"""Networks written out in the text format."""

from collections.abc import Collection, Iterator, Sequence

from .event import Event
from .expression import COMPARISONS, Expression, Number, Opaque, Operation, Symbol, Time, names
from .network import Network
from .reaction import Complex, Reaction

_OR, _AND, _COMPARISON, _SUM, _PRODUCT, _NEGATION, _POWER, _ATOM = range(8)
_CONDITIONS = {"||": _OR, "&&": _AND, **dict.fromkeys(COMPARISONS, _COMPARISON)}


def format_model(
    network: Network, values: Sequence[float], y0: Sequence[float], derived: Collection[str]
) -> str:
    """Text that parses back to the same network and the same numbers, to the last bit.

    Args:
        derived: the names whose values still follow their formulas.
    """
    formulas = [*network.formulas, *(network.derived[name] for name in derived)]
    used = {*(name for x in formulas for name in names(x)), *network.compartments.values()}

    def line(name: str, verb: str, value: float) -> str:
        formula = network.derived[name] if name in derived else Number(value)
        return f"{_name(name)} {verb} {format_expression(formula)}"

    initial = [
        line(name, "@constant" if name in network.constant else "@initial", value)
        for name, value in zip(network.species, y0, strict=True)
    ]
    parameters = [
        line(name, "=" if name in used else "@parameter", value)
        for name, value in zip(network.parameters, values, strict=True)
    ]
    observables = [f"{name} := {format_expression(x)}" for name, x in network.observables.items()]
    blocks = [format_reactions(network), parameters, initial]
    if not _reactions_give_the_order(network):
        blocks.reverse()
    rules = [
        f"{_name(name)} @rate {format_expression(x)}" for name, x in network.rate_rules.items()
    ]
    places = [
        f"{_name(name)} {'@amount_in' if name in network.amounts else '@in'} {_name(size)}"
        for name, size in network.compartments.items()
    ]
    blocks += [places, observables, rules, list(map(_event, network.events))]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _event(event: Event) -> str:
    if event.fails:
        return f"@fail {format_expression(event.trigger)}"
    assignments = (f"{_name(name)} = {format_expression(x)}" for name, x in event.assignments)
    formulas = {"delay": event.delay, "priority": event.priority}
    options = [f"{label} = {format_expression(x)}" for label, x in formulas.items() if x]
    options += (flag for flag in ("cancellable", "at_start", "late") if getattr(event, flag))
    brackets = f"  [{', '.join(options)}]" * bool(options)
    return f"@when {format_expression(event.trigger)}: {', '.join(assignments)}{brackets}"


def _reactions_give_the_order(network: Network) -> bool:
    mentions = (name for each in network.reactions for name in each.species + names(each.rate))
    seen = dict.fromkeys((*mentions, *network.parameters, *network.species))
    seen = (name for name in seen if name not in network.observables)
    by_kind = sorted(seen, key=lambda name: name in network.parameter_index)
    return tuple(by_kind) == network.species + network.parameters


def format_reactions(network: Network, values: Sequence[float] | None = None) -> list[str]:
    """One line for each reaction or reversible pair; `values` stand in for rate constants."""

    def rate(reaction: Reaction) -> str:
        if not reaction.mass_action:
            return f"rate = {format_expression(reaction.rate)}"
        if values is not None and getattr(reaction.rate, "name", None) in network.parameter_index:
            return f"{values[network.parameter_index[names(reaction.rate)[0]]]:.6g}"
        return format_expression(reaction.rate)

    equations, rates = [], []
    for group in _reversible_pairs(network.reactions):
        arrow = "<=>" if len(group) == 2 else "->"
        first = group[0]
        label = f"{first.name}: " if first.name else ""
        yields = "".join(f" + ({format_expression(x)}) {_name(name)}" for name, x in first.yields)
        equations.append(f"{label}{_side(first.reactants)} {arrow} {_side(first.products)}{yields}")
        rates.append(", ".join(map(rate, group)))
    width = min(max(map(len, equations), default=0), 48)
    return [f"{left:{width}}  [{right}]" for left, right in zip(equations, rates, strict=True)]


def _reversible_pairs(reactions: Sequence[Reaction]) -> Iterator[Sequence[Reaction]]:
    start = 0
    while start < len(reactions):
        group = reactions[start : start + 2]
        first, last = group[0], group[-1]
        opposite = (first.reactants, first.products) == (last.products, last.reactants)
        if not opposite or first.name != last.name or first.yields or last.yields:
            group = group[:1]
        yield group
        start += len(group)


def _side(side: Complex) -> str:
    return " + ".join(f"{count} " * (count != 1) + _name(name) for name, count in side) or "0"


def _name(name: str) -> str:
    return f'"{name}"' if "(" in name or "@" in name else name


def format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def format_expression(expression: Expression, context: int = _OR) -> str:
    """The expression, in parentheses if it binds less tightly than `context` demands."""
    text, binding = _format(expression)
    return text if binding >= context else f"({text})"


def _format(expression: Expression) -> tuple[str, int]:
    match expression:
        case Number(value):
            return format_number(value), _NEGATION if value < 0 else _ATOM
        case Symbol(name):
            return _name(name), _ATOM
        case Time():
            return "time", _ATOM
        case Operation("+", (first, *others)):
            return format_expression(first, _SUM) + "".join(map(_signed_term, others)), _SUM
        case Operation("*" | "/" as operator, (first, *others)):
            factors = [format_expression(other, _NEGATION) for other in others]
            return f" {operator} ".join([format_expression(first, _PRODUCT), *factors]), _PRODUCT
        case Operation("-", (operand,)):
            return f"-{format_expression(operand, _NEGATION)}", _NEGATION
        case Operation("^", (base, power)):
            return f"{format_expression(base, _ATOM)}^{format_expression(power, _NEGATION)}", _POWER
        case Operation(Opaque(), operands):
            return f"<module>({', '.join(map(format_expression, operands))})", _ATOM
        case Operation(str() as operator, operands) if operator in _CONDITIONS:
            parts = (format_expression(x, _CONDITIONS[operator] + 1) for x in operands)
            return f" {operator} ".join(parts), _CONDITIONS[operator]
        case Operation(function, operands):
            return f"{function}({', '.join(map(format_expression, operands))})", _ATOM


def _signed_term(term: Expression) -> str:
    if isinstance(term, Operation) and term.operator == "-":
        return f" - {format_expression(term.operands[0], _PRODUCT)}"
    return f" + {format_expression(term, _PRODUCT)}"
