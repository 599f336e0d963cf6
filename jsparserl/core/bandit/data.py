"""A bandit on a data set: each round shows a random row, and each arm has its own weights on it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.pytree import Array
from jsparserl.core.bandit.model import Bandit, Context, Contexts
from jsparserl.features.constant_weights import constant_weights
from jsparserl.features.units import ColumnUnits


class DataContexts(Contexts):
    """The rows of X. Their `noise` is the rewards' own standard deviation, and none is added."""

    rows: Array  # [n, p]
    available: Array  # [n, K]

    @property
    def num_arms(self) -> int:
        return self.available.shape[1]

    @property
    def dim(self) -> int:
        return self.num_arms * self.rows.shape[1]

    @property
    def blocks(self) -> tuple[int, int]:
        return self.num_arms, self.rows.shape[1]

    def units(self) -> ColumnUnits:
        return ColumnUnits.of(self.rows, np.ones(len(self.rows)))

    def constant_weights(self) -> Array:
        return constant_weights(self.rows, np.ones(len(self.rows), bool), search=False)

    def largest_square(self) -> float:
        return float(np.einsum("ij,ij->i", self.rows, self.rows).max())

    def draw(self, key: Array) -> Context:
        number = jax.random.randint(key, (), 0, len(self.rows), jnp.int32)
        vectors = jnp.broadcast_to(jnp.asarray(self.rows)[number], self.blocks)
        return Context(vectors, number, jnp.asarray(self.available)[number], own_weights=True)


class DataBandit(Bandit):
    """Rewards come from a table, so they need not be linear, and there is no θ."""

    rewards: Array  # [n, K]; an arm that is not available holds its row's best reward

    @property
    def added_noise(self) -> Array | float:
        return 0.0

    def draw_theta(self, key: Array) -> None:
        return None

    def means(self, context: Context, theta: Any) -> Array:
        return jnp.asarray(self.rewards)[context.number]

    def optimal_value(self) -> float:
        return float(self.rewards.max(axis=1).mean())

    def sizes(self) -> dict[str, Any]:
        return {"contexts": len(self.rewards), "arms": self.num_arms, "features": self.dim}
