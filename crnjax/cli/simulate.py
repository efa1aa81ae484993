"""`crnjax simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from ..drafts import replacing, require_writable
from ..errors import InputError, UnknownNameError
from .sample import report_paths, sample_paths
from .shell import (
    MODEL_HELP,
    JsonOption,
    PlotOption,
    abridged,
    check_outputs,
    print_json,
    print_table,
)

MAX_VALUES = 10**7


def simulate(
    file: Annotated[Path, typer.Argument(metavar="MODEL", help=MODEL_HELP)],
    time: Annotated[float, typer.Option("--time", "-t", help="When to stop.")] = 10.0,
    points: Annotated[int, typer.Option(min=2, help="The number of output times.")] = 201,
    log_time: Annotated[
        bool, typer.Option("--log-time", help="Space the times evenly in log time.")
    ] = False,
    log_values: Annotated[
        bool, typer.Option("--log-values", help="Plot concentrations on a log scale.")
    ] = False,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Set a parameter or an initial value."),
    ] = None,
    show: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Print and plot only this species or observable."),
    ] = None,
    method: Annotated[
        str,
        typer.Option(metavar="ode|ssa|cle", help="Deterministic, exact stochastic, or Langevin."),
    ] = "ode",
    samples: Annotated[
        int | None, typer.Option(min=1, help="Stochastic paths; 100 by default.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the stochastic paths.")] = 0,
    volume: Annotated[
        float | None, typer.Option(help="Molecules at concentration 1; 1 by default.")
    ] = None,
    rtol: Annotated[float, typer.Option(help="The relative tolerance.")] = 1e-6,
    atol: Annotated[
        float | None, typer.Option(help="The absolute tolerance. By default it suits the model.")
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the trajectory to a .csv file.")
    ] = None,
    as_json: JsonOption = False,
    plot: PlotOption = None,
) -> None:
    """Run a model from time 0.

    Example: crnjax simulate enzyme.crn --time 50 --set kcat=0.2 --plot enzyme.png
    """
    import numpy as np

    import crnjax as crn

    from ..model.arrays import checked

    check_outputs(plot=plot)
    if csv is not None:
        if csv.suffix.lower() != ".csv":
            raise InputError(f"{csv}: the name of the table must end in .csv")
        require_writable(csv)
    checked("--time", time, (), sign="positive")
    model = crn.load(file).replace(dict(map(_name_and_value, changes or ())))
    if changes and file.suffix.lower() in (".crn", ".net"):
        crn.parse(str(model), source="after --set")  # held to the same rules as the file
    names = model.species + model.observables
    for name in show or ():
        if name not in names:
            raise UnknownNameError(name, names, "species or observable")
    if points * len(names) > MAX_VALUES:
        raise InputError(f"--points times the number of species must be at most {MAX_VALUES:,}")
    ts = np.linspace(0, time, points)
    if log_time:
        ts[1:] = np.geomspace(time, 1e-9 * time, points - 1)[::-1]

    # BioNetGen starts the names of the functions that it makes up with an underscore.
    public = [name for name in model.observables if not name.startswith("_")]
    drawn = show or (public if file.suffix.lower() in (".crn", ".net") else None)
    scales = {"log_time": log_time, "log_values": log_values}
    if method.lower() in ("ssa", "cle"):
        stochastic = getattr(crn, method.upper())(1.0 if volume is None else volume)
        paths = sample_paths(model, ts, stochastic, samples or 100, seed)
        if plot is not None:
            crn.plot.save(crn.plot.bands(paths, drawn, title=file.name, **scales), plot)
        return report_paths(file.name, paths, show or [*model.species, *public], csv, as_json)
    if method.lower() != "ode":
        raise InputError(f"--method must be ode, ssa or cle, got {method!r}")
    if samples is not None or volume is not None:
        raise InputError("--samples and --volume go with --method ssa or cle")

    solution = crn.simulate(model, ts, crn.ODE(rtol, atol))
    columns = dict(zip(model.species, np.asarray(solution.ys).T, strict=True))
    observables = dict(zip(model.observables, np.asarray(solution.observed).T, strict=True))
    if csv is not None:
        with replacing(csv) as draft:
            solution.to_dataframe().to_csv(draft)
    if plot is not None:
        crn.plot.save(crn.plot.solution(solution, drawn, title=file.name, **scales), plot)
    if as_json:
        report = {"species": model.species, "ts": ts, "ys": solution.ys, "observables": observables}
        print_json(report | {"ok": True, "stats": solution.stats})
        return
    print(
        f"{file.name}: {len(model.species)} species, {len(model.network.reactions)} reactions, "
        f"{solution.stats['num_steps']} steps"
    )
    columns |= observables
    tables = {"name": show} if show else {"species": model.species, "observables": public}
    for heading, listed in tables.items():
        listed, remark = abridged(listed)
        if listed:
            print()
            rows = ((x, *columns[x][[0, -1]], columns[x].min(), columns[x].max()) for x in listed)
            print_table([heading + remark, "t = 0", f"t = {time:g}", "lowest", "highest"], rows)


def _name_and_value(change: str) -> tuple[str, float]:
    name, _, value = change.partition("=")
    try:
        return name.strip(), float(value)
    except ValueError:
        raise InputError(f"--set takes NAME=NUMBER, got {change!r}") from None
