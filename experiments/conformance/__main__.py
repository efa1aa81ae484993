"""Run the SBML Test Suite and the BioModels collection with default settings.

python -m experiments.conformance DATA [--suite semantic] [--every 10] [--only Event]
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from .cases import SUITES, cases, judged

OUTCOMES = ("passed", "refused", "failed", "wrong")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the archives, or of their contents")
    parser.add_argument("--suite", choices=SUITES, action="append")
    parser.add_argument("--every", type=int, default=1, help="take every nth case")
    parser.add_argument("--only", default="", help="a pattern for the cases' names and tags")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--verbose", action="store_true", help="list the cases that pass too")
    options = parser.parse_args()
    totals = defaultdict(Counter)
    # A process that compiled every case would run out of memory maps.
    pool = multiprocessing.get_context("spawn").Pool(options.processes, maxtasksperchild=40)
    with tempfile.TemporaryDirectory() as scratch, pool:
        every = [
            x
            for suite in options.suite or SUITES
            for x in cases(options.data, suite, Path(scratch))
        ]
        chosen = [x for x in every if re.search(options.only, f"{x.name},{x.tags}")]
        for case, outcome, details in pool.imap(judged, chosen[:: options.every]):
            totals[case.suite][outcome] += 1
            if outcome != "passed" or options.verbose:
                print(f"{case.suite} {case.name} {outcome}: {details}", flush=True)
    print("\n| Suite | Cases |", " | ".join(map(str.capitalize, OUTCOMES)), "|")
    print("| --- " * 6 + "|")
    for suite, counts in totals.items():
        print(f"| {suite} | {counts.total()} |", " | ".join(str(counts[x]) for x in OUTCOMES), "|")
    sys.exit(any(counts["wrong"] for counts in totals.values()))


if __name__ == "__main__":
    main()
