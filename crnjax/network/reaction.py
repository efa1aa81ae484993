"""Reactions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral

from ..errors import InputError
from .expression import Expression, Symbol, power, product

MAX_STOICHIOMETRY = 1_000_000

Complex = tuple[tuple[str, int], ...]


@dataclass(frozen=True, init=False)
class Reaction:
    """One direction of a reaction.

    Args:
        reactants, products: the number of molecules of each species.
        rate: an expression, or the name of a parameter.
        mass_action: if true, `rate` is a rate constant, and the flux is that constant times
            each reactant to the power of its count, with no factorial. If false, `rate` is the
            whole flux. A rate constant may name an observable, but not a species.
        name: by which a solution gives the flux. If the way back shares it, the net flux.
        yields: further changes of species for each unit of flux, which need not be whole or fixed.
    """

    reactants: Complex
    products: Complex
    rate: Expression
    mass_action: bool
    name: str | None
    yields: tuple[tuple[str, Expression], ...]

    def __init__(
        self,
        reactants: Mapping[str, int],
        products: Mapping[str, int],
        rate: Expression | str,
        mass_action: bool = True,
        *,
        name: str | None = None,
        yields: Mapping[str, Expression] | None = None,
    ):
        object.__setattr__(self, "reactants", _complex(reactants))
        object.__setattr__(self, "products", _complex(products))
        object.__setattr__(self, "rate", Symbol(rate) if isinstance(rate, str) else rate)
        object.__setattr__(self, "mass_action", mass_action)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "yields", tuple(yields.items()) if yields else ())

    @property
    def species(self) -> list[str]:
        """The names on both sides, from left to right."""
        return [name for name, _ in self.reactants + self.products + self.yields]

    @property
    def flux(self) -> Expression:
        orders = self.reactants if self.mass_action else ()
        return product(self.rate, *(power(Symbol(name), count) for name, count in orders))

    def rewritten(self, rewrite: Callable[[Expression], Expression]) -> "Reaction":
        """The same, with a function applied to each formula."""
        sides = dict(self.reactants), dict(self.products)
        yields = {name: rewrite(formula) for name, formula in self.yields}
        return Reaction(*sides, rewrite(self.rate), self.mass_action, name=self.name, yields=yields)


def _complex(counts: Mapping[str, int]) -> Complex:
    for name, count in counts.items():
        if not (isinstance(count, Integral) and 0 <= count <= MAX_STOICHIOMETRY):
            raise InputError(
                f"the stoichiometry of {name} must be a whole number from 0 to "
                f"{MAX_STOICHIOMETRY:,}, got {count}"
            )
    return tuple((name, int(count)) for name, count in counts.items() if count)
