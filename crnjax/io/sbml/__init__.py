"""SBML, and Antimony by way of it. Reading needs the extra `sbml`."""

from .antimony import antimony_text, read_antimony
from .document import read_sbml
from .writer import sbml_text

__all__ = ["antimony_text", "read_antimony", "read_sbml", "sbml_text"]
