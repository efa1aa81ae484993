"""Base classes for models, and for all that compiles to one."""

import abc
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
from jaxtyping import Array, ArrayLike, Float

from .arrays import is_traced

if TYPE_CHECKING:
    from .model import Model

_MAX_SHOWN_LINES = 100


class AbstractVectorField(eqx.Module):
    """A module that gives dy/dt when it is called, as `diffrax.ODETerm` expects."""

    @abc.abstractmethod
    def __call__(
        self, t: ArrayLike, y: Float[Array, " species"], args: Any = None
    ) -> Float[Array, " species"]: ...

    def __hash__(self) -> int:
        return id(self)  # `jax.jit` of the module or a method needs a hash, and arrays have none

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """What IPython and notebooks show: the reactions, as `print` gives them."""
        lines = str(self).splitlines()
        if (hidden := len(lines) - _MAX_SHOWN_LINES) > 1:
            lines[_MAX_SHOWN_LINES:] = [f"# ... and {hidden:,} more lines, which print() shows"]
        printer.text("\n".join(lines))


class AbstractCompiler(AbstractVectorField):
    """Numbers that make a reaction model. `simulate` and `save` take it in the model's place."""

    @property
    @abc.abstractmethod
    def model(self) -> "Model": ...

    def __call__(
        self, t: ArrayLike, y: Float[Array, " species"], args: Any = None
    ) -> Float[Array, " species"]:
        return self.model(t, y, args)

    def __str__(self) -> str:
        """Its model, in the text format."""
        # A batch has no one model, and is known by having no scalar left among its numbers.
        if is_traced(self) or all(leaf.ndim for leaf in jax.tree.leaves(self)):
            return repr(self)
        return str(self.model)
