"""Studies, benchmarks, and the figures of the manual."""

from pathlib import Path

FIGURES = Path(__file__).parent.parent / "docs" / "figures"
