"""Every benchmark, each in a process of its own.

python -m experiments.benchmarks DATA
"""

import argparse
import subprocess
import sys

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="the folder that holds crn-text.tar.xz and biomodels.tar.xz")
data = parser.parse_args().data
for name, *arguments in (
    ["stiff", data],
    ["first_calls", data],
    ["stochastic", data],
    ["em_networks"],
    ["latent_classes"],
    ["perceptron"],
    ["biomodels", data],
    ["fitting"],
    ["scaling"],
    ["interface"],
    ["gpu"],
):
    print(f"## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"{__package__}.{name}", *arguments], check=True)
