"""`reset`, `step` and `rollout`: pure functions for one episode."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jsparserl.common import bits, categorical
from jsparserl.common.compilation.stages import call_cached
from jsparserl.common.pytree import Array
from jsparserl.core.dynamics import Outcomes
from jsparserl.core.guards import require_mdp
from jsparserl.core.model import MDP, Episode
from jsparserl.core.rewards import with_noise
from jsparserl.core.simulator import Simulator
from jsparserl.features.base import Policy


class State(NamedTuple):
    """Where an episode is."""

    index: Array  # type: ignore[assignment]  # it hides tuple.index
    time: Array  # the number of steps taken


def reset(key: Array, mdp: MDP | Simulator) -> Any:
    """Draws the first state.

    Returns:
        A `State` with `.index` and `.time`; for a simulator, `.state`, `.time` and `.terminated`.
    """
    return mdp.reset(key) if isinstance(mdp, Simulator) else _reset(key, mdp)


@jax.jit
def _reset(key: Array, mdp: MDP) -> State:
    chex.assert_shape(require_mdp(mdp).initial, (mdp.num_states,))
    return State(categorical.draw(bits.random_bits(key, ()), mdp.initial), jnp.int32(0))


def step(key: Array, mdp: MDP | Simulator, state: Any, action: Any) -> tuple[Any, Array, Array]:
    """Takes one action, and returns (state, reward, done). It never resets.

    An action that the state lacks, or a state that the MDP lacks, stays with a reward of NaN.
    `done` is true after H steps, and once a simulator has terminated.
    """
    if not jnp.issubdtype(kind := jnp.result_type(*jax.tree.leaves(action)), jnp.integer):
        raise ValueError(f"action must be of an integer type, got {kind}")
    if not isinstance(mdp, Simulator):
        return _step(key, mdp, state, action)
    return call_cached(_simulator_step, bits.key_bits(key), mdp, state, action)


@jax.jit
def _simulator_step(key: Array, env: Simulator, state: Any, action: Array) -> tuple[Any, ...]:
    chex.assert_shape([state.time, action], ())
    state, reward = env.step(key, state, action)
    return state, reward, state.terminated | (state.time >= env.horizon)


@jax.jit
def _step(key: Array, mdp: MDP, state: State, action: Any) -> tuple[State, Array, Array]:
    actions, action = require_mdp(mdp).actions, jnp.asarray(action)
    index, reward = mdp.dynamics.sample(key, actions, state.index, action)
    reward = with_noise(key, mdp, reward)
    exists = (state.index >= 0) & (state.index < mdp.num_states)  # JAX clamps an index silently
    index, reward = jnp.where(exists, index, state.index), jnp.where(exists, reward, jnp.nan)
    time = state.time + 1
    return State(index.astype(state.index.dtype), time), reward, time >= mdp.horizon


def rollout(key: Array, mdp: MDP | Simulator, policy: Policy) -> Any:
    """Plays one episode.

    Args:
        key: a JAX key.
        mdp: an MDP or a simulator.
        policy: for a table, probabilities [S, A] or [H, S, A]. For a simulator, a function
            (stage, state) -> probabilities [A] or an action's number.

    Returns:
        `.states[H+1]`, `.actions[H]` and `.rewards[H]`. A simulator adds `.terminated[H]`: after
        a termination its state stays, and the rewards are 0.
    """
    if isinstance(mdp, Simulator):
        return mdp.rollout(key, policy)
    return _rollout(key, mdp, require_mdp(mdp).checked_policy(policy))


@jax.jit
def _rollout(key: Array, mdp: MDP, policy: Policy) -> Episode:
    actions, dynamics = mdp.actions, mdp.dynamics
    first = _reset(key, mdp).index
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
