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


class RoadRunner:
    """CVODE, with BDF if `stiff` and Adams if not.

    The model is loaded once, and its state is set directly, with no reset.
    """

    def __init__(self, text: str, stiff: bool = True):
        import roadrunner

        roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
        self._runner = roadrunner.RoadRunner(text)
        self._runner.integrator.stiff, self._runner.integrator.maximum_num_steps = stiff, 200_000

    def run(self, starts: np.ndarray, ts: np.ndarray, rtol: float, atol: float) -> np.ndarray:
        """The states at the evenly spaced times `ts`, the first of which is one step from 0."""
        runner, state = self._runner, self._runner.model
        runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = rtol, atol
        ys = np.empty((len(starts), len(ts), starts.shape[1]))
        for result, start in zip(ys, starts, strict=True):
            state.setFloatingSpeciesAmounts(start)
            try:
                if len(ts) == 1:  # this spares it the table of results
                    runner.oneStep(0.0, ts[0], True)
                    result[0] = state.getFloatingSpeciesAmounts()
                else:
                    result[:] = np.asarray(runner.simulate(0.0, ts[-1], len(ts) + 1))[1:, 1:]
            except RuntimeError:  # CVODE gave up
                return np.full_like(ys, np.nan)
        return ys


def roadrunner(model: Model, end: float, stiff: bool = True) -> Callable:
    """`run(starts, rtol)`: the final states."""
    peer = RoadRunner(sbml(model), stiff)
    return lambda starts, rtol: peer.run(starts, np.array([end]), rtol, 1e-3 * rtol)[:, 0]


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
        each = model.network.reactions[index]
        law = model.network.laws[each.rate]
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
