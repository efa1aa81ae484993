"""`crnjax perceptron`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import InputError
from .shell import JsonOption, PlotOption, check_outputs, print_json, print_table, progress_bar

if TYPE_CHECKING:
    import numpy as np

    from ..perceptron import GenePerceptron

Report = dict[str, Any]

_LABEL_NAMES = ("label", "labels", "class", "target", "output")
_NUMBERING_NAMES = ("id", "index", "row", "#")
_CURVE_POINTS = 101


def perceptron(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[DATA.csv]", help="Labelled inputs, to tune a circuit on."),
    ] = None,
    weights: Annotated[
        str | None,
        typer.Option(
            "--weights", "-w", metavar="W1,W2,...", help="With data, the start; 1 by default."
        ),
    ] = None,
    variance: Annotated[float, typer.Option(help="Of the noise on each input.")] = 0.0,
    true_threshold: Annotated[
        float | None,
        typer.Option(help="Without data, the one that defines the right answer; 1 by default."),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(help="The one in use; the best by default. With data, the start; 1."),
    ] = None,
    label: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="By default the one named 'label', or else the last."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="COLUMN", help="Repeat for each; all others by default."),
    ] = None,
    train: Annotated[str, typer.Option(metavar="both|weights|threshold")] = "both",
    steps: Annotated[int, typer.Option(min=1, help="Of tuning.")] = 400,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For tuning.")] = 0,
    wiring: Annotated[str, typer.Option(metavar="paper|balanced")] = "paper",
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the circuit, as .crn or SBML.")
    ] = None,
    as_json: JsonOption = False,
    plot: PlotOption = None,
) -> None:
    """Find the best threshold for a gene circuit with noisy inputs, or tune one on data.

    Example: crnjax perceptron --weights 0.7,0.7 --variance 0.1 --plot resonance.png

    \b
    Without data, the inputs are uniform on [0, 1]. With data, as in
      crnjax perceptron cells.csv --variance 0.01 --save tuned.crn
    the file has a row for each example, without the noise:
      glucose,lactose,label
      0.12,0.85,on
      0.90,0.31,off
    """
    import crnjax as crn

    from ..model.arrays import checked

    checked("--variance", variance, (), sign="non-negative")
    check_outputs(file, plot=plot, model=save)
    numbers = None if weights is None else _numbers(weights)
    if file is None:
        if numbers is None:
            raise InputError("give --weights, such as --weights 0.7,0.7, or a CSV file to tune on")
        if label or columns or train != "both":
            raise InputError("--label, --input and --train need a CSV file to tune on")
        cell = crn.GenePerceptron(
            numbers, 1.0 if true_threshold is None else true_threshold, wiring
        )
        report = _analyse(cell, threshold, variance)
        if save is not None and math.isinf(report["threshold"]):
            raise InputError("there is no circuit to save: the best threshold is unbounded")
    else:
        if true_threshold is not None:
            raise InputError("--true-threshold has no use with data: the labels give the answers")
        if train == "threshold" and numbers is None:
            raise InputError("--train threshold keeps the weights, so give them with --weights")
        names, inputs, labels = _read_examples(file, label, columns)
        if numbers is not None and len(numbers) != len(names):
            raise InputError(f"--weights has {len(numbers)} numbers, for inputs {', '.join(names)}")
        start = 1.0 if threshold is None else threshold
        cell = crn.GenePerceptron(numbers or [1.0] * len(names), start, wiring)
        report = {"inputs": names} | _tune(cell, inputs, labels, variance, train, steps, seed)

    if save is not None:
        crn.save(cell.replace(weights=report["weights"], threshold=report["threshold"]).model, save)
    if plot is not None:
        _plot(report, plot, None if file is None else file.name)
    if as_json:
        print_json(report)
    else:
        (_print_analysis if file is None else _print_tuning)(report)


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.strip("[]() ").split("," if "," in text else None)]
    except ValueError:
        raise InputError(f"--weights takes numbers such as 0.7,-0.2, got {text!r}") from None


def _read_examples(
    file: Path, label: str | None, columns: list[str] | None
) -> tuple[list[str], "np.ndarray", "np.ndarray"]:
    import numpy as np

    from ..io.tables import read_table

    if not file.exists() and file.name.replace(".", "", 1).isdigit():
        raise InputError(f"there is no file {file}; if it is a weight, write --weights W1,W2")
    table = read_table(file)
    named = (name for name in table.names if name.casefold() in _LABEL_NAMES)
    label = table.find(label or next(named, table.names[-1]))
    numbering = table.names[0].casefold() in _NUMBERING_NAMES
    others = [name for name in table.names[numbering:] if name != label]
    names = [table.find(name) for name in columns or ()] or others
    if label in names or not names:
        raise InputError(f"{file}: the inputs must be columns other than the label, {label!r}")
    try:
        labels = table.booleans(label)
        inputs = np.column_stack([table.numbers(name) for name in names])
    except InputError as error:
        raise InputError(f"{error}\n(--label and --input choose the columns)") from None
    if labels.all() or not labels.any():
        raise InputError(f"{file}: every {label!r} is the same; tuning needs both on and off")
    return names, inputs, labels


def _analyse(cell: "GenePerceptron", threshold: float | None, variance: float) -> Report:
    import numpy as np

    from ..perceptron import accuracy, baseline_accuracy, optimal_threshold, optimal_variance

    weights, truth = cell.weights, float(cell.threshold)
    best = float(optimal_threshold(weights, truth, variance))
    used = best if threshold is None else threshold
    peak = float(optimal_variance(weights, truth, used))
    reach = max(2 * variance, 4 * peak if math.isfinite(peak) else 1, 0.05)
    variances = np.linspace(0, reach, _CURVE_POINTS)
    unshifted, shifted = accuracy(weights, truth, [[truth], [used]], variances)

    def accuracy_at(threshold: float, variance: float) -> float:
        return float(accuracy(weights, truth, threshold, variance))

    return {
        "weights": weights.tolist(),
        "true_threshold": truth,
        "variance": variance,
        "best_threshold": best,
        "accuracy_unshifted": accuracy_at(truth, variance),
        "accuracy_shifted": accuracy_at(best, variance),
        "accuracy_baseline": float(baseline_accuracy(weights, truth)),
        "threshold": used,
        "accuracy": accuracy_at(used, variance),
        "best_variance": peak,
        "accuracy_at_best_variance": accuracy_at(used, peak),
        "curve": {"variance": variances, "unshifted": unshifted, "accuracy": shifted},
    }


def _tune(
    cell: "GenePerceptron",
    inputs: "np.ndarray",
    labels: "np.ndarray",
    variance: float,
    train: str,
    steps: int,
    seed: int,
) -> Report:
    import jax
    import numpy as np

    from ..perceptron import score, tune

    with progress_bar() as bar:
        task = bar.add_task("compiling", total=steps)

        def show(done: int, loss: float) -> None:
            bar.update(task, completed=done, description=f"loss {loss:.4f}")
            if bar.disable and done % math.ceil(steps / 10) == 0:
                typer.echo(f"step {done} of {steps}: loss {loss:.4f}", err=True)

        key = jax.random.key(seed)
        tuned = tune(
            cell, inputs, labels, variance, key=key, train=train, steps=steps, progress=show
        )
        jax.effects_barrier()
    # Without a noise of interest, go up to one that blurs the weighted sum by its own spread.
    weights = np.asarray(tuned.circuit.weights)
    blurring = (inputs @ weights).var() / (weights @ weights)
    variances = np.linspace(0, 2 * variance or blurring, _CURVE_POINTS)
    return {
        "examples": len(labels),
        "variance": variance,
        "weights": tuned.circuit.weights.tolist(),
        "threshold": float(tuned.circuit.threshold),
        "accuracy": float(tuned.accuracy),
        "accuracy_start": float(score(cell, inputs, labels, variance)),
        "accuracy_baseline": max(labels.mean(), 1 - labels.mean()),
        "losses": tuned.losses,
        "curve": {
            "variance": variances,
            "accuracy": score(tuned.circuit, inputs, labels, variances),
        },
    }


def _plot(report: Report, path: Path, title: str | None) -> None:
    from ..plot import save
    from ..plot.perceptron import resonance

    curve = report["curve"]
    curves = {f"threshold {report['threshold']:.4g}": curve["accuracy"]}
    if "unshifted" in curve:
        curves[f"true threshold, {report['true_threshold']:.4g}"] = curve["unshifted"]
    figure = resonance(
        curve["variance"],
        curves,
        baseline=report["accuracy_baseline"],
        variance=report["variance"],
        losses=report.get("losses"),
        title=title,
    )
    save(figure, path)


def _print_analysis(report: Report) -> None:
    best, used, peak = report["best_threshold"], report["threshold"], report["best_variance"]
    weights = ", ".join(f"{weight:g}" for weight in report["weights"])
    print(f"Weights {weights}; inputs uniform on [0, 1]; noise variance {report['variance']:g}\n")
    rows = [
        ("without a shift", report["true_threshold"], report["accuracy_unshifted"]),
        ("with the best shift", best, report["accuracy_shifted"]),
        *[("as given", used, report["accuracy"])] * (used != best),
        ("always the commoner answer", "", report["accuracy_baseline"]),
    ]
    print_table(["", "threshold", "accuracy"], rows)
    if math.isinf(best):
        answer = "off" if best > 0 else "on"
        print(f"\nThe best threshold is unbounded: the right answer is always {answer}.")

    if peak == 0:
        verdict = "noise does not help"
    elif math.isinf(peak):
        verdict = "no noise does better than the toss of a coin"
    else:
        height = report["accuracy_at_best_variance"]
        verdict = f"accuracy peaks at {height:.4f}, at variance {peak:.4g}"
    print(f"\nResonance at threshold {used:.5g}: {verdict}")
    curve = (report["curve"][name][::10] for name in ("variance", "accuracy", "unshifted"))
    rows = [(f"{x:.4g}", f"{y:.4f}", f"{z:.4f}") for x, y, z in zip(*curve, strict=True)]
    print_table(["variance", "accuracy", "without a shift"], rows)


def _print_tuning(report: Report) -> None:
    print(f"Tuned on {report['examples']:,} examples, with noise variance {report['variance']:g}\n")
    genes = (f"x{place + 1}" for place in range(len(report["inputs"])))
    print_table(
        ["input", "gene", "weight"], zip(report["inputs"], genes, report["weights"], strict=True)
    )
    print(f"\nThe output turns on if the weighted sum exceeds {report['threshold']:.7g}.\n")
    rows = [
        ("at the start", report["accuracy_start"]),
        ("tuned", report["accuracy"]),
        ("always the commoner answer", report["accuracy_baseline"]),
    ]
    print_table(["on these examples", "accuracy"], rows)
