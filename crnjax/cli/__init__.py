"""The command line. Commands import the library when they run, so that help is immediate."""

import io
import sys
from typing import Annotated

import typer

from .. import __version__
from .em import em
from .perceptron import perceptron
from .shell import command
from .simulate import simulate

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _function in (em, perceptron, simulate):
    app.command()(command(_function))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"crnjax {__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Chemical reaction networks that compute.

    Example: crnjax em --example abo
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has a θ
    app(prog_name="crnjax")
