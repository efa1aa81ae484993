"""Every figure of the manual.

python -m experiments.figures [DATA] [--quick] [--folder FOLDER]

DATA is the folder that holds crn-text.tar.xz. The figure of solvers' times needs it, and the extra
`benchmark`; it is left as it is without them.
"""

import argparse
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import jax

from . import FIGURES
from .em import examples
from .perceptron import learning, molecules, resonance, thresholds, tuning


def work_precision(path: Path, data: Path | None, quick: bool) -> None:
    if find_spec("roadrunner") is None or not (quick or data):
        print(f"{path.name} was not drawn: it needs DATA and the extra benchmark", file=sys.stderr)
        return
    from .benchmarks import networks, stiff

    if quick:
        curves = {}
        list(stiff.run_rows(networks.cases(None)["Robertson"], None, curves))
        stiff.draw(curves, path)
    else:  # timings need a process that is pinned to one core from its start
        options = [data, "--plot", path, "--only", *stiff.PLOTTED]
        subprocess.run([sys.executable, "-m", stiff.__name__, *options], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--quick", action="store_true", help="rough figures, from few samples")
    parser.add_argument("--folder", type=Path, help="docs/figures, or with --quick a temporary one")
    options = parser.parse_args()
    folder = options.folder or (Path(tempfile.mkdtemp()) if options.quick else FIGURES)
    folder.mkdir(parents=True, exist_ok=True)
    if options.quick:  # nearly all of its time is compile time
        jax.config.update("jax_disable_most_optimizations", True)

    for script in (examples, thresholds):
        script.main(folder)
    for script in (resonance, learning, tuning, molecules):
        script.main(folder, options.quick)
    work_precision(folder / "work-precision.png", options.data, options.quick)
    print(f"The figures are in {folder}")


if __name__ == "__main__":
    main()
