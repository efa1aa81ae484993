"""The command line. Commands import the library when they run, so that help is immediate."""

import io
import os
import sys
from typing import Annotated

import platformdirs
import typer

from .. import __version__
from .analyse import analyse
from .convert import convert
from .em import em
from .fit import fit
from .perceptron import perceptron
from .shell import command
from .simulate import simulate

MAX_CACHE_BYTES = 10**9

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _function in (em, perceptron, simulate, analyse, fit, convert):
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


def _keep_compiled_programs() -> None:
    """Turn on JAX's cache on disk, through the variables that JAX reads when it is imported."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    try:
        folder = platformdirs.user_cache_dir("crnjax", appauthor=False, ensure_exists=True)
    except OSError:
        return  # it only saves time
    if os.access(folder, os.W_OK):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MAX_CACHE_BYTES))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has a θ
    _keep_compiled_programs()
    app(prog_name="crnjax")
