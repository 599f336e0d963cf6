"""The transitions of many episodes of a tabular MDP, by playing them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, categorical
from jsparserl.common.pytree import Array, add_at, look_up
from jsparserl.core.data.counts import Counts, Visits
from jsparserl.core.model import MDP
from jsparserl.core.rewards import cell_rewards, with_earnings, with_noise


class AliasTables(NamedTuple):
    """A policy in an MDP, in the form in which a step is one look-up."""

    steps: Array  # for each rule and state, over (outcome, action)
    starts: Array  # one row, over the first state


def alias_tables(mdp: Any, policy: Array) -> AliasTables:
    """For a policy [S, A] or [H, S, A]."""
    states, actions, _ = mdp.dynamics.probabilities.shape
    rules = policy.reshape(-1, states, 1, actions)
    joint = rules * jnp.swapaxes(mdp.dynamics.probabilities, 1, 2)[None]
    joint, build = joint.reshape(len(rules) * states, -1), jax.vmap(categorical.alias_table)
    if states > joint.shape[1]:
        return AliasTables(build(joint), build(mdp.initial[None]))
    # Building both at once halves the code to compile.
    first_row = jnp.pad(mdp.initial, (0, joint.shape[1] - states))[None]
    tables = build(jnp.concatenate([joint, first_row]))
    return AliasTables(tables[:-1], tables[-1:])


def cells(mdp: Any) -> int:
    """The size of one fold's table of counts."""
    return mdp.dynamics.probabilities.size


def play_counts(key: Array, mdp: MDP, tables: AliasTables, lengths: Array, chunk: int) -> Counts:
    """Plays `lengths[F]` episodes in each fold, `chunk` at a time, and tallies them."""
    offsets = cells(mdp) * np.arange(len(lengths), dtype=np.int32)[None, :, None]

    def play_chunk(index: Array, tallies: jax.Array) -> Array:
        episodes = index * chunk + jnp.arange(chunk, dtype=lengths.dtype)
        played = (episodes[None] < lengths[:, None]).astype(tallies.dtype)
        hit = _play(key, mdp, tables, len(lengths), episodes)
        return add_at(tallies, hit + offsets, played[None])

    empty = jnp.zeros(len(lengths) * cells(mdp), int)
    tallies = jax.lax.fori_loop(0, -(-lengths.max() // chunk), play_chunk, empty)
    shape = len(lengths), -1, mdp.num_states, mdp.num_actions
    return with_earnings(key, mdp, Counts(tallies.reshape(shape), _successors(mdp)))


def play_visits(key: Array, mdp: MDP, tables: AliasTables, lengths: Array, width: int) -> Visits:
    """The same episodes as `play_counts`, as a list. No fold may have more than `width`."""
    folds, episodes = len(lengths), jnp.arange(width, dtype=lengths.dtype)
    hit = jnp.moveaxis(_play(key, mdp, tables, folds, episodes), 1, 0).reshape(folds, -1)
    played = jnp.tile(episodes[None] < lengths[:, None], mdp.horizon).astype(jnp.int32)
    pairs, successors = np.int32(mdp.num_states * mdp.num_actions), _successors(mdp)
    following = jax.lax.div(hit, pairs) if successors is None else look_up(successors, hit)
    visits = Visits(jax.lax.rem(hit, pairs), following, played, (mdp.num_states, mdp.num_actions))
    if mdp.known.rewards_known:
        return visits
    return visits.replace(rewards=played * with_noise(key, mdp, look_up(cell_rewards(mdp), hit)))


def _successors(mdp: Any) -> Array | None:
    """With the outcome first, [K, S, A]."""
    return jax.tree.map(lambda table: jnp.moveaxis(table, -1, 0), mdp.dynamics.successors)


def _play(key: Array, mdp: MDP, tables: AliasTables, folds: int, episodes: Array) -> Array:
    """The cells of [K, S, A] that the episodes with these numbers [R] hit, [H, F, R].

    Each episode has its own counter, so its draws do not depend on which others are played.
    """
    states, actions, successors = mdp.num_states, mdp.num_actions, _successors(mdp)
    steps = np.arange(mdp.horizon + 1, dtype=np.uint32)[:, None, None]
    slots = steps + len(steps) * np.arange(folds, dtype=np.uint32)[None, :, None]
    counters = jnp.broadcast_arrays(slots, episodes.astype(jnp.uint32)[None, None])
    random_bits = bits.threefry(bits.key_bits(key), *counters)[0]

    def begin() -> Array:
        return categorical.alias_draw(random_bits[-1], tables.starts, 0)

    # Even the first look-up is in the scan: with the cipher fused in, it would not vectorise.
    def advance(state: jax.Array, time: Array) -> tuple[jax.Array, Array]:
        state = jax.lax.cond(time == 0, begin, lambda: state)
        row = state + (len(tables.steps) > states) * time * states
        drawn = categorical.alias_draw(random_bits[time], tables.steps, row)
        outcome = jax.lax.div(drawn, np.int32(actions))
        cell = (outcome * states + state - outcome) * actions + drawn
        return outcome if successors is None else look_up(successors, cell), cell

    unset = jnp.zeros(random_bits.shape[1:], jnp.int32)
    return jax.lax.scan(advance, unset, np.arange(mdp.horizon, dtype=np.int32))[1]
