"""Where seeds run, and how many at a time."""

import functools
import os
import warnings
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, PartitionSpec

from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.runs.simulation import Outcome

# On a CPU a batch should fill the vector units. It is halved if it would pass the largest block
# that glibc's allocator keeps for reuse: beyond that, every batch faults its memory in afresh.
_CPU_BATCH = 256
_REUSED_BYTES = 32 * 2**20
_CPU_BATCH_BYTES = 400e6
_ACCELERATOR_BATCH = 65_536


def choose_devices(float64: bool) -> tuple[Any, ...]:
    """All local devices of the default backend."""
    devices = jax.local_devices()
    if float64 and devices[0].platform == "tpu":
        warnings.warn(
            "this job needs float64, which TPUs lack, so it runs on the CPU", stacklevel=2
        )
        devices = jax.local_devices(backend="cpu")
    return tuple(devices)


def concurrent_batches(devices: tuple[Any, ...]) -> int:
    """How many batches run at once: JAX shows all of a CPU's cores as one device by default."""
    if devices[0].platform != "cpu":
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // len(devices))


def memory_per_device(devices: tuple[Any, ...]) -> float:
    """The bytes that one device's part of a batch may use."""
    stats = devices[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"] - stats.get("bytes_in_use", 0)
    return checks.free_memory() / len(devices)


def choose_batch_size(
    devices: tuple[Any, ...], bytes_per_seed: int, shared_bytes: int, num_seeds: int
) -> int:
    """A power of two for each device: what fits its memory, and no more than the seeds fill."""
    memory, lanes = memory_per_device(devices), concurrent_batches(devices)
    checks.fits_memory("a single seed of this job", shared_bytes + bytes_per_seed, limit=memory)
    budget, most = (memory - shared_bytes) / (2 * lanes), _ACCELERATOR_BATCH
    if devices[0].platform == "cpu":
        budget = min(budget, _CPU_BATCH_BYTES)
        most = _CPU_BATCH if _CPU_BATCH * bytes_per_seed <= _REUSED_BYTES else _CPU_BATCH // 2
    fitting = max(1, int(budget // bytes_per_seed))
    share = -(-num_seeds // (len(devices) * lanes))
    powers = (fitting.bit_length() - 1, (share - 1).bit_length())
    return len(devices) * min(most, 2 ** min(powers))


@functools.lru_cache(maxsize=64)
def batch_function(program: Callable[[Array, Any], Outcome], devices: tuple[Any, ...]) -> Any:
    """The jitted function (root key's words, seed indices, inputs) -> Outcome."""

    def run_batch(root: Array, indices: Array, inputs: Any) -> Outcome:
        key = jax.random.wrap_key_data(root, impl="threefry2x32")
        with jax.default_matmul_precision("highest"), jax.threefry_partitionable(True):
            return jax.vmap(lambda index: program(jax.random.fold_in(key, index), inputs))(indices)

    if len(devices) == 1:
        return jax.jit(run_batch)
    seeds, whole = PartitionSpec("seeds"), PartitionSpec()
    specs: dict[str, Any] = {"in_specs": (whole, seeds, whole), "out_specs": seeds}
    return jax.jit(jax.shard_map(run_batch, mesh=mesh_of(devices), check_vma=False, **specs))


@functools.lru_cache(maxsize=64)
def working_memory(executable: Any) -> int:
    """The bytes that a compiled batch takes on each device, which XLA is slow to work out."""
    usage = executable.get_compiled_memory_stats()
    return usage.temp_size_in_bytes + usage.output_size_in_bytes


def mesh_of(devices: tuple[Any, ...]) -> Mesh:
    """The devices along one axis of seeds."""
    return Mesh(list(devices), ("seeds",), axis_types=(AxisType.Auto,))


def replicate(tree: Any, devices: tuple[Any, ...]) -> Any:
    """Copies arrays to every device, in the current precision."""
    if len(devices) == 1:
        return jax.device_put(tree, devices[0])
    return jax.device_put(tree, jax.NamedSharding(mesh_of(devices), PartitionSpec()))
