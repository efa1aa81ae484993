import json
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def cases():
    """Reference values, computed independently with SciPy."""
    return json.loads((Path(__file__).parent / "perceptron_cases.json").read_text())
