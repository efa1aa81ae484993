"""Reading and writing models."""

from .files import load, save
from .text import parse

__all__ = ["load", "parse", "save"]
