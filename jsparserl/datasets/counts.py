"""A table's transitions without their order. Each (x, a) is one row of the regression."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks
from jsparserl.common.pytree import Array, is_traced, look_up, static
from jsparserl.common.scatter import sums_by_place
from jsparserl.datasets.base import Dataset


class Counts(Dataset):
    """How often each transition of a tabular MDP happened. Folds stack along a first axis."""

    tallies: Array  # [..., K, S, A], by outcome
    _successors: Array | None = None  # [K, S, A]; it is part of the dynamics, so not for agents

    @classmethod
    def from_dense(cls, counts: Any) -> "Counts":
        """From counts, or any weights, of shape [..., S, A, S]."""
        counts = np.ma.filled(counts.astype(float), np.nan) if np.ma.is_masked(counts) else counts
        return cls(jnp.moveaxis(jnp.asarray(counts), -1, -3))

    def fold(self, index: Array | int) -> "Counts":
        """One of the stacked folds."""
        return self.replace(tallies=jnp.asarray(self.tallies)[index])

    def __add__(self, other: "Counts | Visits") -> "Counts":
        if isinstance(other, Counts) and self._has_outcomes_of(other):
            return self.replace(tallies=self.tallies + other.tallies)
        mine, theirs = self.dense(), other.dense()
        if mine.shape[-3:] != theirs.shape[-3:]:
            raise ValueError(
                f"counts of {list(mine.shape)} and {list(theirs.shape)} are of different MDPs"
            )
        return Counts.from_dense(mine + theirs)

    def weights(self) -> Array:
        """The visits to each (x, a), flattened to [S·A]."""
        return self.tallies.sum(axis=0, dtype=self.tallies.dtype).reshape(-1)

    def total(self, values: Array) -> Array:
        """Σ values(x′) over each (x, a)'s visits, flattened to [S·A]."""
        landed = values[:, None, None] if self._successors is None else values[self._successors]
        return jnp.sum(self.tallies.astype(values.dtype) * landed, axis=0).reshape(-1)

    def dense(self) -> Array:
        """As [..., S, A, S]."""
        if self._successors is None:
            return jnp.moveaxis(self.tallies, -3, -1)
        *folds, _, states, actions = self.tallies.shape
        table = _empty_table(folds, states, actions, self.tallies.dtype)
        _, x, a = np.ogrid[:1, :states, :actions]
        return table.at[..., x, a, self._successors].add(self.tallies)

    def _has_outcomes_of(self, other: "Counts") -> bool:
        """Whether outcome k surely stands for the same next state in both."""
        layouts: Any = self._successors, other._successors
        same = layouts[0] is layouts[1] or (not is_traced(layouts) and np.array_equal(*layouts))
        return same and self.tallies.shape[-3:] == other.tallies.shape[-3:]


class Visits(Dataset):
    """Stands in for `Counts` as a list, where their table would be mostly empty."""

    pairs: Array  # [..., n]: x·A + a
    next_states: Array  # [..., n]
    counts: Array  # [..., n]: 0 marks padding
    shape: tuple[int, int] = static()  # S and A

    @property
    def tallies(self) -> Array:
        """As in `Counts`."""
        return Counts.from_dense(self.dense()).tallies

    def __add__(self, other: "Counts | Visits") -> "Counts | Visits":
        if isinstance(other, Visits) and other.shape == self.shape:
            return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1), self, other)
        return Counts(self.tallies) + other

    def weights(self) -> Array:
        return self._by_pair(self.counts)

    def total(self, values: Array) -> Array:
        return self._by_pair(self._amounts(values))

    def grand_total(self, values: Array) -> Array:
        return self._amounts(values).sum()

    def dense(self) -> Array:
        """As [..., S, A, S]."""
        if self.pairs.ndim > 1:
            return jax.vmap(Visits.dense)(self)
        table = _empty_table([], *self.shape, self.counts.dtype)
        return table.at[*jnp.divmod(self.pairs, self.shape[1]), self.next_states].add(self.counts)

    def _amounts(self, values: Array) -> Array:
        return self.counts.astype(values.dtype) * look_up(values, self.next_states)

    def _by_pair(self, amounts: Array) -> Array:
        return sums_by_place(self.pairs, amounts, self.shape[0] * self.shape[1])


def _empty_table(folds: list[int], states: int, actions: int, dtype: Any) -> jax.Array:
    shape = (*folds, states, actions, states)
    checks.fits_memory("a full table of counts", 8 * np.prod(shape, dtype=float))
    return jnp.zeros(shape, dtype)
