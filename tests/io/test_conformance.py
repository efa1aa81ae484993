"""A sample of the public SBML test sets, where they are at hand."""

import os
from pathlib import Path

import pytest

from experiments.conformance.cases import cases, verdict

DATA = os.environ.get("CRNJAX_DATA")
UNSUPPORTED = ("AlgebraicRule", "FastReaction", "CSymbolDelay")


@pytest.mark.slow
@pytest.mark.skipif(not DATA, reason="CRNJAX_DATA does not name the public test sets")
@pytest.mark.parametrize(
    ("suite", "every"), [("semantic", 23), ("stochastic", 3), ("biomodels", 9)]
)
def test_a_sample_passes(suite, every, tmp_path):
    outcomes = {case: verdict(case) for case in list(cases(Path(DATA), suite, tmp_path))[::every]}
    assert len(outcomes) > 5
    assert [
        (case.name, outcome, details)
        for case, (outcome, details) in outcomes.items()
        if outcome != "passed"
        and not (outcome == "refused" and any(x in case.tags for x in UNSUPPORTED))
    ] == []
