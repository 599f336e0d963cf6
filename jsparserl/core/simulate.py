"""`reset`, `step` and `rollout`: pure functions for one episode."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array
from jsparserl.core.environment import Environment
from jsparserl.core.guards import require_environment
from jsparserl.features.base import Policy


def reset(key: Array, mdp: Environment) -> Any:
    """Draws the first state.

    Returns:
        A `State` with `.index` and `.time`; for a simulator, `.state`, `.time` and `.terminated`.
    """
    return require_environment(mdp).reset(key)


def step(key: Array, mdp: Environment, state: Any, action: Any) -> tuple[Any, Array, Array]:
    """Takes one action, and returns (state, reward, done). It never resets.

    An action that the state lacks, or a state that the MDP lacks, stays with a reward of NaN.
    `done` is true after H steps, and once a simulator has terminated.
    """
    if not jnp.issubdtype(kind := jnp.result_type(*jax.tree.leaves(action)), jnp.integer):
        raise ValueError(f"action must be of an integer type, got {kind}")
    return require_environment(mdp).take_step(key, state, action)


def rollout(key: Array, mdp: Environment, policy: Policy) -> Any:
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
    return require_environment(mdp).rollout(key, policy)
