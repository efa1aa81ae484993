"""`crnjax convert`."""

from pathlib import Path
from typing import Annotated

import typer

from .shell import MODEL_HELP, JsonOption, check_outputs, print_json


def convert(
    file: Annotated[Path, typer.Argument(metavar="MODEL", help=MODEL_HELP)],
    output: Annotated[
        Path, typer.Argument(metavar="OUTPUT", help="A .crn, SBML (.xml) or Antimony (.ant) file.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Write a model in another format. One that cannot hold all of it is refused.

    Example: crnjax convert enzyme.crn enzyme.xml
    """
    import crnjax as crn

    check_outputs(file, model=output)
    model = crn.load(file)
    crn.save(model, output)
    network = model.network
    counts = {x: len(getattr(network, x)) for x in ("species", "parameters", "reactions", "events")}
    if as_json:
        print_json({"output": str(output), **counts})
    else:
        print(
            f"{output}: " + ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        )
