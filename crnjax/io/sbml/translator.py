"""The program in which Antimony's library runs: JSON in and JSON out. It imports no crnjax."""

import contextlib
import importlib
import json
import sys

MAX_BYTES = 4 * 10**9


def main() -> None:
    sys.path, text, to_sbml, folder, seconds = json.load(sys.stdin)
    antimony = importlib.import_module("antimony")
    with contextlib.suppress(ImportError, ValueError, OSError):  # not every system has limits
        resource = importlib.import_module("resource")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds + 1, seconds + 1))  # if the caller dies
        resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    if folder:
        antimony.addDirectory(folder)
    read = antimony.loadAntimonyString if to_sbml else antimony.loadSBMLString
    write = antimony.getSBMLString if to_sbml else antimony.getAntimonyString
    ok = read(text) >= 0
    result = write(antimony.getMainModuleName()) if ok else antimony.getLastError()
    print("\n" + json.dumps([ok, result or ""]))


if __name__ == "__main__":
    main()
