"""`crnjax analyse`."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import ComputationError
from .shell import MODEL_HELP, JsonOption, PlotOption, abridged, check_outputs, print_json

if TYPE_CHECKING:
    from ..model import Model


def analyse(
    file: Annotated[Path, typer.Argument(metavar="MODEL", help=MODEL_HELP)],
    markov: Annotated[bool, typer.Option("--markov", help="Find a Markov basis too.")] = False,
    rate: Annotated[
        bool, typer.Option("--rate", help="Find the steady state, and how fast it is reached.")
    ] = False,
    as_json: JsonOption = False,
    plot: PlotOption = None,
) -> None:
    """Work out a network's conservation laws, deficiency, balance and siphons, exactly.

    Example: crnjax analyse enzyme.crn --plot enzyme.png
    """
    import crnjax as crn

    check_outputs(plot=plot)
    model = crn.load(file)
    report = _report(model, markov, rate)
    if plot is not None:
        crn.plot.save(crn.plot.network(model, title=file.name), plot)
    if as_json:
        print_json(report)
    else:
        _print_summary(file.name, report)


def _report(model: "Model", markov: bool, rate: bool) -> dict[str, Any]:
    import crnjax as crn

    from .. import structure

    graph, skipped = structure.ComplexGraph(model), {}
    report = {
        "species": model.species,
        "reactions": len(model.network.reactions),
        "complexes": [dict(each) for each in graph.complexes],
        "linkage_classes": graph.linkage_classes,
        "deficiency": graph.deficiency,
        "rank": len(graph.complexes) - len(graph.linkage_classes) - graph.deficiency,
        "reversible": graph.reversible,
        "weakly_reversible": graph.weakly_reversible,
        "conservation_laws": structure.conservation_laws(model),
    }

    def attempt(key: str, find: Callable[[], Any]) -> None:
        try:
            report[key] = find()
        except (ComputationError, crn.InputError) as error:
            report[key], skipped[key] = None, str(error)

    attempt("detailed_balanced", lambda: graph.is_detailed_balanced(model.rate_constants))
    attempt("complex_balanced", lambda: graph.is_complex_balanced(model.rate_constants))
    attempt("saturated", lambda: structure.is_saturated(model))
    attempt("minimal_siphons", lambda: structure.minimal_siphons(model))
    siphons = report["minimal_siphons"]
    report["critical_siphons"] = siphons and [x for x in siphons if structure.is_critical(model, x)]
    if markov:
        attempt("markov_basis", lambda: structure.markov_moves(model))
    if rate:
        attempt("steady_state", lambda: crn.steady_state(model).y)
        attempt("local_rate", lambda: float(crn.inference.local_rate(model)))
    return report | {"skipped": skipped}


def _print_summary(name: str, report: dict[str, Any]) -> None:
    def section(key: str, show: Callable[[Any], str]) -> None:
        if key in report:
            items, remark = abridged(report[key] or [])
            print(f"\n{key.replace('_', ' ').capitalize()}{remark}")
            nothing = f"not found: {report['skipped'][key]}" if report[key] is None else "none"
            print(*(f"  {line}" for line in [*map(show, items)] or [nothing]), sep="\n")

    def counted(count: int, thing: str) -> str:
        return f"{count} {thing}" + ("es" if thing[-1] in "sx" else "s") * (count != 1)

    print(
        f"{name}: {len(report['species'])} species, {counted(report['reactions'], 'reaction')}\n\n"
        f"  deficiency {report['deficiency']} = {counted(len(report['complexes']), 'complex')} - "
        f"{counted(len(report['linkage_classes']), 'linkage class')} - rank {report['rank']}"
    )
    for key in (
        "reversible",
        "weakly_reversible",
        "detailed_balanced",
        "complex_balanced",
        "saturated",
    ):
        answer = {True: "yes", False: "no"}.get(report[key]) or f"unknown: {report['skipped'][key]}"
        print(f"  {key.replace('_', ' '):18} {answer}")
    section("conservation_laws", lambda law: _sum(law.items()))
    critical = set(report["critical_siphons"] or ())
    section("minimal_siphons", lambda x: f"{{{_joined(x, ', ')}}}" + "  critical" * (x in critical))
    section("markov_basis", lambda move: " <=> ".join(
        _sum((x, sign * n) for x, n in move.items() if sign * n > 0) for sign in (-1, 1)
    ))  # fmt: skip
    if report.get("steady_state") is not None:
        values = zip(report["species"], report["steady_state"].tolist(), strict=True)
        report = report | {"steady_state": [f"{species} = {y:.7g}" for species, y in values]}
    section("steady_state", str)
    if report.get("local_rate") is not None:
        print(f"\nThe slowest disturbance of it dies out at rate {report['local_rate']:.6g}")


def _sum(terms: Iterable[tuple[str, int]]) -> str:
    parts = ["- " * (n < 0) + f"{abs(n)} " * (abs(n) != 1) + name for name, n in terms]
    return _joined(parts, " + ").replace("+ - ", "- ") or "0"


def _joined(parts: Any, separator: str) -> str:
    shown, remark = abridged(parts, 12)
    return separator.join(shown) + f"{separator}...{remark}" * bool(remark)
