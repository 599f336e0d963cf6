"""A table's transitions without their order. Each (x, a) is one row of the regression."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks
from jsparserl.common.arrays import shaped
from jsparserl.common.pytree import Array, is_traced, look_up, static
from jsparserl.common.scatter import sums_by_place
from jsparserl.core.data.base import Batch
from jsparserl.regressors.rows import Targets

_CELLS = (-3, -2, -1)


class Counts(Batch):
    """How often each transition of a tabular MDP happened. Folds stack along a first axis."""

    tallies: Array  # [..., K, S, A], by outcome
    _successors: Array | None = None  # [K, S, A]; it is part of the dynamics, so not for agents
    # Only where the rewards are unknown:
    rewards: Array | None = None  # [..., K, S, A]: the total of each cell's rewards
    reward_squares: Array | None = None  # [...]: Σ (r − the fold's mean reward)²

    @classmethod
    def from_dense(cls, counts: Any, rewards: Any = None) -> "Counts":
        """From counts, or any weights, of shape [..., S, A, S].

        Where the rewards are unknown, `rewards[S, A]` are what each visit earned.
        """
        counts = np.ma.filled(counts.astype(float), np.nan) if np.ma.is_masked(counts) else counts
        data = cls(jnp.moveaxis(jnp.asarray(counts), -1, -3))
        if rewards is None:
            return data
        rewards = shaped("rewards", rewards, "[S, A]", data.tallies.shape[-2:])
        return data.earning(jnp.broadcast_to(rewards, data.tallies.shape))

    def earning(self, means: Array, within: Array | float = 0.0) -> "Counts":
        """With each cell's mean reward, and each fold's Σ (r − its cell's mean)² in `within`."""
        paid = self.replace(rewards=self.tallies * means)
        between = self.tallies * (means - paid._mean_reward()[..., None, None, None]) ** 2
        return paid.replace(reward_squares=within + between.sum(axis=_CELLS))

    def fold(self, index: Array | int) -> "Counts":
        """One of the stacked folds."""
        fold = Batch.fold(self.replace(_successors=None), index)
        return fold.replace(_successors=self._successors)

    def pooled(self) -> "Counts":
        return functools.reduce(Counts.__add__, map(self.fold, range(self.num_folds)))

    def __add__(self, other: "Counts | Visits") -> "Counts":
        if not (isinstance(other, Counts) and self._has_outcomes_of(other)):
            mine, theirs = self.by_next_state(), other.by_next_state()
            if not mine._has_outcomes_of(theirs):
                shapes = (list(part.dense().shape) for part in (mine, theirs))
                raise ValueError("counts of {} and {} are of different MDPs".format(*shapes))
            return mine + theirs
        both = self.replace(tallies=self.tallies + other.tallies)
        if self.rewards is None and other.rewards is None:
            return both
        if self.rewards is None or other.rewards is None:
            raise ValueError("counts with rewards cannot be added to counts without")
        both = both.replace(rewards=self.rewards + other.rewards)
        squares = (part._squares_about(both._mean_reward()) for part in (self, other))
        return both.replace(reward_squares=sum(squares))

    def weights(self) -> Array:
        """The visits to each (x, a), flattened to [S·A]."""
        return self.tallies.sum(axis=0, dtype=self.tallies.dtype).reshape(-1)

    def total(self, values: Array) -> Array:
        """Σ y over each (x, a)'s visits, flattened to [S·A]."""
        cells = self.tallies.astype(values.dtype) * self._landed(values)
        return jnp.sum(cells if self.rewards is None else cells + self.rewards, axis=0).reshape(-1)

    def targets(self, values: Array) -> Targets:
        def powers(centre: Array, power: int) -> Array:
            return (self.squares if power == 2 else self._fourths)(values, centre)

        return Targets(self.total(values), powers)

    def squares(self, values: Array, centre: Array) -> Array:
        """Σ (y − centre)² over all the transitions."""
        if self.rewards is None or self.reward_squares is None:
            return self.total((values - centre) ** 2).sum()
        mean = self._mean_reward()  # y − centre = (r − mean) + rest
        rest, excess = self._landed(values - centre + mean), self.rewards - self.tallies * mean
        return jnp.maximum(
            jnp.sum(rest * (2 * excess + self.tallies * rest)) + self.reward_squares, 0
        )

    def _fourths(self, values: Array, centre: Array) -> Array:
        """Each cell's rewards count as their mean."""
        tallies, errors = self.tallies.astype(values.dtype), self._landed(values - centre)
        if self.rewards is not None:
            errors += self.rewards / jnp.where(tallies > 0, tallies, 1)
        return jnp.sum(tallies * errors**4)

    def by_next_state(self) -> "Counts":
        """The same, with outcome k standing for state k."""
        if self._successors is None:
            return self
        tallies, rewards = jax.tree.map(
            lambda cells: jnp.moveaxis(self.replace(tallies=cells).dense(), -1, -3),
            (self.tallies, self.rewards),
        )
        return Counts(tallies, None, rewards, self.reward_squares)

    def dense(self) -> Array:
        """As [..., S, A, S]."""
        if self._successors is None:
            return jnp.moveaxis(self.tallies, -3, -1)
        *folds, _, states, actions = self.tallies.shape
        table = _empty_table(folds, states, actions, self.tallies.dtype)
        _, x, a = np.ogrid[:1, :states, :actions]
        return table.at[..., x, a, self._successors].add(self.tallies)

    def _landed(self, values: Array) -> Array:
        return values[:, None, None] if self._successors is None else values[self._successors]

    def _mean_reward(self) -> Array:
        size = self.tallies.sum(axis=_CELLS)
        return jnp.asarray(self.rewards).sum(axis=_CELLS) / jnp.where(size > 0, size, 1)

    def _squares_about(self, centre: Array) -> Array:
        shift = self.tallies.sum(axis=_CELLS) * (self._mean_reward() - centre) ** 2
        return jnp.asarray(self.reward_squares) + shift

    def _has_outcomes_of(self, other: "Counts") -> bool:
        """Whether outcome k surely stands for the same next state in both."""
        layouts: Any = self._successors, other._successors
        same = layouts[0] is layouts[1] or (not is_traced(layouts) and np.array_equal(*layouts))
        return same and self.tallies.shape[-3:] == other.tallies.shape[-3:]


class Visits(Batch):
    """Stands in for `Counts` as a list, where their table would be mostly empty."""

    pairs: Array  # [..., n]: x·A + a
    next_states: Array  # [..., n]
    counts: Array  # [..., n]: 0 marks padding
    shape: tuple[int, int] = static()  # S and A
    rewards: Array | None = None  # [..., n]: of each visit, where the rewards are unknown

    def __add__(self, other: "Counts | Visits") -> "Counts | Visits":
        if isinstance(other, Visits) and other.shape == self.shape:
            return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1), self, other)
        return self.by_next_state() + other

    def by_next_state(self) -> Counts:
        """As a table."""
        if self.rewards is None:
            return Counts.from_dense(self.dense())
        totals, size = self.counts * self.rewards, self.counts.sum(axis=-1, keepdims=True)
        mean = totals.sum(axis=-1, keepdims=True) / jnp.where(size > 0, size, 1)
        squares = jnp.sum(self.counts * (self.rewards - mean) ** 2, axis=-1)
        tallies, paid = (
            jnp.moveaxis(x.dense(), -1, -3) for x in (self, self.replace(counts=totals))
        )
        return Counts(tallies, None, paid, squares)

    def weights(self) -> Array:
        return self._by_pair(self.counts)

    def total(self, values: Array) -> Array:
        return self._by_pair(self.counts.astype(values.dtype) * self._targets(values))

    def targets(self, values: Array) -> Targets:
        listed = Targets.of(self._targets(values), self.counts)
        return listed._replace(totals=self.total(values))

    def dense(self) -> Array:
        """As [..., S, A, S]."""
        if self.pairs.ndim > 1:
            return jax.vmap(Visits.dense)(self)
        table = _empty_table([], *self.shape, self.counts.dtype)
        return table.at[*jnp.divmod(self.pairs, self.shape[1]), self.next_states].add(self.counts)

    def _targets(self, values: Array) -> Array:
        landed = look_up(values, self.next_states)
        return landed if self.rewards is None else landed + self.rewards

    def _by_pair(self, amounts: Array) -> Array:
        return sums_by_place(self.pairs, amounts, self.shape[0] * self.shape[1])


def _empty_table(folds: list[int], states: int, actions: int, dtype: Any) -> jax.Array:
    shape = (*folds, states, actions, states)
    checks.fits_memory("a full table of counts", 8 * np.prod(shape, dtype=float))
    return jnp.zeros(shape, dtype)
