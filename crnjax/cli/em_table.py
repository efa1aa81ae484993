"""`crnjax em` on a table of data."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from .shell import abridged, print_json, print_table

if TYPE_CHECKING:
    from ..inference import TableFit


def fit_file(
    file: Path,
    latent: Sequence[str],
    network: Path | None,
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    import crnjax as crn

    sizes = [_name_and_size(each) for given in latent for each in given.split(",")]
    if len(dict(sizes)) < len(sizes):
        raise InputError("--latent names a variable twice")
    fit = crn.inference.fit_table(file, latent=dict(sizes), **options)
    if network is not None:
        crn.save(fit.model, network)
    if plot is not None:
        crn.plot.save(crn.plot.table_fit(fit, title=file.name), plot)
    if as_json:
        print_json(_report(fit))
    else:
        _print_summary(file.name, fit)


def _name_and_size(text: str) -> tuple[str, int]:
    name, _, size = (part.strip() for part in text.partition("="))
    if not (name and size.isdecimal() and len(size) < 10):
        raise InputError(f"--latent takes NAME=LEVELS, such as Z=2, got {text!r}")
    return name, int(size)


def _margins(fit: "TableFit") -> list[tuple[list[str], list[str]]]:
    """The (variables, given) that describe the fit best."""
    seen = [name for name in fit.levels if name not in fit.latent]
    if not fit.latent:
        return [(seen, [])]
    return [(fit.latent, []), *(([name], fit.latent) for name in seen)]


def _report(fit: "TableFit") -> dict[str, Any]:
    def rows(variables: list[str], given: list[str]) -> list[dict[str, Any]]:
        frame = fit.margin(*variables, given=given)
        return [
            {"levels": levels, "probability": probability, "stderr": error}
            for levels, (probability, error) in zip(
                frame.index.to_frame().to_dict("records"), frame.to_numpy(), strict=True
            )
        ]

    figures = (
        "log_likelihood g2 df aic bic free_parameters records status identified unsettled time"
    )
    return {
        "converged": True,
        **{name: getattr(fit, name) for name in figures.split()},
        "terms": fit.terms,
        "levels": dict(fit.levels),
        "latent": fit.latent,
        "probabilities": fit.probabilities,
        "margins": [
            {"of": x, "given": given, "rows": rows(x, given)} for x, given in _margins(fit)
        ],
        "parameters": fit.parameters.reset_index(names="name").to_dict("records"),
        "optima": [optimum._asdict() for optimum in fit.optima],
        "species": len(fit.model.species),
    }


def _print_summary(name: str, fit: "TableFit") -> None:
    import numpy as np

    model = fit.model
    print(
        f"{name}: {fit.records:.10g} records, {fit.table.size:,} cells; a network of "
        f"{len(model.species):,} species and {len(model.network.reactions):,} reactions\n"
        f"Model {' + '.join('*'.join(term) for term in fit.terms)}\n"
    )
    print_table(
        ["log likelihood", "G²", "df", "parameters", "AIC", "BIC"],
        [
            [
                f"{fit.log_likelihood:.6f}",
                f"{fit.g2:.4f}",
                fit.df,
                fit.free_parameters,
                fit.aic,
                fit.bic,
            ]
        ],
    )
    for variables, given in _margins(fit):
        frame = fit.margin(*variables, given=given)
        rows, remark = abridged(
            list(zip(frame.index.to_frame().to_numpy(object), frame.to_numpy(), strict=True))
        )
        print(f"\nP({', '.join(variables)}{' | ' * bool(given)}{', '.join(given)}){remark}")
        print_table(
            [*given, *variables, "probability", "stderr"],
            (
                [*map(str, x), f"{p:.6f}", "not identified" if np.isnan(e) else f"{e:.6f}"]
                for x, (p, e) in rows
            ),
        )
    rows, remark = abridged(list(fit.parameters.itertuples()))
    print(f"\nLog-linear parameters{remark}")
    print_table(
        ["parameter", "estimate", "stderr"],
        (
            [x, "" if note else f"{value:.6f}", note or f"{error:.6f}"]
            for x, value, error, note in rows
        ),
    )
    optima, remark = abridged(fit.optima)
    print(f"\nOptima{remark}" + f" ({fit.unsettled} starts did not settle)" * bool(fit.unsettled))
    print_table(["log likelihood", "starts"], ([f"{x:.6f}", starts] for x, starts in optima))
    if fit.status != "minimum":
        print(f"\n{_REMARKS[fit.status]}")


_REMARKS = {
    "boundary": "The optimum is on the boundary: some cells have probability zero.",
    "saddle": "This is a saddle, and not an optimum: raise --starts.",
}
