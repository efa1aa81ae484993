"""`crnjax fit`."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import InputError
from .shell import JsonOption, PlotOption, check_outputs, print_json, progress_bar

if TYPE_CHECKING:
    from ..fitting import Fit

Repeated = list[str] | None


def _option(metavar: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text)


def fit(
    file: Annotated[Path, typer.Argument(metavar="MODEL", help="The model, with first guesses.")],
    data: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATA...", help="CSV files, with a column for the time and for each quantity."
        ),
    ],
    free: Annotated[
        Repeated,
        _option("NAMES", "What to fit: parameters or initial values, as k1,k2 or k1=0.5 or 'k*'."),
    ] = None,
    local: Annotated[Repeated, _option("NAMES", "What to fit in each experiment apart.")] = None,
    changes: Annotated[
        Repeated, _option("NAME=VALUE", "Set a parameter or an initial value.", "--set")
    ] = None,
    observe: Annotated[Repeated, _option("COLUMN=FORMULA", "Say what a column measures.")] = None,
    noise: Annotated[
        Repeated,
        _option("[NAME=]SD", "Known noise; or 'shared' to estimate one level for all columns."),
    ] = None,
    relative: Annotated[
        bool, typer.Option("--relative", help="The noise is proportional to the value.")
    ] = False,
    bounds: Annotated[Repeated, _option("NAME=LOW:HIGH", "Either may be left out.")] = None,
    linear: Annotated[Repeated, _option("NAMES", "Search these on a linear scale.")] = None,
    starts: Annotated[
        int | None, typer.Option(min=1, help="By default 8 to 64, as the problem needs.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the starts.")] = 0,
    adam: Annotated[
        int | None,
        typer.Option(min=1, metavar="STEPS", help="Descend by Adam before least squares."),
    ] = None,
    max_iterations: Annotated[int, typer.Option(min=0, help="Of least squares.")] = 300,
    level: Annotated[float, typer.Option(help="The confidence of the intervals.")] = 0.95,
    profile: Annotated[
        bool, typer.Option("--profile", help="Find the intervals by profile likelihood.")
    ] = False,
    time: Annotated[str | None, _option("COLUMN", "The column of times.")] = None,
    t0: Annotated[float, typer.Option(help="The time of the initial values.")] = 0.0,
    ignore: Annotated[Repeated, _option("COLUMNS", "Leave these out.")] = None,
    decimal: Annotated[str | None, _option(".|,", "The decimal mark, if it is unclear.")] = None,
    rtol: Annotated[float, typer.Option(help="The simulations' relative tolerance.")] = 1e-8,
    save: Annotated[Path | None, _option("FILE", "Write the fitted model.")] = None,
    as_json: JsonOption = False,
    plot: PlotOption = None,
) -> None:
    """Fit rates and initial values to time series.

    Example: crnjax fit enzyme.crn data.csv --free kon,kcat --plot fit.png --save fitted.crn
    """
    import jax
    import optax

    import crnjax as crn

    from ..fitting.arguments import chosen_names, require_among, unsigned_names
    from ..fitting.summary import summary

    check_outputs(file, *data, plot=plot, model=save)
    if not (free or local):
        raise InputError("say what to fit, as in --free k1,k2")
    if not 0 < level < 1:
        raise InputError(f"--level must be between 0 and 1, such as 0.95, got {level:g}")
    settings = {x: _number("--set", text) for x, text in _pairs("--set", _items(changes)).items()}
    model = crn.load(file)
    for name, value in settings.items():
        if value < 0 and name in model and name in unsigned_names(model):
            raise InputError(f"--set: {name} cannot be negative")
    model = model.replace(settings)

    def guesses(option: str, entries: Repeated) -> dict[str, float]:
        found = {}
        for entry in _items(entries):
            pattern, equals, text = (part.strip() for part in entry.partition("="))
            for name in (
                [pattern] if pattern in model else chosen_names(option, pattern, model, [pattern])
            ):
                own = float(model[name]) if name in model else 1.0
                found[name] = _number(option, text) if equals else own
        return found

    shared, separate = guesses("--free", free), guesses("--local", local)
    require_among("--linear", _items(linear), shared | separate)
    with progress_bar() as bar:
        task = bar.add_task("compiling", total=None)
        result = crn.fit(
            model,
            data[0] if len(data) == 1 else data,
            shared,
            local=separate,
            observables=_pairs("--observe", observe or []),
            noise=_noise(_items(noise)),
            relative=relative,
            log=[name for name in shared | separate if name not in _items(linear)],
            bounds={x: _range(text) for x, text in _pairs("--bounds", _items(bounds)).items()},
            starts=starts,
            key=jax.random.key(seed),
            optimizer=optax.adam(optax.cosine_decay_schedule(0.2, adam)) if adam else None,
            steps=adam or 1,
            max_iterations=max_iterations,
            method=crn.ODE(rtol),
            t0=t0,
            time=time,
            ignore=[*(ignore or ()), *_items(ignore)],
            decimal=decimal,
            progress=lambda done, total: bar.update(
                task, completed=done, total=total, description="starts"
            ),
        )
        bar.update(task, description="intervals")
        intervals = result.intervals(level, profile=profile)
    if as_json:
        print_json(_report(result) | {"intervals": intervals, "level": level})
    else:
        print(f"{file.name}: {summary(result, intervals, level)}")
    if save is not None:
        crn.save(result.model, save)
    if plot is not None:
        crn.plot.save(crn.plot.fit(result, title=file.name), plot)


def _report(result: "Fit") -> dict[str, Any]:
    fields = (
        *("ok", "values", "stderr", "covariance", "unidentifiable", "at_bound", "alternatives"),
        *("noise", "chi_square", "log_likelihood", "misfit", "count", "experiments"),
    )
    return {x: getattr(result, x) for x in fields} | {"starts": result.starts._asdict()}


def _items(entries: Repeated) -> list[str]:
    """Split at commas, but not at those within a name such as R(a,l)."""
    for entry in (x for x in entries or () if re.search(r"[=:]-?\d+,\d+([,:]|$)", x)):
        raise InputError(f"in {entry!r:.60}, commas separate items; write decimals as in 0.5")
    parts = (part.strip() for entry in entries or () for part in re.split(r",(?![^(]*\))", entry))
    return [part for part in parts if part]


def _pairs(option: str, entries: list[str]) -> dict[str, str]:
    for entry in entries:
        if "=" not in entry:
            raise InputError(f"{option} takes a name, then = and its value, got {entry!r:.60}")
    return {name.strip(): text for name, _, text in (x.partition("=") for x in entries)}


def _number(option: str, text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise InputError(f"{option} expected a number, got {text!r:.60}")
    return value


def _range(text: str) -> tuple[float | None, float | None]:
    if text.count(":") != 1:
        raise InputError(f"--bounds takes NAME=LOW:HIGH, as in k1=0.1:10, got {text!r:.60}")
    lower, upper = (_number("--bounds", x) if x.strip() else None for x in text.split(":"))
    return lower, upper


def _noise(entries: list[str]) -> Any:
    if len(entries) == 1 and "=" not in entries[0]:
        return "shared" if entries == ["shared"] else _number("--noise", entries[0])
    return {x: _number("--noise", text) for x, text in _pairs("--noise", entries).items()}
