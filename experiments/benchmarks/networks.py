"""Stiff networks to measure on: public ones, and some that are built here."""

import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import crnjax as crn

ROBERTSON = "A -> B [0.04]; 2B -> B + C [3e7]; B + C -> A + C [1e4]; A = 1"
OREGONATOR = """
    Y -> X [0.078]; X + Y -> [1.6e9]; X -> 2X + Z [480]; 2X -> [4e7]; Z -> Y [1]
    X = 5e-11; Y = 3e-7; Z = 5e-8
"""


class Case(NamedTuple):
    name: str
    path: Path
    end: float


def cases(data: Path | None) -> dict[str, Case]:
    """Every network as a file. `data` is the folder that holds crn-text.tar.xz, if any."""
    folder = Path(tempfile.mkdtemp())
    if data is not None:
        with tarfile.open(data / "crn-text.tar.xz") as archive:
            archive.extractall(folder, filter="data")
    found = [Case(x.stem, x, 100.0) for x in (folder / "crn-text" / "net").glob("*.net")]
    for name, text, end in (
        ("Robertson", ROBERTSON, 1e4),
        ("Oregonator", OREGONATOR, 360.0),
        ("cascade", cascade(4), 1000.0),
        ("random", random_network(100), 100.0),
        ("Brusselator", brusselator(200), 10.0),
    ):
        (folder / f"{name}.crn").write_text(text, encoding="utf-8")
        found.append(Case(name, folder / f"{name}.crn", end))
    return {case.name: case for case in found}


def cascade(levels: int) -> str:
    """Kinases that activate each other, with fast binding and a phosphatase for each."""
    lines = ["A0 = 0.1"]
    for i in range(1, levels + 1):
        lines += [
            f"I{i} + A{i - 1} <=> K{i} [1000, 500]; K{i} -> A{i} + A{i - 1} [0.5]",
            f"A{i} + P{i} <=> D{i} [1000, 500]; D{i} -> I{i} + P{i} [0.1]; I{i} = 1; P{i} = 0.2",
        ]
    return "\n".join(lines)


def random_network(species: int, seed: int = 0) -> str:
    """Conversions and exchanges between random species, at rates from 0.01 to 10,000."""
    random, lines = np.random.default_rng(seed), []
    for index in range(3 * species):
        a, b, c, d = (f"X{i}" for i in random.choice(species, 4, replace=False))
        reaction = f"{a} + {b} -> {c} + {d}" if index % 3 else f"X{index // 3} -> {a}"
        lines.append(f"{reaction} [{10 ** random.uniform(-2, 4):.4g}]")
    return "\n".join(
        lines + [f"X{i} @initial {random.uniform(0.5, 2):.4g}" for i in range(species)]
    )


def brusselator(cells: int) -> str:
    """The oscillator in a row of cells, between which both species diffuse."""
    lines = [f"D = {0.02 * cells**2}"]
    for i in range(cells):
        lines += [
            f"<=> U{i} [1, 1]; U{i} -> V{i} [3]; 2 U{i} + V{i} -> 3 U{i} [1]",
            f"U{i} = {1 + np.sin(2 * np.pi * i / cells):.6f}; V{i} = 3",
            f"U{i} <=> U{i - 1} [D, D]; V{i} <=> V{i - 1} [D, D]" * (i > 0),
        ]
    return "\n".join(lines)


def varied_starts(model: crn.Model, count: int) -> np.ndarray:
    """The model's own start, and others within a factor of 1.65 in each species."""
    logarithms = np.random.default_rng(0).uniform(-0.5, 0.5, (count, len(model.species)))
    logarithms[0] = 0
    return np.asarray(model.y0) * np.exp(logarithms)
