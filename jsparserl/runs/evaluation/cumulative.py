"""Cumulative regret at a few checkpoints."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks
from jsparserl.common.pytree import Array

MAX_CHECKPOINTS = 1_000_000
_DEFAULT_CHECKPOINTS = 48


class CumulativeRegret(NamedTuple):
    """The regret so far."""

    curve: Array  # [C]
    played: Array
    total: Array
    lost: Array  # what rounding dropped from `total`: float32 would drift over many phases

    @classmethod
    def open(cls, checkpoints: Array) -> "CumulativeRegret":
        """Before the first episode."""
        zero = jnp.zeros(())
        return cls(jnp.zeros(checkpoints.shape), jnp.zeros((), checkpoints.dtype), zero, zero)

    def accumulate(self, checkpoints: Array, length: Array, gap: Array) -> "CumulativeRegret":
        """Adds `length` episodes. Each has a regret of `gap`, or the n-th has `gap[n]`."""
        if gap.ndim == 0:
            inside = jnp.minimum(checkpoints - self.played, length).astype(gap.dtype)
            return self._add(checkpoints, length, inside * gap, length.astype(gap.dtype) * gap)
        running = jnp.cumsum(jnp.where(jnp.arange(len(gap)) < length, gap, 0))
        inside = jnp.clip(checkpoints - self.played, 1, len(gap))
        return self._add(checkpoints, length, running[inside - 1], running[-1])

    def _add(
        self, checkpoints: Array, length: Array, so_far: Array, whole: Array
    ) -> "CumulativeRegret":
        reached = (checkpoints > self.played) & (length > 0)
        curve = jnp.where(reached, self.total + (so_far + self.lost), self.curve)
        added = jnp.where(length > 0, whole, 0) + self.lost
        total = self.total + added
        return CumulativeRegret(curve, self.played + length, total, added - (total - self.total))


def choose_checkpoints(wanted: Any, episodes: int) -> np.ndarray:
    """Sorted episode numbers that end at N.

    None gives some that suit both linear and logarithmic axes, and a count so many even ones.
    """
    if wanted is None:
        logarithmic = np.geomspace(1, episodes, 18)[:-1]
        points = [*_evenly(_DEFAULT_CHECKPOINTS - 17, episodes), *np.round(logarithmic)]
    elif np.ndim(wanted) == 0:
        points = _evenly(checks.count("checkpoints", wanted, most=MAX_CHECKPOINTS), episodes)
    else:
        checks.count("the number of checkpoints", len(wanted), least=0, most=MAX_CHECKPOINTS)
        points = [checks.count("a checkpoint", point, most=episodes) for point in wanted]
    return np.unique(np.array([*points, episodes], np.int64))


def _evenly(number: int, episodes: int) -> list[int]:
    return [-(-episodes * k // number) for k in range(1, number + 1)]


def padded(checkpoints: np.ndarray) -> np.ndarray:
    """Repeats the last one, so that runs of different lengths share a compilation."""
    return np.pad(checkpoints, (0, -len(checkpoints) % _DEFAULT_CHECKPOINTS), mode="edge")
