"""Listed actions: every question is answered by enumeration."""

from typing import Any

import chex
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, categorical, checks
from jsparserl.common.arrays import SUM_TOLERANCE, distribution, real_array
from jsparserl.common.pytree import Array, is_traced, matmul, namespace, static
from jsparserl.features.base import Features
from jsparserl.lasso.design import Design, Identity, Matrix

_TIE_ULPS = 2


class TableFeatures(Features):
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

    def reward_range(self) -> tuple[Array, Array]:
        where = namespace(self.rewards, self.available).where
        lowest = where(self.available, self.rewards, np.inf).min()
        return lowest, where(self.available, self.rewards, -np.inf).max()

    def constant_weights(self) -> Array:
        return np.ones(self.dim) if self.matrix is None else self.constant

    def feature_size(self) -> Array:
        return 1.0 if self.matrix is None else namespace(self).max(self.matrix.scales)

    def score(self, weights: Array, fitted: Array | None = None) -> Array:
        chex.assert_shape(weights, (self.dim,))
        fitted = self.design().predict(weights) if fitted is None else fitted
        return fitted.reshape(self.rewards.shape)

    def best(self, score: Array) -> Array:
        return jnp.max(jnp.where(self.available, self.rewards + score, -jnp.inf), axis=-1)

    def greedy(self, score: Array, slack: Array = 0.0) -> Array:
        chosen = (self.available & (self.advantages(score, slack) == 0)).astype(score.dtype)
        return chosen / chosen.sum(axis=-1, keepdims=True)

    def uniform(self) -> Array:
        chosen = self.available.astype(self.rewards.dtype)
        return chosen / chosen.sum(axis=-1, keepdims=True)

    def mean(self, rule: Array, score: Array) -> Array:
        chex.assert_equal_shape([rule, score, self.rewards])
        return jnp.sum(rule * score, axis=-1)

    def mean_reward(self, rule: Array) -> Array:
        return self.mean(rule, self.rewards)

    def advantages(self, score: Array, slack: Array) -> Array:
        chex.assert_equal_shape([score, self.rewards])
        best = self.best(score)[:, None]
        loss = best - (self.rewards + score)
        size = jnp.abs(best) + jnp.abs(self.rewards) + jnp.abs(score)
        tied = loss <= slack + _TIE_ULPS * jnp.finfo(loss.dtype).eps * size
        return jnp.where(tied | ~self.available, 0, loss)

    def shortfall(self, rule: Array, advantages: Array) -> Array:
        return self.mean(rule, advantages)

    def sample(self, key: Array, rule: Array, state: Array) -> Array:
        return categorical.draw(bits.words(key, ()), rule[state])

    def feature(self, state: Array, action: Array) -> Array:
        row = state * self.num_actions + action
        if self.matrix is None:
            return (jnp.arange(self.dim) == row).astype(self.rewards.dtype)
        return self.matrix.transposed[:, row]

    def second_moment(self, rule: Array, occupancy: Array) -> Array:
        weights = (occupancy[:, None] * rule).reshape(-1)
        if self.matrix is None:
            return jnp.diag(weights)
        return matmul(self.matrix.transposed * weights[None], self.matrix.transposed.T)

    def design(self, fold: Any = None) -> Design:
        return Identity(self.dim) if self.matrix is None else self.matrix

    def is_stationary(self, policy: Array) -> bool:
        return policy.ndim == 2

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

    def describe(self) -> str:
        return str(self.num_actions)
