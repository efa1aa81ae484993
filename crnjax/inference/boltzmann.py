"""Boltzmann machines: log-linear models on binary nodes, with a term for each edge."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from ..errors import InputError, UnknownNameError
from ..model.arrays import checked, require, resolve_dtype
from .contingency import MAX_CELLS, Contingency
from .formula import highest
from .table_fit import TableFit
from .tables import fit_contingency


class BoltzmannMachine:
    """Nodes that are 0 or 1, with `P(s)` proportional to `exp(biases @ s + sum of w_ij s_i s_j)`.

    Args:
        edges: pairs of nodes, such as a NetworkX graph's `edges`.
        hidden: the nodes that are never seen.
        nodes: all nodes, in order. By default, those of the edges by first appearance.

    Example:
        >>> machine = crn.inference.BoltzmannMachine([("a", "h"), ("h", "b")], hidden=["h"])
        >>> trained = machine.fit(marginal=[0.24, 0.04, 0.17, 0.55], starts=2)
        >>> print(trained.marginal.round(6).tolist())
        [[0.24, 0.04], [0.17, 0.55]]
    """

    def __init__(self, edges: Iterable, hidden: Iterable = (), nodes: Iterable | None = None):
        hidden = [hidden] if isinstance(hidden, str) else hidden
        self.edges, self.hidden = [tuple(edge) for edge in edges], list(dict.fromkeys(hidden))
        for edge in self.edges:
            if len(edge) != 2 or edge[0] == edge[1]:
                raise InputError(f"an edge is a pair of different nodes, got {edge!r:.60}")
        ends = [node for edge in self.edges for node in edge]
        self.nodes = list(dict.fromkeys(ends if nodes is None else nodes))
        for node in (*ends, *self.hidden):
            _place(self.nodes, node)
        self.visible = [node for node in self.nodes if node not in self.hidden]
        if not self.visible or len(set(map(str, self.nodes))) < len(self.nodes):
            raise InputError("a machine needs a visible node, and nodes with distinct names")
        if 2 ** len(self.nodes) > MAX_CELLS:
            raise InputError(
                f"{len(self.nodes)} nodes have more states than the limit of {MAX_CELLS:,}"
            )

    def fit(
        self,
        samples: Any = None,
        *,
        marginal: Any = None,
        starts: int | None = None,
        key: PRNGKeyArray | None = None,
        progress: bool = True,
    ) -> "TrainedMachine":
        """Learn the weights by running the EM network. The options are those of `fit_table`.

        Args:
            samples: 0s and 1s, with a column for each of `visible`, and NaN where one is missing.
                The columns of a DataFrame are found by name.
            marginal: or the probabilities, or counts, of the visible states, the last node
                changing fastest.
        """
        resolve_dtype(None)
        if (samples is None) == (marginal is None):
            raise InputError("give either samples or marginal, but not both")
        states, counts = self._listed(marginal) if samples is None else self._counted(samples)
        records = np.full((len(states), len(self.nodes)), -1)
        records[:, [self.nodes.index(node) for node in self.visible]] = states
        used = (counts > 0) & (records >= 0).any(axis=1)
        if not used.any():
            raise InputError("there is nothing to learn from: no visible state has a count")
        table = Contingency({str(node): [0, 1] for node in self.nodes}, records[used], counts[used])
        sets = highest(map(frozenset, [*self.edges, *zip(self.nodes)]))
        places = sorted(sorted(map(self.nodes.index, each)) for each in sets)
        terms = [tuple(str(self.nodes[i]) for i in term) for term in places]
        return TrainedMachine(self, fit_contingency(table, terms, starts, key, progress))

    def _listed(self, marginal: Any) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.visible)
        counts = checked("marginal", np.ravel(marginal), (2**count,), sign="non-negative")
        return np.array(list(np.ndindex((2,) * count))), counts

    def _counted(self, samples: Any) -> tuple[np.ndarray, np.ndarray]:
        if hasattr(samples, "columns"):
            samples = samples.iloc[:, [_place(list(samples.columns), x) for x in self.visible]]
        try:
            samples = np.asarray(samples, float)
        except (TypeError, ValueError):
            raise InputError("samples must be rows of 0s and 1s") from None
        checked("samples", np.nan_to_num(samples), (None, len(self.visible)))
        require("samples", samples, np.isin(samples, (0, 1)) | np.isnan(samples), "0, 1 or NaN")
        states, counts = np.unique(np.nan_to_num(samples, nan=-1), axis=0, return_counts=True)
        return states.astype(int), counts.astype(float)


@dataclass(frozen=True)
class TrainedMachine:
    """A machine with its weights. With hidden nodes, other weights may fit as well.

    Attributes:
        fit: its likelihood, standard errors, optima and network.
    """

    machine: BoltzmannMachine
    fit: TableFit

    @property
    def biases(self) -> dict[Any, float]:
        return {node: self._coefficient(node) for node in self.machine.nodes}

    @property
    def weights(self) -> dict[tuple, float]:
        return {edge: self._coefficient(*edge) for edge in self.machine.edges}

    def _coefficient(self, *nodes: Any) -> float:
        name = ":".join(f"{node}[1]" for node in sorted(nodes, key=self.machine.nodes.index))
        return float(self.fit.parameters["estimate"].loc[name])

    @property
    def marginal(self) -> Float[np.ndarray, "*visible"]:
        """The probabilities of the visible states, with an axis for each visible node."""
        return self.fit.probabilities.sum(tuple(map(self.machine.nodes.index, self.machine.hidden)))

    def infer(self, seen: Mapping[Any, int]) -> dict[Any, float]:
        """The probability that each other node is 1, given the states of those that were seen.

        This is the E-projection of the joint distribution, at which the E network rests.
        """
        nodes = self.machine.nodes
        index: list[Any] = [slice(None)] * len(nodes)
        for node, state in seen.items():
            if state not in (0, 1):
                raise InputError(f"the state of {node} must be 0 or 1, got {state!r}")
            index[_place(nodes, node)] = int(state)
        if not self.fit.possible[tuple(index)].any():
            raise InputError(f"the machine gives {dict(seen)} probability zero, so nothing follows")
        joint, others = self.fit.probabilities[tuple(index)], [x for x in nodes if x not in seen]
        return {x: float(joint.take(1, axis).sum() / joint.sum()) for axis, x in enumerate(others)}


def _place(nodes: Sequence, node: Any) -> int:
    if node not in nodes:
        raise UnknownNameError(node, map(str, nodes), "node")
    return nodes.index(node)
