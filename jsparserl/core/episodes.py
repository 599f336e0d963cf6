"""Playing a finite MDP, one episode at a time."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jsparserl.common import bits, categorical
from jsparserl.common.pytree import Array
from jsparserl.core.dynamics import Outcomes
from jsparserl.core.environment import Episode
from jsparserl.core.rewards import with_noise
from jsparserl.features.base import Policy


class State(NamedTuple):
    """Where an episode is."""

    index: Array  # type: ignore[assignment]  # it hides tuple.index
    time: Array  # the number of steps taken


@jax.jit
def reset(key: Array, mdp: Any) -> State:
    """The first state."""
    chex.assert_shape(mdp.initial, (mdp.num_states,))
    return State(categorical.draw(bits.random_bits(key, ()), mdp.initial), jnp.int32(0))


@jax.jit
def step(key: Array, mdp: Any, state: State, action: Any) -> tuple[State, Array, Array]:
    """The next state, the reward, and whether H steps have been taken."""
    actions, action = mdp.actions, jnp.asarray(action)
    index, reward = mdp.dynamics.sample(key, actions, state.index, action)
    reward = with_noise(key, mdp, reward)
    exists = (state.index >= 0) & (state.index < mdp.num_states)  # JAX clamps an index silently
    index, reward = jnp.where(exists, index, state.index), jnp.where(exists, reward, jnp.nan)
    time = state.time + 1
    return State(index.astype(state.index.dtype), time), reward, time >= mdp.horizon


@jax.jit
def rollout(key: Array, mdp: Any, policy: Policy) -> Episode:
    """One episode of a checked policy."""
    actions, dynamics = mdp.actions, mdp.dynamics
    first = reset(key, mdp).index
    randomness = bits.random_bits(key, (mdp.horizon, 2), stream=1)

    if isinstance(dynamics, Outcomes):
        # A step needs only its 64 random bits, and the running totals are shared by all episodes.
        rules, outcomes = map(categorical.cumulative, (policy, dynamics.probabilities))

        def act(pair: Array, rule: Any, state: Array) -> Any:
            action = categorical.locate(pair[0], rule[state])
            outcome = categorical.locate(pair[1], outcomes[state, action])
            return action, *dynamics.realise(actions, state, action, outcome)

    else:
        rules = policy

        def act(pair: Array, rule: Any, state: Array) -> Any:
            choosing, moving = jax.random.split(bits.as_key(pair))
            action = actions.sample(choosing, rule, state)
            return action, *dynamics.sample(moving, actions, state, action)

    stationary = actions.is_stationary(policy)

    def advance(state: Array, stage: Any) -> tuple[Array, Any]:
        action, following, reward = act(stage[0], rules if stationary else stage[1], state)
        return following, (following, action, reward)

    stages = (randomness, None if stationary else rules)
    _, (states, taken, rewards) = jax.lax.scan(advance, first, stages)
    return Episode(jnp.concatenate([first[None], states]), taken, with_noise(key, mdp, rewards))
