"""Every choice that differs between CPUs and accelerators. They decide speed, never the answer.

A CPU wants no wasted arithmetic and data that stays in its caches. An accelerator wants all of its
units busy, and few loops of unknown length: it waits for the host at each turn of one.
"""

from typing import NamedTuple

import jax


class Tuning(NamedTuple):
    """One kind of device's choices."""

    whole_batch: int  # up to this size, one pass of a queue serves all; beyond it, a quarter
    free_weight: int  # how many times heavier than usual a step may be before a pass serves fewer
    steps_per_check: int  # FISTA's iterations between two looks at its stopping rule
    one_heavy_seed: bool  # whether seeds with large states run one by one, to stay in the cache
    skips_zeros: bool  # whether a product loops over only the columns that have a weight
    largest_batch: int  # seeds on one device
    comfortable_bytes: float  # a batch grows until its seeds' own data is this large
    most_bytes: float
    idle_work: float  # bytes that spare seeds may touch, so that a batch keeps its compiled size

    def queue_slots(self, batch: int, weight: int) -> int:
        """The problems that one pass serves, with a step of this weight."""
        slots = batch if batch <= self.whole_batch else batch // 4
        return -(-slots // max(1, weight // self.free_weight))


CPU = Tuning(
    whole_batch=32,
    free_weight=1,
    steps_per_check=1,
    one_heavy_seed=True,
    skips_zeros=True,
    largest_batch=256,
    comfortable_bytes=28e6,  # glibc maps blocks of over 32 MB afresh at every call
    most_bytes=400e6,
    idle_work=5e7,
)
ACCELERATOR = Tuning(
    whole_batch=2**24,
    free_weight=8,
    steps_per_check=32,
    one_heavy_seed=False,
    skips_zeros=False,
    largest_batch=65_536,
    comfortable_bytes=float("inf"),
    most_bytes=float("inf"),
    idle_work=2e9,
)


def for_platform(platform: str | None = None) -> Tuning:
    """The choices for "cpu", "gpu" or "tpu"; by default for JAX's default backend."""
    return CPU if (platform or jax.default_backend()) == "cpu" else ACCELERATOR
