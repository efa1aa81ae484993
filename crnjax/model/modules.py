"""Base classes for models, and for all that compiles to one."""

import abc
from typing import TYPE_CHECKING, Any

import equinox as eqx
from jaxtyping import Array, ArrayLike, Float

if TYPE_CHECKING:
    from .model import Model


class AbstractVectorField(eqx.Module):
    """A module that gives dy/dt when it is called, as `diffrax.ODETerm` expects."""

    @abc.abstractmethod
    def __call__(
        self, t: ArrayLike, y: Float[Array, " species"], args: Any = None
    ) -> Float[Array, " species"]: ...

    def __hash__(self) -> int:
        return id(self)  # `jax.jit` of the module or a method needs a hash, and arrays have none


class AbstractCompiler(AbstractVectorField):
    """Numbers that make a reaction model. `simulate` and `save` take it in the model's place."""

    @property
    @abc.abstractmethod
    def model(self) -> "Model": ...

    def __call__(
        self, t: ArrayLike, y: Float[Array, " species"], args: Any = None
    ) -> Float[Array, " species"]:
        return self.model(t, y, args)
