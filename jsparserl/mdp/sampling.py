"""The transitions of many episodes, by playing them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, categorical
from jsparserl.common.pytree import Array, add_at, look_up
from jsparserl.datasets.forms import Counts
from jsparserl.datasets.visits import Visits
from jsparserl.mdp.model import MDP


def _outcomes(mdp: Any) -> tuple[Array, Array | None]:
    """The probabilities and successors with the outcome first, [K, S, A]."""
    tables = (mdp.dynamics.probabilities, mdp.dynamics.successors)
    return jax.tree.map(lambda table: jnp.moveaxis(table, -1, 0), tables)


def cells(mdp: Any) -> int:
    """The size of one fold's table of counts."""
    return mdp.dynamics.probabilities.size


def no_counts(mdp: MDP) -> Counts:
    """One fold in which nothing has happened."""
    probabilities, successors = _outcomes(mdp)
    return Counts(jnp.zeros(probabilities.shape, int), successors)


def _player(key: Array, mdp: MDP, policy: Array, folds: int) -> Callable[[Array], Array]:
    """A function from episode numbers [R] to the cells of [K, S, A] that they hit, [H, F, R].

    A step is one look-up in an alias table of (outcome, action). Each episode has its own
    counter, so its draws do not depend on which others are played with it.
    """
    probabilities, successors = _outcomes(mdp)
    _, states, actions = probabilities.shape
    rules = policy.reshape(-1, states, actions)
    joint = rules[:, :, None, :] * jnp.moveaxis(probabilities, 0, 1)[None]
    joint = joint.reshape(len(rules) * states, -1)
    if states <= joint.shape[1]:  # one table serves both, which halves the code to compile
        first_row = jnp.pad(mdp.initial, (0, joint.shape[1] - states))[None]
        tables = starts = jax.vmap(categorical.alias_table)(jnp.concatenate([joint, first_row]))
    else:
        tables = jax.vmap(categorical.alias_table)(joint)
        starts = categorical.alias_table(mdp.initial)[None]
    stream = bits.key_bits(key)
    steps = np.arange(mdp.horizon + 1, dtype=np.uint32)[:, None, None]
    slots = steps + len(steps) * np.arange(folds, dtype=np.uint32)[None, :, None]

    def play(episodes: Array) -> Array:
        counters = jnp.broadcast_arrays(slots, episodes.astype(jnp.uint32)[None, None])
        words = bits.threefry(stream, *counters)[0]

        def begin() -> Array:
            return categorical.alias_draw(words[-1], starts, len(starts) - 1)

        # Even the first look-up is in the scan: with the cipher fused in, it would not vectorise.
        def advance(state: Array, time: Array) -> tuple[Array, Array]:
            state = jax.lax.cond(time == 0, begin, lambda: state)
            row = state + (len(rules) > 1) * time * states
            drawn = categorical.alias_draw(words[time], tables, row)
            outcome = jax.lax.div(drawn, np.int32(actions))
            cell = (outcome * states + state - outcome) * actions + drawn
            return outcome if successors is None else look_up(successors, cell), cell

        unset = jnp.zeros(words.shape[1:], jnp.int32)
        return jax.lax.scan(advance, unset, np.arange(mdp.horizon, dtype=np.int32))[1]

    return play


def play_counts(key: Array, mdp: MDP, policy: Array, lengths: Array, chunk: int = 16) -> Counts:
    """Plays `lengths[F]` episodes in each fold, `chunk` at a time, and tallies them."""
    probabilities, successors = _outcomes(mdp)
    play = _player(key, mdp, policy, len(lengths))
    offsets = probabilities.size * np.arange(len(lengths), dtype=np.int32)[None, :, None]

    def play_chunk(index: Array, tallies: Array) -> Array:
        episodes = index * chunk + jnp.arange(chunk, dtype=lengths.dtype)
        played = (episodes[None] < lengths[:, None]).astype(tallies.dtype)
        return add_at(tallies, play(episodes) + offsets, played[None])

    empty = jnp.zeros(len(lengths) * probabilities.size, int)
    tallies = jax.lax.fori_loop(0, -(-lengths.max() // chunk), play_chunk, empty)
    return Counts(tallies.reshape(len(lengths), *probabilities.shape), successors)


def play_visits(key: Array, mdp: MDP, policy: Array, lengths: Array, width: int) -> Visits:
    """The same episodes as `play_counts`, as a list. No fold may have more than `width`."""
    probabilities, successors = _outcomes(mdp)
    episodes = jnp.arange(width, dtype=lengths.dtype)
    hit = jnp.moveaxis(_player(key, mdp, policy, len(lengths))(episodes), 1, 0)
    played = jnp.broadcast_to((episodes[None] < lengths[:, None])[:, None], hit.shape)
    return Visits(hit, played, successors, probabilities.shape)
