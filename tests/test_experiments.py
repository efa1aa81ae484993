"""The scripts that make the manual's figures."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
def test_one_command_draws_every_figure(tmp_path):
    pytest.importorskip("roadrunner")
    command = [sys.executable, "-m", "experiments.figures", "--quick", "--folder", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    drawn, shown = ({x.name for x in y.glob("*.png")} for y in (tmp_path, ROOT / "docs/figures"))
    assert drawn == shown
