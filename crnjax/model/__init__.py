"""A network with its numbers, as an Equinox module and a diffrax vector field."""

from .model import Model

__all__ = ["Model"]
