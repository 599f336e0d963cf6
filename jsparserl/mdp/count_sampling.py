"""The transition counts of many episodes, drawn without playing them."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparserl.common.multinomial import multinomial
from jsparserl.common.pytree import Array
from jsparserl.datasets.forms import Counts
from jsparserl.mdp.model import MDP

# A binomial draw costs about as much as this many simulated transitions.
_TRANSITIONS_PER_BINOMIAL = 20


def _outcomes(mdp: Any) -> tuple[Array, Array | None]:
    """The probabilities and successors with the outcome first, [K, S, A]."""
    tables = (mdp.dynamics.probabilities, mdp.dynamics.successors)
    return jax.tree.map(lambda table: jnp.moveaxis(table, -1, 0), tables)


def _binomials(mdp: Any) -> tuple[int, int]:
    """The draws for one fold: step by step, and through the chain of states."""
    states, actions, outcomes = mdp.dynamics.probabilities.shape
    stepwise = mdp.horizon * states * actions * outcomes
    if mdp.dynamics.successors is not None:
        return stepwise, stepwise
    return stepwise, min(stepwise, states * states * (mdp.horizon + actions))


def counts_are_cheaper(mdp: MDP, episodes: int, draws: int, stationary: bool) -> bool:
    """Whether `draws` calls for one fold of counts cost less than playing the episodes."""
    return episodes * mdp.horizon > _TRANSITIONS_PER_BINOMIAL * draws * _binomials(mdp)[stationary]


def draw_counts(key: Array, mdp: MDP, policy: Array, lengths: Array) -> Counts:
    """Draws each fold's counts as a chain of multinomials, at a cost that is free of `lengths`."""
    probabilities, successors = _outcomes(mdp)
    stepwise, chained = _binomials(mdp)

    def by_steps(key: Array, first: Array) -> Array:
        def advance(carry: Any, stage: Any) -> tuple[Any, None]:
            present, tallies = carry
            choosing, moving = jax.random.split(stage[0])
            moved = multinomial(moving, multinomial(choosing, present, stage[1].T).T, probabilities)
            if successors is None:
                return (moved.sum(axis=(1, 2)), tallies + moved), None
            return (jnp.zeros_like(present).at[successors].add(moved), tallies + moved), None

        stages = (jax.random.split(key, mdp.horizon), mdp.known.per_stage(policy))
        return jax.lax.scan(advance, (first, jnp.zeros(probabilities.shape, int)), stages)[0][1]

    def by_chain(key: Array, first: Array) -> Array:
        # Given both of its states, a stationary policy's action does not depend on the stage.
        joint = probabilities * policy[None]
        chain = joint.sum(axis=-1)

        def advance(present: Array, key: Array) -> tuple[Array, Array]:
            moved = multinomial(key, present, chain)
            return moved.sum(axis=1), moved

        keys = jax.random.split(key, mdp.horizon + 1)
        moves = jax.lax.scan(advance, first, keys[1:])[1].sum(axis=0)
        return jnp.moveaxis(multinomial(keys[0], moves, jnp.moveaxis(joint, -1, 0)), 0, -1)

    def one_fold(key: Array, length: Array) -> Array:
        starting, moving = jax.random.split(key)
        continued = by_chain if policy.ndim == 2 and chained < stepwise else by_steps
        return continued(moving, multinomial(starting, length, mdp.initial))

    return Counts(jax.vmap(one_fold)(jax.random.split(key, len(lengths)), lengths), successors)
