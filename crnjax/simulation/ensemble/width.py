"""How many members a chunk has."""

import math

from ...kernels import hardware
from ...kernels.hardware import lanes_that_fit, power_of_two_below
from ...kernels.spread import HANDOVER, is_shared_out
from .job import Job

# From this size on, all batches have chunks of one width, and so share a compiled program.
_LARGE_BATCH = 4096
_CHUNK_BYTES, _CHUNK_NANOSECONDS, _FEWEST_LANES = 2**26, 4e6, 64
# Hosts must agree on the width without asking each other, so each is taken to have this many.
_CORES_OF_A_HOST = 16


def chunk_width(job: Job, size: int) -> int | None:
    """None if the batch is best taken whole."""
    shared_out = is_shared_out()
    devices = 1 if shared_out else len(hardware.devices())
    if job.chunk_size is not None and size >= job.chunk_size:
        return job.chunk_size
    if hardware.on_cpu():
        cores = hardware.cores() if hardware.hosts() == 1 else _CORES_OF_A_HOST * hardware.hosts()
        workers = 1 if shared_out else max(cores, devices)
        most = _widest_for_a_core(job, workers)
        least = min(most, math.ceil(HANDOVER / job.member.nanoseconds))
    else:
        # A solver within the member takes its own share of the memory.
        workers, most, least = devices, lanes_that_fit(4 * job.member.bytes), 1
    if size >= max(_LARGE_BATCH, workers * most):
        return most
    rounds = math.ceil(size / (workers * most))
    chunks = max(min(workers * rounds, size // least), math.ceil(size / most), min(devices, size))
    if chunks <= 1:
        return None
    width = math.ceil(size / chunks)
    return width if width < _FEWEST_LANES else 8 * math.ceil(width / 8)  # whole vector registers


def _widest_for_a_core(job: Job, workers: int) -> int:
    """Short chunks balance the load and stop soon. But each takes a turn in Python, on one core."""
    longer = 4 if job.reductions else 1
    stretch = 4 if workers == 1 else max(1, workers / 4)
    timely = longer * stretch * _CHUNK_NANOSECONDS / job.member.nanoseconds
    width = min(max(_FEWEST_LANES, timely), _LARGE_BATCH * longer)
    return power_of_two_below(min(width, _CHUNK_BYTES / job.member.bytes))
