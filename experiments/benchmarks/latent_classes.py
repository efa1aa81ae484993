"""One start of a latent class network, beside SciPy's BDF on the same network.

python -m experiments.benchmarks.latent_classes [ITEMS ...]
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas
from scipy import sparse
from scipy.integrate import solve_ivp

import crnjax as crn
from crnjax.structure import stoichiometric_matrix

from .scaling import peak_megabytes
from .timing import duration, measure, print_table, set_up


def survey(items: int) -> pandas.DataFrame:
    """Three classes, and so many records that nearly every cell has some."""
    random = np.random.default_rng(items)
    yes = random.uniform(0.15, 0.85, (3, items))
    answers = (
        random.random((200 * 2**items, items))
        < yes[random.choice(3, 200 * 2**items, p=[0.5, 0.3, 0.2])]
    )
    frame = pandas.DataFrame(answers.astype(int), columns=[f"Q{i}" for i in range(items)])
    return frame.value_counts().reset_index(name="n")


def scipy_bdf(model: crn.Model, end: float, rtol: float) -> Callable[[], np.ndarray]:
    """With an analytic sparse Jacobian. Every reactant here is of first order, and positive."""
    network, changes = model.network, stoichiometric_matrix(model.network).astype(float)
    places = [
        (r, network.species_index[s])
        for r, x in enumerate(network.reactions)
        for s, _ in x.reactants
    ]
    orders = sparse.csr_array((np.ones(len(places)), tuple(np.transpose(places))), changes.T.shape)
    constants, y0 = np.array(model.rate_constants), np.asarray(model.y0)

    def fluxes(y: np.ndarray) -> np.ndarray:
        return constants * np.multiply.reduceat(y[orders.indices], orders.indptr[:-1])

    def jacobian(t: float, y: np.ndarray) -> sparse.csr_array:
        return changes @ (orders * fluxes(y)[:, None] * (1 / y))

    options = {"jac": jacobian, "rtol": rtol, "atol": 1e-13 * y0}
    return lambda: solve_ivp(lambda t, y: changes @ fluxes(y), (0, end), y0, "BDF", **options).y[
        :, -1
    ]


def row(items: int) -> list[str]:
    data = survey(items)
    ours = measure(lambda: crn.inference.fit_table(data, latent={"Z": 3}, count="n", starts=1), 2)
    fit, memory = ours.result, peak_megabytes()
    model = fit.model
    run = measure(lambda: crn.simulate(model, [fit.time]).ys[0], 2)
    cells = [f"{fit.table.size:,}", f"{len(model.species):,}", duration(ours.first)]
    for timing, rtol in ((ours, 1e-3), (run, 1e-6)):
        peer = measure(scipy_bdf(model, fit.time, rtol), 1)
        assert np.allclose(peer.result, run.result, rtol=1e-3, atol=1e-6), "the limits differ"
        cells += [duration(timing.warm), duration(peer.warm), f"{peer.warm / timing.warm:.1f}"]
    return [*cells, f"{memory:,.0f} MB"]


def main() -> None:
    set_up()
    headings = ["Cells", "Species", "First call", "`fit_table`", "SciPy", "Speed-up"]
    headings += ["`simulate`", "SciPy", "Speed-up", "Peak memory"]
    print_table(headings, map(row, map(int, sys.argv[1:] or (6, 10))))


if __name__ == "__main__":
    main()
