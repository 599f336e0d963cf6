"""The transition counts of many episodes, drawn without playing them.

Both methods are one scan over rounds, in each of which every fold and state splits its visitors
by a multinomial. With all rounds padded to one shape, XLA compiles the sampler only once.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.multinomial import multinomial
from jsparserl.common.pytree import Array
from jsparserl.core.data.counts import Counts
from jsparserl.core.model import MDP
from jsparserl.core.rewards import with_earnings

# Counts make the whole run float64, so they must save this many transitions for each binomial.
_TRANSITIONS_PER_BINOMIAL = 20
_PADDING_PER_BINOMIAL = 16  # the cells of padding that cost about as much as a draw


def _binomials(mdp: MDP) -> tuple[int, int]:
    """One fold's cost in binomial draws: step by step, and the least for a stationary policy."""
    states, actions, outcomes = mdp.outcomes.probabilities.shape
    stepwise = mdp.horizon * states * actions * outcomes
    if mdp.outcomes.successors is not None:
        return stepwise, stepwise
    padding = max(states - actions, 0) // _PADDING_PER_BINOMIAL
    return stepwise, min(stepwise, states * states * (mdp.horizon + actions + padding))


def counts_are_cheaper(mdp: MDP, episodes: int, draws: int, stationary: bool) -> bool:
    """Whether `draws` calls for one fold of counts cost less than playing the episodes."""
    return episodes * mdp.horizon > _TRANSITIONS_PER_BINOMIAL * draws * _binomials(mdp)[stationary]


def draw_counts(key: Array, mdp: MDP, policy: Array, lengths: Array) -> Counts:
    """Draws the counts of `lengths[F]` episodes in each fold, at a cost that is free of them."""
    stepwise, chained = _binomials(mdp)
    method = _by_chain if policy.ndim == 2 and chained < stepwise else _by_steps
    successors = mdp.outcomes.successors
    layout = None if successors is None else jnp.moveaxis(successors, -1, 0)
    return with_earnings(key, mdp, Counts(method(key, mdp, policy, lengths.astype(int)), layout))


def _split(key: Array, visitors: Array, size: int, choice: Array, *options: Array) -> Array:
    """Splits `visitors[F, S]` into [size, F, S] by one of several weights [≤ size, S or 1]."""
    padded = (jnp.pad(weights, ((0, size - len(weights)), (0, 0))) for weights in options)
    weights = jax.lax.select_n(choice.astype(jnp.int32), *jnp.broadcast_arrays(*padded))
    return multinomial(key, visitors, weights[:, None])


def _at_state_zero(lengths: Array, states: int) -> Array:
    """The visitors [F, S] of round 0, which moves them to their first states."""
    return lengths[:, None] * (np.arange(states) == 0)[None]


def _by_steps(key: Array, mdp: MDP, policy: Array, lengths: Array) -> Array:
    """Round h draws the actions and outcomes of stage h together. It returns [F, K, S, A]."""
    probabilities, successors = mdp.outcomes.probabilities, mdp.outcomes.successors
    states, actions, outcomes = probabilities.shape
    size, rules = actions * outcomes, jnp.asarray(mdp.known.per_stage(policy))
    keys, folds = jax.random.split(key, mdp.horizon + 1), len(lengths)
    fits = states <= size  # or else the first states need a draw of their own

    def advance(h: Array, carry: Any) -> Any:
        visitors, tallies = carry
        joint = (rules[jnp.maximum(h - 1, 0), :, :, None] * probabilities).reshape(states, size).T
        first = mdp.initial[:, None] if fits else joint
        drawn = _split(keys[h], visitors, size, h > 0, first, joint)
        moved = drawn.reshape(actions, outcomes, folds, states).transpose(2, 1, 3, 0)
        if successors is None:
            visitors = moved.sum(axis=(2, 3))
        else:
            visitors = jnp.zeros_like(visitors).at[:, jnp.moveaxis(successors, -1, 0)].add(moved)
        if fits:
            visitors = jnp.where(h > 0, visitors, drawn[:states, :, 0].T)
        return visitors, tallies + moved * (h > 0)

    if fits:
        visitors = _at_state_zero(lengths, states)
    else:
        visitors = multinomial(keys[0], lengths, mdp.initial[:, None]).T
    start = visitors, jnp.zeros((folds, outcomes, states, actions), int)
    return jax.lax.fori_loop(1 - fits, mdp.horizon + 1, advance, start)[1]


def _by_chain(key: Array, mdp: MDP, policy: Array, lengths: Array) -> Array:
    """Rounds 1 to H draw only the moves between states. It returns [F, S, S, A].

    Given both of its states, a stationary policy's action does not depend on the stage. So one
    more round for each next state draws the actions of all the moves into it.
    """
    joint = jnp.asarray(mdp.outcomes.probabilities * policy[:, :, None]).T  # [x′, a, x]
    (states, actions, _), folds = joint.shape, len(lengths)
    keys, chain = jax.random.split(key, mdp.horizon + 1 + states), joint.sum(axis=1)

    def advance(time: Array, carry: Any) -> Any:
        visitors, moves, tallies = carry
        kind = (time > 0).astype(int) + (time > mdp.horizon)
        target = jnp.maximum(time - mdp.horizon - 1, 0)
        visitors = jnp.where(kind == 2, moves[target], visitors)
        options = mdp.initial[:, None], chain, joint[target]
        drawn = _split(keys[time], visitors, max(states, actions), kind, *options)
        # What the first rounds write into the tallies is overwritten.
        tallies = jax.lax.dynamic_update_index_in_dim(tallies, drawn[:actions], target, 0)
        return drawn[:states].sum(axis=2).T, moves + drawn[:states] * (kind == 1), tallies

    moves, tallies = (
        jnp.zeros((states, folds, states), int),
        jnp.zeros((states, actions, folds, states), int),
    )
    start = _at_state_zero(lengths, states), moves, tallies
    return jax.lax.fori_loop(0, len(keys), advance, start)[2].transpose(2, 0, 3, 1)
