"""The rewards that a learner sees where they are unknown.

Each function may be given the key that drew the transitions: its noise is independent of them.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jsparserl.common import bits
from jsparserl.common.gamma import log_gammas
from jsparserl.common.pytree import Array
from jsparserl.core.data.counts import Counts

_STREAM = 2**31 - 1  # past those of the samplers


def with_noise(key: Array, mdp: Any, rewards: Array, visits: Array | int = 1) -> Array:
    """The mean of what so many visits earn, given their rewards without noise."""
    if mdp.hidden_rewards is None:
        return rewards
    normals = bits.normals(_keys(key)[0], rewards.shape)
    return rewards + mdp.hidden_rewards.noise * normals / jnp.sqrt(jnp.maximum(visits, 1))


def cell_rewards(mdp: Any) -> jax.Array:
    """The reward of each outcome without noise, [K, S, A]."""
    table = mdp.outcomes
    rewards = mdp.rewards[..., None] if table.rewards is None else table.rewards
    return jnp.moveaxis(jnp.broadcast_to(rewards, table.probabilities.shape), -1, 0)


def with_earnings(key: Array, mdp: Any, counts: Counts) -> Counts:
    """Folds of counts, with exactly the distribution of rewards that playing them would give.

    The mean of n Gaussian rewards is N(r, σ²/n). Their squared deviations from it are independent
    of it, and add up to σ²·χ² with n − 1 degrees of freedom.
    """
    if mdp.hidden_rewards is None:
        return counts
    tallies = counts.tallies
    means = with_noise(key, mdp, jnp.broadcast_to(cell_rewards(mdp), tallies.shape), tallies)
    freedom = jnp.maximum(tallies - 1, 0).sum(axis=(1, 2, 3))
    chi_square = 2 * jnp.exp(log_gammas(_keys(key)[1], freedom / 2))
    return counts.earning(means, mdp.hidden_rewards.noise**2 * chi_square)


def _keys(key: Array) -> Array:
    return bits.random_bits(key, (2, 2), _STREAM)
