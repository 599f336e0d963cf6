"""The gap and the rollout for phases of one episode, where every seed has its own policy.

They do the work of `ExactEvaluator` and `rollout` with the seeds along the last axis, for a
tabular MDP that all the seeds share.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, categorical, lanes
from jsparserl.common.arrays import SUM_TOLERANCE
from jsparserl.common.pytree import Array
from jsparserl.core.model import MDP, Episode
from jsparserl.core.rewards import with_noise
from jsparserl.runs.evaluation.exact import Estimate, ExactEvaluator


class EpisodeEvaluator(ExactEvaluator):
    """The same numbers."""

    def estimate(self, key: Array, mdp: MDP, policy: Array, rewards: Any) -> Estimate:
        rules = mdp.known.per_stage(policy).astype(float)
        return Estimate(_gap(mdp.dynamics, mdp.available, mdp.initial, self.gaps, rules))


@lanes.seeds_last
def _gap(
    dynamics: Any, available: Array, initial: jax.Array, action_gaps: Array, policy: Array
) -> Array:
    assert lanes.width(dynamics) == 1, "the seeds must share their MDP"

    table = jnp.moveaxis(dynamics.probabilities, 2, 0)
    product = lanes.times(table.reshape(len(table), -1, 1))

    def expect(values: jax.Array) -> Array:
        if dynamics.successors is None:
            return product(values).reshape(*available.shape[:2], -1)
        return lanes.total(dynamics.probabilities * values[dynamics.successors[..., 0]], axis=2)

    def back_up(carry: Any, stage: Any) -> tuple[Any, None]:
        (following, defects), (rule, losses) = carry, stage
        stray = lanes.total(jnp.abs(rule) - rule * allowed, axis=1)
        defect = jnp.where(stray > 0, jnp.inf, jnp.abs(lanes.total(rule, axis=1) - 1))
        gaps = lanes.total(rule * (losses + expect(following)), axis=1)
        return (gaps, jnp.maximum(defects, defect)), None

    allowed, zeros = available.astype(policy.dtype), jnp.zeros((len(initial), policy.shape[-1]))
    gaps, defects = lanes.scan(back_up, (zeros, zeros), (policy, action_gaps), reverse=True)[0]
    return jnp.where((defects <= SUM_TOLERANCE).all(axis=0), lanes.total(initial * gaps), jnp.nan)


def play_episode(key: Array, mdp: MDP, policy: Array) -> Episode:
    """One episode."""
    dynamics = mdp.outcomes
    totals = map(categorical.cumulative, (mdp.initial, dynamics.probabilities))
    halves, rules = tuple(bits.key_bits(key)), mdp.known.per_stage(policy)
    states, taken, outcomes = _walk(halves, *totals, dynamics.successors, rules)
    rewards = dynamics.realise(mdp.actions, states[:-1], taken, outcomes)[1]
    return Episode(states, taken, with_noise(key, mdp, rewards))


@lanes.seeds_last
def _walk(key: Any, starts: Array, moves: Array, successors: Any, policy: Array) -> Any:
    assert lanes.width(starts, moves, successors) == 1, "the seeds must share their MDP"
    horizon, states, actions, _ = policy.shape
    moves, successors = jax.tree.map(
        lambda x: x.reshape(states * actions, -1, 1), (moves, successors)
    )
    locate = jax.vmap(categorical.locate, in_axes=-1)

    def advance(state: jax.Array, stage: Any) -> tuple[jax.Array, Any]:
        rule, choosing, moving = stage
        action = jax.vmap(categorical.draw, in_axes=-1)(choosing, lanes.pick(rule, state))
        pair = jax.lax.optimization_barrier(state * actions + action)
        following = outcome = locate(moving, lanes.pick(moves, pair))
        if successors is not None:
            following = lanes.pick(lanes.pick(successors, pair)[:, None], outcome)[0]
        return following, (following, action, outcome)

    times = jnp.arange(horizon + 1, dtype=jnp.uint32)[:, None]
    choosing, moving = bits.threefry([half[None] for half in key], np.uint32(0), times)
    first = jax.vmap(categorical.locate, in_axes=(0, None))(moving[0], starts[:, 0])
    visited, *rest = lanes.scan(advance, first, (policy, choosing[1:], moving[1:]))[1]
    return jnp.concatenate([first[None], visited]), *rest
