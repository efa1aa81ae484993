"""Programs that the tests run in processes of their own. Each prints its results as JSON.

python programs.py NAME [--devices N] [--host I --port P] [--folder PATH]
"""

import argparse
import json
import os
import resource
import signal
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

import crnjax as crn
from crnjax.perceptron.lead import lead

options = argparse.Namespace()
# A test run that a shell put in the background passes on that it ignores Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)


def final(k, start=1.0, throw=False):
    model = crn.parse("X -> [k]; k = 1; X = 1").replace({"k": k, "X": start})
    method = crn.ODE(rtol=1e-9, solver=crn.solvers.Dopri5())
    return crn.simulate(model, [1.0], method, throw=throw)["X"][0]


def births(key):
    return crn.simulate(crn.parse("-> X [5]"), [2.0], crn.SSA(), key=key, throw=False)["X"][0]


def error_of(call):
    try:
        jax.block_until_ready(call())
    except (RuntimeError, ValueError) as error:
        return f"{type(error).__name__}: {error}"


def checked(x):
    return crn.simulation.failure.raise_on_failure(x, [(x < 0, "it is negative")])


def sweeps():
    ks, both = jnp.arange(1.0, 8.0), (crn.reduce.Moments(), crn.reduce.Histogram(8, (0, 24)))

    def total(ks, start):
        return crn.ensemble(final, ks, args=(start,)).sum()

    gradient = jax.jit(jax.grad(total, (0, 1))).lower(ks, 2.0)
    moments, binned = crn.ensemble(births, 4000, key=jax.random.key(0), reduce=both, chunk_size=300)
    return {
        "values": crn.ensemble(final, ks),
        "slopes": gradient.compile()(ks, 2.0),
        "sharded": "manual_computation" in gradient.as_text(),
        "births": crn.ensemble(births, 4000, key=jax.random.key(0), folder=options.folder),
        "reduced": [moments.mean, moments.variance, binned.counts],
        "sizes": [crn.ensemble(jnp.negative, np.arange(n)) for n in range(6)],
        "eager grad": jax.grad(lambda x: crn.ensemble(jnp.sin, x, reduce="mean"))(ks),
        "error": error_of(lambda: crn.ensemble(checked, 6.5 - ks)),
    }


def devices():
    def raising(x):
        return crn.ensemble(checked, x)

    with jax.default_device(jax.devices()[1]):
        alone = crn.ensemble(jnp.negative, np.arange(5), chunk_size=2)
    return sweeps() | {
        "error under jit": error_of(lambda: jax.jit(raising)(np.array([1.0, 2, 3, -1]))),
        "alone": [alone, [device.id for device in alone.devices()]],
    }


def hosts():
    seen = []

    def watched(x):
        jax.debug.callback(lambda x: seen.append(int(x)), x)
        return x

    crn.ensemble(watched, np.arange(8), chunk_size=2)
    jax.effects_barrier()
    inputs = np.random.default_rng(0).random((500, 2))
    cell, labels = crn.GenePerceptron([0.1, -0.5], 2.0), inputs.sum(1) > 1
    tuned = crn.perceptron.tune(
        cell, inputs, labels, 0.05, key=jax.random.key(0), steps=20, batch_size=101
    )
    own = np.arange(4) + jax.process_index()
    with jax.default_device(jax.local_devices()[0]):
        alone = crn.ensemble(jnp.negative, own, chunk_size=1)
    return sweeps() | {
        "seen": sorted(seen),
        "tuning is sharded": "manual_computation" in jax.jit(lead).lower(cell, inputs).as_text(),
        "tuned": [tuned.circuit.weights, tuned.circuit.threshold, tuned.losses],
        "resumed": crn.ensemble(births, 4000, key=jax.random.key(0), folder=options.folder),
        "mismatch": error_of(lambda: crn.ensemble(jnp.negative, own)),
        "alone": alone,
    }


def slow():
    """Takes about as many seconds as SECONDS says, and tells when it has begun."""

    def wait(x):
        print("running", file=sys.stderr, flush=True)
        time.sleep(float(os.environ["SECONDS"]) / 50)
        return x

    def member(key):
        x = jax.random.normal(key)
        return jax.pure_callback(wait, x, x, vmap_method="expand_dims")

    summary = crn.ensemble(
        member, 1000, key=jax.random.key(0), reduce="moments", folder=options.folder, chunk_size=10
    )
    return [summary.mean, summary.variance, summary.count]


def many():
    def member(key):
        return final(jax.random.uniform(key))

    peaks, means = [], []
    for size in (10**5, 4 * 10**6):
        means.append(crn.ensemble(member, size, key=jax.random.key(0), reduce="mean"))
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return {"means": means, "growth": peaks[1] / peaks[0]}


def matrices():
    """Several batched LAPACK calls at once, on which JAX 0.10 can deadlock."""

    def member(x):
        matrix = jnp.eye(50) + x / 50
        return jnp.linalg.inv(matrix).sum() + jnp.linalg.inv(2 * matrix).sum()

    def run(xs):
        return crn.ensemble(member, xs, chunk_size=100)

    xs = np.linspace(0, 1, 2000)
    return [run(xs), jax.jit(run)(xs)]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("name")
    parser.add_argument("--folder")
    for option in ("--devices", "--host", "--port"):
        parser.add_argument(option, type=int)
    parser.parse_args(namespace=options)

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", options.name != "many")
    if options.devices:
        jax.config.update("jax_num_cpu_devices", options.devices)
    if options.port:
        address = f"127.0.0.1:{options.port}"
        jax.distributed.initialize(
            address, 2, options.host, coordinator_bind_address=address,
            cluster_detection_method="deactivate", heartbeat_timeout_seconds=30,
        )  # fmt: skip

    print(json.dumps(globals()[options.name](), default=lambda x: np.asarray(x).tolist()))


if __name__ == "__main__":
    main()
