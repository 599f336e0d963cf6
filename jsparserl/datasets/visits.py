"""Counts kept as a list, for folds with fewer transitions than the table has cells."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.pytree import Array, Node, add_at, look_up, static
from jsparserl.datasets.forms import Counts


class Visits(Node):
    """Stands in for `Counts`, without the cost of clearing and reading a mostly empty table."""

    cells: Array  # [..., H, R]: places in [K, S, A]
    played: Array  # [..., H, R]: False for padding
    _successors: Array | None
    shape: tuple[int, int, int] = static()

    @property
    def tallies(self) -> Array:
        """As in `Counts`."""
        if self.cells.ndim > 2:
            return jax.vmap(lambda index: self.fold(index).tallies)(np.arange(len(self.cells)))
        empty = jnp.zeros(math.prod(self.shape), int)
        return add_at(empty, self.cells, self.played.astype(int)).reshape(self.shape)

    def fold(self, index: Array) -> "Visits":
        """One of the stacked folds."""
        return self.replace(cells=self.cells[index], played=self.played[index])

    def __add__(self, other: Any) -> Counts:
        return Counts(self.tallies + other.tallies, self._successors)

    def dense(self) -> Array:
        """One fold as [S, A, S]."""
        return Counts(self.tallies, self._successors).dense()

    def weights(self) -> Array:
        """The visits to each (x, a), flattened to [S·A]."""
        return self._by_row(self.played.astype(int))

    def total(self, values: Array) -> Array:
        """Σ values(x′) over each (x, a)'s visits, flattened to [S·A]."""

        def scattered() -> Array:
            outcomes = jax.lax.div(self.cells, np.int32(self.shape[1] * self.shape[2]))
            landed = outcomes if self._successors is None else look_up(self._successors, self.cells)
            return self._by_row(jnp.where(self.played, look_up(values, landed), 0))

        def tallied() -> Array:
            return Counts(self.tallies, self._successors).total(values)

        # Only a CPU adds scattered floats in a fixed order.
        return jax.lax.platform_dependent(cpu=scattered, default=tallied)

    def _by_row(self, amounts: Array) -> Array:
        rows = self.shape[1] * self.shape[2]
        empty = jnp.zeros(rows, amounts.dtype)
        return add_at(empty, jax.lax.rem(self.cells, np.int32(rows)), amounts)
