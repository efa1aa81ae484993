"""`crnjax em`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import ComputationError, InputError
from .em_table import fit_file
from .shell import JsonOption, PlotOption, abridged, check_outputs, print_json, print_table

if TYPE_CHECKING:
    from ..inference import EM, Limit

_STARTS_AFTER_SADDLE = 16
_TABLES = (".csv", ".tsv")


def em(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Data in .csv, or a problem in .toml.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="FORMULA", help='For data: such as "A*B + B*C".')
    ] = None,
    latent: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=LEVELS", help="For data: a variable that was never seen."),
    ] = None,
    count: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="For data: how often each row occurred.")
    ] = None,
    example: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Run a problem from the package: abo, linkage, moth, or example9 to example12.",
        ),
    ] = None,
    starts: Annotated[
        int | None, typer.Option(min=1, max=4096, help="Keep the best of this many random starts.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the random starts.")] = 0,
    network: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the network, as .crn or SBML.")
    ] = None,
    as_json: JsonOption = False,
    plot: PlotOption = None,
) -> None:
    """Fit a model to incomplete counts, by running a reaction network to its limit.

    \b
    Example: crnjax em --example abo --plot abo.png
    Example: crnjax em survey.csv --model "Z*(A + B + C + D)" --latent Z=2

    \b
    A problem file looks like this:
      design      = [[2, 1, 0], [0, 1, 2]]   # the power of each parameter in each outcome
      sensitivity = [[1, 1, 1], [1, 1, 0]]   # the outcomes in each observation
      observed    = [49, 24]
      # optional: base, theta0, parameters (names), outcomes (names)
    """
    import jax

    import crnjax as crn

    from ..inference import Fit, load_example, load_problem

    if (file is None) == (example is None):
        raise InputError(
            "give either a file of data, a problem file or --example NAME, such as --example abo"
        )
    check_outputs(file, plot=plot, model=network)
    for_data = model is not None or latent or count is not None
    if (
        file is not None
        and file.suffix.lower() != ".toml"
        and (for_data or file.suffix.lower() in _TABLES)
    ):
        options = {"model": model, "count": count, "starts": starts, "key": jax.random.key(seed)}
        return fit_file(file, latent or (), network, plot, as_json, **options)
    if for_data:
        raise InputError("--model, --latent and --count go with a table of data, such as data.csv")
    scheme, title, has_start = load_example(example or "") if file is None else load_problem(file)

    limit = None if starts else scheme.solve(throw=False)
    # The default start is symmetric, and so can end on a saddle.
    if limit is None or (limit.status == crn.Status.saddle and not has_start):
        starts = starts or _STARTS_AFTER_SADDLE
        limit = scheme.fit(key=jax.random.key(seed), starts=starts, throw=False)
    if isinstance(limit, Fit):
        scheme = scheme.replace(observed=scheme.observed, theta0=limit.theta0)

    if network is not None:
        crn.save(scheme.model, network)
    if plot is not None:
        crn.plot.save(crn.plot.trajectory(scheme.approach(limit), scheme, title=title), plot)
    report = _report(scheme, limit, title)
    if as_json:
        print_json(report)
    else:
        _print_summary(report)
    if not limit.ok:
        raise ComputationError(report["message"])


def _report(scheme: "EM", limit: "Limit", title: str) -> dict[str, Any]:
    from ..inference.results import Fit, Status, status_name

    likelihood = "multinomial" if scheme.normalised else "Poisson"
    report = {
        "title": title,
        "converged": bool(limit.ok),
        "status": status_name(limit.status),
        "message": Status[limit.status],
        "parameters": scheme.parameters,
        "outcomes": scheme.outcomes,
        **{
            field: getattr(limit, field).tolist()
            for field in (
                "theta", "x", "fitted", "divergence", "stable", "identified", "e_residual",
                "m_residual", "time",
            )
        },
        "frequencies": scheme.frequencies(limit.theta),
        "likelihood": likelihood if scheme.grouped else None,
        "reactions": str(scheme).splitlines(),
    }  # fmt: skip
    if isinstance(limit, Fit):
        report["starts"] = len(limit.optimum)
        report["unbounded"] = bool(limit.unbounded)
        report["optima"] = [
            {
                "divergence": float(optimum.divergence),
                "theta": optimum.theta.tolist(),
                "starts": int((limit.optimum == rank).sum()),
            }
            for rank, optimum in enumerate(limit.optima)
        ]
    return report


def _print_summary(report: dict[str, Any]) -> None:
    reactions, remark = abridged(report["reactions"])
    print(report["title"], f"\nReactions{remark}", *(f"  {line}" for line in reactions), sep="\n")
    if not report["converged"]:
        return

    print("\nEstimate")
    columns = {"parameter": report["parameters"], "θ": report["theta"]}
    if report["frequencies"] is not None:
        columns["frequency"] = [f"{share:.7f}" for share in report["frequencies"]]
    print_table(list(columns), zip(*columns.values(), strict=True))
    rows, remark = abridged(
        list(zip(report["outcomes"], report["x"], report["fitted"], strict=True))
    )
    print(f"\nCounts{remark}")
    print_table(["outcome", "inferred", "fitted"], rows)

    if "optima" in report:
        optima, remark = abridged(report["optima"])
        print(f"\nOptima from {report['starts']} random starts{remark}")
        rows = [(str(n + 1), each["divergence"], each["starts"]) for n, each in enumerate(optima)]
        print_table(["optimum", "divergence", "starts"], rows)
    print("\nChecks", *(f"  {line}" for line in _checks(report)), sep="\n")


def _checks(report: dict[str, Any]) -> list[str]:
    lines = [
        report["message"],
        f"divergence {report['divergence']:.7g}, at time {report['time']:.2g}",
        f"E condition (x is the projection of the fit) holds to {report['e_residual']:.1e}",
        f"M condition (the fit matches the statistics of x) holds to {report['m_residual']:.1e}",
    ]
    if report["likelihood"] is None:
        lines.append("the observations are not grouped counts, so this need not be the MLE")
    elif report["stable"]:
        lines.append(f"this is a local maximum of the {report['likelihood']} likelihood")
    if not report["identified"]:
        lines.append("the parameters are not identified: other values fit equally well")
    if report.get("unbounded"):
        lines.append("some starts fitted better, but had no limit: the best fit has infinite θ")
    if "optima" not in report:
        lines.append("to search for other optima, add --starts 32")
    return lines
