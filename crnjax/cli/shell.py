"""What all commands share: options, exit statuses and printing."""

import functools
import json
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from ..drafts import require_writable
from ..errors import ComputationError, InputError

if TYPE_CHECKING:
    from rich.progress import Progress

BAD_INPUT, FAILED = 2, 1

MODEL_HELP = "A .crn, .net, SBML (.xml) or Antimony (.ant) file."
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
PlotOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Draw the result in a .png, .svg or .pdf file.")
]


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Run in double precision, and turn errors into a message and an exit status."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> None:
        import jax

        jax.config.update("jax_enable_x64", True)
        try:
            function(*args, **kwargs)
        except InputError as error:
            _stop(str(error), BAD_INPUT)
        except BrokenPipeError:
            raise  # the reader has gone, as with `| head`, and typer ends quietly
        except OSError as error:
            _stop(
                f"{error.filename}: {error.strerror}" if error.filename else str(error), BAD_INPUT
            )
        except ComputationError as error:
            _stop(str(error), FAILED)
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            cause = str(error).partition("\n")[0] or "out of memory"
            _stop(f"the computation failed: {cause}", FAILED)

    return run


def _stop(message: str, status: int) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(status)


def check_outputs(
    *inputs: Path | None, plot: Path | None = None, model: Path | None = None
) -> None:
    """Refuse a file that cannot be written now, and not after the computation."""
    from ..io.files import model_path

    if plot is not None:
        from ..plot.figures import figure_path

        require_writable(figure_path(plot))
    if model is not None:
        require_writable(model_path(model))
    for output in filter(None, (plot, model)):
        if output.exists() and any(map(output.samefile, filter(None, inputs))):
            raise InputError(f"{output} is an input of this command; write to another file")


def progress_bar() -> "Progress":
    """It shows only in a terminal, and leaves nothing behind."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


def print_json(report: dict[str, Any]) -> None:
    """Arrays become lists, and NaN and infinity, which JSON lacks, become null."""

    def plain(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(plain(report)))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Names on the left, and numbers to seven digits. No cell is wrapped or cut short."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def cell(value: Any) -> Text:
        return Text(value if isinstance(value, str) else f"{float(value):.7g}")

    columns = (Column(cell(h), justify="right" if i else "left") for i, h in enumerate(headings))
    table = Table(*columns, box=None, padding=(0, 0, 0, 2))
    for row in rows:
        table.add_row(*map(cell, row))
    Console(width=10_000).print(table)


def abridged(items: Sequence[Any], most: int = 40) -> tuple[Sequence[Any], str]:
    """The first of many items, and a remark on the rest to append to their heading."""
    return items[:most], f" (the first {most} of {len(items)})" * (len(items) > most)
