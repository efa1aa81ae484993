"""The simulators that crnjax is measured against, each in its fastest form."""

import importlib.util
from collections.abc import Callable

import diffrax
import jax
import numpy as np

from crnjax import Model
from crnjax.network import Expression, Number, Operation, Symbol, Time

HAS_ROADRUNNER = importlib.util.find_spec("roadrunner") is not None


def stock_diffrax(field: Callable, solver: diffrax.AbstractSolver, end: float) -> Callable:
    """`run(starts, rtol)`: the final states under a hand-written `field(y)`."""

    @jax.jit
    def run(starts: np.ndarray, rtol: float) -> jax.Array:
        def final(y0: jax.Array) -> jax.Array:
            return diffrax.diffeqsolve(
                diffrax.ODETerm(lambda t, y, args: field(y)), solver, 0.0, end, None, y0,
                stepsize_controller=diffrax.PIDController(rtol, 1e-3 * rtol),
                max_steps=20_000, throw=False,
            ).ys[-1]  # fmt: skip

        chunk = 256 if jax.default_backend() == "cpu" else len(starts)
        return jax.lax.map(final, starts, batch_size=chunk)

    return run


def roadrunner(model: Model, end: float, stiff: bool = True) -> Callable:
    """`run(starts, rtol)`: the final states by CVODE, with BDF if `stiff` and Adams if not.

    The model is loaded once, and its state is set directly, with no reset and no output table.
    """
    from roadrunner import Logger, RoadRunner

    Logger.setLevel(Logger.LOG_FATAL)
    runner = RoadRunner(sbml(model))
    integrator, state = runner.integrator, runner.model
    integrator.stiff, integrator.maximum_num_steps = stiff, 20_000

    def run(starts: np.ndarray, rtol: float) -> np.ndarray:
        integrator.relative_tolerance, integrator.absolute_tolerance = rtol, 1e-3 * rtol
        finals = np.empty_like(starts)
        for final, start in zip(finals, starts, strict=True):
            state.setFloatingSpeciesAmounts(start)
            try:
                runner.oneStep(0.0, end, True)
            except RuntimeError:  # CVODE gave up
                return np.full_like(starts, np.nan)
            final[:] = state.getFloatingSpeciesAmounts()
        return finals

    return run


def sbml(model: Model) -> str:
    """Just enough SBML to hand a model without constant species to RoadRunner."""
    ids = {name: f"s{i}" for i, name in enumerate(model.species + model.parameters)}

    def math(expression: Expression) -> str:
        match expression:
            case Number(value):
                return f"<cn>{np.format_float_positional(value)}</cn>"
            case Symbol(name):
                return f"<ci>{ids[name]}</ci>"
            case Time():
                return '<csymbol definitionURL="http://www.sbml.org/sbml/symbols/time">t</csymbol>'
            case Operation("logistic", operands):
                decay = Operation("exp", (Operation("-", operands),))
                return math(Operation("/", (Number(1), Operation("+", (Number(1), decay)))))
            case Operation(operator, operands):
                tags = {"+": "plus", "-": "minus", "*": "times", "/": "divide", "^": "power"}
                inner = "".join(map(math, operands))
                return f"<apply><{tags.get(operator, operator)}/>{inner}</apply>"

    def side(tag: str, counts: tuple) -> str:
        items = (f'<speciesReference species="{ids[s]}" stoichiometry="{n}"/>' for s, n in counts)
        return f"<{tag}>{''.join(items)}</{tag}>" if counts else ""

    def reaction(index: int) -> str:
        each, law = model.network.reactions[index], model.network.reactions[index].rate
        if each.mass_action and each.reactants:
            law = Operation("*", (law, *(Symbol(s) for s, n in each.reactants for _ in range(n))))
        return (
            f'<reaction id="r{index}">{side("listOfReactants", each.reactants)}'
            f"{side('listOfProducts', each.products)}<kineticLaw>"
            f'<math xmlns="http://www.w3.org/1998/Math/MathML">{math(law)}</math>'
            "</kineticLaw></reaction>"
        )

    species = (
        f'<species id="{ids[name]}" compartment="cell" initialAmount="{float(model[name])}" '
        'hasOnlySubstanceUnits="true"/>'
        for name in model.species
    )
    parameters = (f'<parameter id="{ids[p]}" value="{float(model[p])}"/>' for p in model.parameters)
    reactions = map(reaction, range(len(model.network.reactions)))
    return (
        '<sbml xmlns="http://www.sbml.org/sbml/level2/version4" level="2" version="4"><model>'
        '<listOfCompartments><compartment id="cell" size="1"/></listOfCompartments>'
        f"<listOfSpecies>{''.join(species)}</listOfSpecies>"
        f"<listOfParameters>{''.join(parameters)}</listOfParameters>"
        f"<listOfReactions>{''.join(reactions)}</listOfReactions></model></sbml>"
    )
