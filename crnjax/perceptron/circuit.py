"""Circuits of genes whose proteins switch one another on and off."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ..errors import InputError, UnknownNameError
from ..model import Model
from ..model.arrays import as_array, checked, resolve_dtype
from ..model.modules import AbstractCompiler
from ..network import Network, Operation, Reaction, Symbol

STEEPNESS, TURNOVER = 40.0, 6.0
MAX_GENES, MAX_LINKS = 256, 1024

Links = tuple[tuple[int, int], ...]


class GeneCircuit(AbstractCompiler):
    """Genes, each with an mRNA m and a protein p, in units of their greatest levels.

        dm_j/dt = γ [logistic(β (Σ_i A_ij p_i − θ_j)) − m_j]        dp_j/dt = m_j − p_j

    Levels that start in [0, 1] stay there. Calling the circuit gives dy/dt, and `simulate` and
    `save` take it as they take a model. A gene's protein has the gene's name, its mRNA has
    `m_` before that, and the state is all the mRNAs and then all the proteins.

    Args:
        interactions: A. Entry [i, j] is how protein i acts on gene j: positive to promote it,
            negative to repress it.
        thresholds: θ, the drive at which each gene is half on. Zero by default.
        start: each gene's initial level, of both mRNA and protein. Zero by default.
        steepness: β, how sharply a gene switches.
        turnover: γ, how much faster mRNA decays than protein.
        genes: their names; `g0`, `g1` and so on by default.
        links: which entries of `interactions` exist; the others are ignored. All by default, so
            that a zero can be differentiated or changed. A large sparse circuit compiles much
            sooner with `links=interactions != 0`.
        held: the genes that stay at their initial levels.
        dtype: `jnp.float32` to choose single precision.

    Example:
        >>> toggle = crn.GeneCircuit([[1, -1], [-1, 1]], start=[0.2, 0.1], genes=["a", "b"])
        >>> print(toggle(0.0, toggle.model.y0).round(2))
        [ 4.69 -0.49  0.    0.  ]
    """

    interactions: Float[Array, "genes genes"]
    thresholds: Float[Array, " genes"]
    start: Float[Array, " genes"]
    steepness: Float[Array, ""]
    turnover: Float[Array, ""]
    genes: tuple[str, ...] = eqx.field(static=True)
    links: Links = eqx.field(static=True)
    held: frozenset[str] = eqx.field(static=True)

    def __init__(
        self,
        interactions: Any,
        thresholds: Any = None,
        start: Any = None,
        *,
        steepness: Any = STEEPNESS,
        turnover: Any = TURNOVER,
        genes: Iterable[str] | None = None,
        links: Any = None,
        held: Iterable[str] = (),
        dtype: DTypeLike | None = None,
    ):
        dtype = resolve_dtype(dtype)
        self.interactions = as_array("interactions", interactions, (None, None), dtype)
        size, columns = self.interactions.shape
        if size != columns or not 1 <= size <= MAX_GENES:
            raise InputError(
                f"interactions must be a square matrix of 1 to {MAX_GENES} genes, "
                f"got {size} rows and {columns} columns"
            )

        def per_gene(name: str, value: Any) -> Array:
            return as_array(name, np.zeros(size) if value is None else value, (size,), dtype)

        self.thresholds, self.start = per_gene("thresholds", thresholds), per_gene("start", start)
        self.steepness = as_array("steepness", steepness, (), dtype, "positive")
        self.turnover = as_array("turnover", turnover, (), dtype, "positive")
        self.genes = tuple((f"g{i}" for i in range(size)) if genes is None else genes)
        if len(self.genes) != size:
            raise InputError(f"genes must be a list of {size} names, got {len(self.genes)}")
        self.links = _links(links, size)
        self.held = frozenset([held] if isinstance(held, str) else held)
        for name in self.held.difference(self.genes):
            raise UnknownNameError(name, self.genes, "gene")
        _network(self.genes, self.links, self.held)  # refuses bad names now, not on first use

    @property
    def model(self) -> Model:
        """The circuit as a reaction model."""
        dtype = self.start.dtype
        sources, targets = np.array(self.links, dtype=int).reshape(-1, 2).T
        rates = jnp.stack([self.steepness, self.turnover, jnp.ones((), dtype), jnp.ones((), dtype)])
        values = jnp.concatenate([rates, self.thresholds, self.interactions[sources, targets]])
        network = _network(self.genes, self.links, self.held)
        return Model(network, values, jnp.tile(self.start, 2), dtype=dtype)


def _links(links: Any, size: int) -> Links:
    present = np.ones((size, size)) if links is None else checked("links", links, (size, size))
    if not isinstance(present, np.ndarray):
        raise InputError("links is structure and cannot be traced: pass a list or a NumPy array")
    if np.count_nonzero(present) > MAX_LINKS:
        raise InputError(
            f"a circuit can have {MAX_LINKS:,} links, and this has {np.count_nonzero(present):,}; "
            "if most are zero, pass links=(interactions != 0)"
        )
    return tuple((source, target) for source, target in np.argwhere(present).tolist())


@lru_cache(maxsize=64)
def _network(genes: tuple[str, ...], links: Links, held: frozenset[str]) -> Network:
    strengths = {(i, j): f"{genes[i]}_on_{genes[j]}" for i, j in links}
    reactions = []
    for index, gene in enumerate(genes):
        terms = [
            Operation("*", (Symbol(strength), Symbol(genes[source])))
            for (source, target), strength in strengths.items()
            if target == index
        ]
        terms.append(Operation("-", (Symbol(f"theta_{gene}"),)))
        drive = Operation("+", tuple(terms)) if len(terms) > 1 else terms[0]
        activity = Operation("logistic", (Operation("*", (Symbol("beta"), drive)),))
        mrna, protein = {f"m_{gene}": 1}, {gene: 1}
        reactions += [
            Reaction({}, mrna, Operation("*", (Symbol("gamma"), activity)), mass_action=False),
            Reaction(mrna, {}, "gamma"),
            Reaction(mrna, mrna | protein, "translation"),
            Reaction(protein, {}, "decay"),
        ]
    thresholds = [f"theta_{gene}" for gene in genes]
    return Network(
        reactions,
        species=[*(f"m_{gene}" for gene in genes), *genes],
        parameters=["beta", "gamma", "translation", "decay", *thresholds, *strengths.values()],
        constant=[*held, *(f"m_{gene}" for gene in held)],
    )
