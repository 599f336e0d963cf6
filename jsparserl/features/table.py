"""Tabular actions: every question is answered by enumeration."""

from typing import Any, cast

import chex
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, categorical, checks, ties
from jsparserl.common.arrays import SUM_TOLERANCE, distribution, real_array
from jsparserl.common.pytree import (
    Array,
    absolute,
    array_module,
    is_traced,
    matmul,
    namespace,
    static,
)
from jsparserl.features.base import FiniteFeatures
from jsparserl.regressors.solvers.design import Design, Identity, Matrix


class TableFeatures(FiniteFeatures):
    """A table of A actions in each of S states. Rules and scores are [S, A]."""

    rewards: Array  # [S, A]
    available: Array  # [S, A], bool
    matrix: Matrix | None  # φ with a row for each (x, a); None gives each its own indicator
    means: Array | None  # [d]: the columns' means, which rank the first working set
    indicators: bool = static()
    constant: Array | None = None  # [d]: the weights with φᵀc = 1 in `matrix`, or zeros

    @property
    def num_states(self) -> int:
        return self.rewards.shape[-2]

    @property
    def num_actions(self) -> int:
        """A."""
        return self.rewards.shape[-1]

    @property
    def dim(self) -> int:
        if self.matrix is None:
            return self.num_states * self.num_actions
        return self.matrix.transposed.shape[-2]

    @property
    def one_hot(self) -> bool:
        return self.indicators

    @property
    def features(self) -> Array:
        """φ as [S, A, d]."""
        if self.matrix is None:
            checks.fits_memory("a table of one-hot features", 8 * self.dim**2)
        rows = np.eye(self.dim) if self.matrix is None else self.matrix.transposed.T
        return rows.reshape(self.num_states, self.num_actions, self.dim)

    def table(self, user: str, reason: str = "") -> "TableFeatures":
        return self

    def reward_range(self) -> tuple[Array, Array]:
        if self.reward_bounds is not None:
            return self.reward_bounds[:2]
        where = namespace(self.rewards, self.available).where
        lowest = where(self.available, self.rewards, np.inf).min()
        return lowest, where(self.available, self.rewards, -np.inf).max()

    def constant_weights(self) -> Array:
        return np.ones(self.dim) if self.matrix is None else cast(Array, self.constant)

    def feature_sizes(self) -> Array:
        return np.ones(1) if self.matrix is None else cast(Array, self.matrix.scales)

    def column_means(self) -> Array | None:
        return self.means

    def without_vectors(self) -> "TableFeatures":
        table = TableFeatures(self.rewards, self.available, None, None, True)
        return table.replace(reward_bounds=self.reward_bounds)

    def score(self, weights: Array, fitted: Array | None = None) -> Array:
        chex.assert_shape(weights, (self.dim,))
        fitted = self.design().predict(weights) if fitted is None else fitted
        return fitted.reshape(self.rewards.shape)

    def q_table(self, score: Array) -> Array:
        where = array_module(self.rewards, self.available, score).where
        return where(self.available, self.rewards + score, -np.inf)

    def best(self, score: Array) -> Array:
        return self.q_table(score).max(axis=-1)

    def mixed(self, share: Array, one: Array, other: Array) -> Array:
        one, other = jnp.broadcast_arrays(one, other)
        return share * one + (1 - share) * other

    def greedy(self, score: Array, slack: Array | float = 0.0) -> Array:
        chosen = self.available & (self.gaps(score, slack) == 0)
        return ties.uniform_over(chosen.astype(score.dtype))

    def uniform(self) -> Array:
        # A look-up, since a GPU's division is approximate, and the last bit can change a draw.
        shares = 1 / np.maximum(np.arange(self.num_actions + 1), 1)
        shares = namespace(self.available).asarray(shares)[self.available.sum(axis=-1)]
        return self.available * shares[:, None]

    def mean(self, rule: Array, score: Array, rewarded: bool = False) -> Array:
        chex.assert_equal_shape([rule, score, self.rewards])
        return (rule * (self.rewards + score if rewarded else score)).sum(axis=-1)

    def gaps(self, score: Array, slack: Array | float) -> Array:
        chex.assert_equal_shape([score, self.rewards])
        best = self.best(score)[:, None]
        gaps = best - (self.rewards + score)
        size = absolute(best) + absolute(self.rewards) + absolute(score)
        return array_module(gaps).where(ties.is_tied(gaps, size, slack) | ~self.available, 0, gaps)

    def mean_gap(self, rule: Array, gaps: Array) -> Array:
        return self.mean(rule, gaps)

    def sample(self, key: Array, rule: Array, state: Array) -> Array:
        return categorical.draw(bits.random_bits(key, ()), rule[state])

    def numbered(self, entries: Array) -> Array:
        return jnp.where(self.available, entries, jnp.nan)

    def feature(self, state: Array, action: Array) -> Array:
        """φ(state, action), [d]."""
        row = state * self.num_actions + action
        if self.matrix is None:
            return (jnp.arange(self.dim) == row).astype(self.rewards.dtype)
        return self.matrix.transposed[:, row]

    def second_moment(self, rule: Array, occupancy: Array) -> Array:
        """Σₓ occupancy(x)·E φφᵀ, [d, d]."""
        weights = (occupancy[:, None] * rule).reshape(-1)
        if self.matrix is None:
            return jnp.diag(weights)
        return matmul(self.matrix.transposed * weights[None], self.matrix.transposed.T)

    def design(self, fold: Any = None) -> Design:
        return Identity(self.dim) if self.matrix is None else self.matrix

    def is_valid(self, policy: Array) -> Array:
        available = jnp.broadcast_to(self.available, policy.shape)
        allowed = jnp.where(available, policy >= 0, policy == 0)
        sums = jnp.sum(jnp.where(allowed, policy, jnp.inf), axis=-1)
        return jnp.all(jnp.abs(sums - 1) <= SUM_TOLERANCE)

    def checked(self, policy: Any, horizon: int, name: str = "policy") -> Array:
        policy, shape = real_array(name, policy), self.rewards.shape
        if policy.shape not in (shape, (horizon, *shape)):
            raise ValueError(
                f"{name} must be probabilities of shape [S, A] = {list(shape)} or "
                f"[H, S, A] = {[horizon, *shape]}, got {list(policy.shape)}"
            )
        policy = distribution(name, policy)
        if not is_traced(policy, self.available):
            misplaced = (policy > 0) & ~np.asarray(self.available)
            if misplaced.any():
                place = checks.entry(name, checks.first_place(misplaced))
                raise ValueError(f"{place} gives weight to an action that is not available")
        return policy

    def __str__(self) -> str:
        return str(self.num_actions)
