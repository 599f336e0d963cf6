"""Where seeds run, how many at a time, and the compiled function that runs a batch of them."""

import contextlib
import functools
import gc
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, PartitionSpec

from jsparserl.common import checks, tuning
from jsparserl.common.compilation import cache
from jsparserl.common.compilation.arrays import remembered
from jsparserl.common.compilation.parts import Program, working_memory
from jsparserl.common.memory import free_memory
from jsparserl.common.pytree import Array, float64_devices, total_bytes
from jsparserl.runs.simulation import Loop, Outcome, Simulation

Devices = tuple[Any, ...]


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
    useful = max(choices.idle_work / (scale * simulation.work), 2 * share - 1)
    size = int(min(fitting, efficient, useful, choices.largest_batch))
    return len(devices) * 2 ** (max(size, 1).bit_length() - 1)


@jax.jit
def run_batch(loop: Loop, root: jax.Array, indices: Array) -> Outcome:
    """The runs with these indices, given the root key's bits."""
    key = jax.random.wrap_key_data(root, impl="threefry2x32")
    return jax.vmap(lambda index: loop(jax.random.fold_in(key, index)))(indices)


class CompiledBatch(NamedTuple):
    """`run_batch` for one number of seeds."""

    memory: int  # on each device
    bind: Callable[[], Callable[[np.ndarray], Outcome]]  # gives a function of the indices


def compile_batch(loop: Loop, root: Array, size: int, devices: Devices) -> CompiledBatch:
    """In the current precision. `size` is a multiple of the number of devices."""
    indices = np.zeros(size, np.uint32)
    effort: cache.Effort = "high" if loop.heavy else "normal"
    if len(devices) == 1:
        with _without_garbage_collection():
            program = Program(run_batch.trace(loop, root, indices), devices[0], True, effort)
        return CompiledBatch(
            program.memory(), lambda: program.bind(*_put((loop, root), devices[0]))
        )
    mesh, sharded = _sharded(devices)
    shared = _put((loop, root), jax.NamedSharding(mesh, PartitionSpec()))
    leaves, structure = jax.tree.flatten(shared)
    compiled = cache.executable(sharded.lower(structure, leaves, indices), devices, effort)
    return CompiledBatch(working_memory([compiled]), lambda: functools.partial(compiled, leaves))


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


@functools.cache
def _sharded(devices: Devices) -> tuple[Mesh, Any]:
    mesh = Mesh(list(devices), ("seeds",), axis_types=(AxisType.Auto,))
    seeds, whole = PartitionSpec("seeds"), PartitionSpec()

    def run(structure: Any, leaves: list[Array], indices: Array) -> Outcome:
        specs: dict[str, Any] = {"in_specs": (whole, whole, seeds), "out_specs": seeds}
        spread = jax.shard_map(run_batch, mesh=mesh, check_vma=False, **specs)
        return spread(*structure.unflatten(leaves), indices)

    return mesh, jax.jit(run, static_argnums=0)


def _put(tree: Any, place: Any) -> Any:
    purpose = place, jnp.result_type(float)
    return jax.tree.map(lambda x: remembered(x, purpose, lambda: jax.device_put(x, place)), tree)
