"""Where seeds run, how many at a time, and the compiled function that runs a batch of them."""

import contextlib
import gc
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks, tuning
from jsparserl.common.compilation import cache
from jsparserl.common.compilation.arrays import remembered
from jsparserl.common.compilation.stages import Program, placement
from jsparserl.common.memory import free_memory
from jsparserl.common.pytree import float64_devices, total_bytes
from jsparserl.runs.simulation import Loop, Simulation

Devices = tuple[Any, ...]

_IDLE_POINTS = 2**22


def choose_devices(float64: bool) -> Devices:
    """All local devices of the default backend, if they have the precision."""
    devices = float64_devices() if float64 else jax.local_devices()
    if devices[0].platform != jax.default_backend():
        warnings.warn(
            "this job needs float64, which TPUs lack, so it runs on the CPU", stacklevel=2
        )
    return tuple(devices)


def concurrent_batches(devices: Devices) -> int:
    """How many batches run at once: JAX shows all of a CPU's cores as one device by default."""
    return max(1, cache.cores() // len(devices)) if devices[0].platform == "cpu" else 1


def memory_per_device(devices: Devices) -> float:
    """The bytes that are free on each device."""
    stats = devices[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"] - stats.get("bytes_in_use", 0)
    return free_memory() / len(devices)


def choose_batch_size(devices: Devices, simulation: Simulation, num_seeds: int) -> int:
    """A power of two for each device.

    Each size is a compilation. So it follows the number of seeds only where the spare seeds of a
    full batch would take long.
    """
    choices, lanes = tuning.for_platform(devices[0].platform), concurrent_batches(devices)
    scale = 1 if simulation.float64 else 0.5
    own, shared = scale * simulation.bytes_per_seed, scale * total_bytes(simulation.loop)
    memory = memory_per_device(devices)
    checks.fits_memory("a single seed of this job", shared + own, limit=memory)
    fitting = min((memory - shared) / (2 * lanes), choices.most_bytes) / own
    # Reading the shared features is paid once for each batch, so larger ones want larger batches.
    efficient = max(max(choices.comfortable_bytes, shared / 2) / own, simulation.smallest_batch)
    share = -(-num_seeds // (len(devices) * lanes))
    # Spare seeds cost their work, and their curves are copied to the host with the others.
    curves = _IDLE_POINTS / simulation.loop.checkpoints.size
    useful = max(min(choices.idle_work / (scale * simulation.work), curves), 2 * share - 1)
    size = int(min(fitting, efficient, useful, choices.largest_batch))
    return len(devices) * 2 ** (max(size, 1).bit_length() - 1)


def compile_batch(loop: Loop, size: int, devices: Devices) -> Program:
    """A function from the bits of `size` runs' keys to their outcomes, in the current precision.

    `size` is a multiple of the number of devices.
    """
    shared, keys = _put([loop], placement(devices)), np.zeros((size, 2), np.uint32)
    effort: cache.Effort = "high" if loop.heavy else "normal"
    with _without_garbage_collection():
        return Program(
            lambda stage, loop, key: loop(key, stage), shared, keys, devices, loop.version(), effort
        )


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Tracing makes many objects that all stay alive. Searching them took a tenth of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _put(tree: Any, place: Any) -> Any:
    purpose = place, jnp.result_type(float)
    return jax.tree.map(lambda x: remembered(x, purpose, lambda: jax.device_put(x, place)), tree)
