"""The search for a sufficient state among raw columns.

Columns are a sufficient state if the reward, the ending and their own next values depend on no
other column. Each round of the search does the first of these that changes anything:

1. Add the columns that a group Lasso finds to predict one of those targets.
2. Drop the weakest column from which no chain of predictions leads to the reward or the ending.
3. Add two columns that predict only by their product, or else a column that the action moves.
"""

from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array
from jsparserl.features.selection.evidence import Evidence
from jsparserl.features.selection.rows import Rows

CAPACITY = 12


class Selection(NamedTuple):
    """The columns that were kept."""

    columns: Array  # [capacity]: the strongest first, and then -1 for each empty slot
    scores: Array  # [capacity]: the evidence that each predicts another target; 1 is the bar
    overflow: Array  # whether more columns passed their test than there are slots


@partial(jax.jit, static_argnames=("num_actions", "capacity", "controlled"))
def select_state(
    states: Array,
    actions: Array,
    rewards: Array,
    next_states: Array,
    terminated: Array,
    weights: Array,
    episodes: Array,
    *,
    num_actions: int,
    capacity: int = CAPACITY,
    controlled: bool = False,
    start: Array | None = None,
    next_available: Array | None = None,
) -> Selection:
    """The columns on which the reward and the ending depend, now or through later states.

    Args:
        states: [n, p], in any units. The rows of an episode are in the order of time.
        actions: [n], numbered from 0.
        rewards: [n].
        next_states: [n, p], with NaN where they are unknown. Those after a termination are read
            only if `controlled`.
        terminated: [n].
        weights: [n]: how much each row counts, and 0 for padding.
        episodes: [n]: a number for each row's episode.
        num_actions: A.
        capacity: the most columns that it can keep.
        controlled: whether up to half of the slots may go to columns that the action moves,
            directly or through others. A learner needs them before it has seen what they lead to.
        start: the `columns` of an earlier selection, from which the search takes fewer rounds.
        next_available: [n, A], if some actions can be unavailable. What predicts them matters too.

    Returns:
        `.columns[capacity]`, padded with -1, their `.scores` and `.overflow`.
    """
    chex.assert_rank(states, 2)
    chex.assert_equal_shape([states, next_states])
    chex.assert_shape([actions, rewards, terminated, weights, episodes], states.shape[:1])
    states, ended = jnp.asarray(states, float), jnp.asarray(terminated, bool)
    indicators = actions[:, None] == jnp.arange(1, max(num_actions, 2))[None]
    outcomes = jnp.stack([jnp.asarray(rewards, float), ended.astype(float)], axis=1)
    if next_available is not None:
        outcomes = jnp.concatenate([outcomes, next_available | ended[:, None]], axis=1, dtype=float)
    changes = next_states - states
    known = (controlled | ~ended) & jnp.isfinite(changes).all(axis=1)
    with jax.numpy_rank_promotion("allow"):
        rows = Rows.of(states, changes, indicators, outcomes, known, weights, episodes)
        start = jnp.full(capacity, -1) if start is None else start
        if next_available is None:
            return _search(rows, start, controlled)

        # Two searches, so that the columns behind the reward and the ending get their slots first.
        def search(index: Array, earlier: Selection) -> Selection:
            counted = (jnp.arange(len(rows.outcomes)) < 2) | (index > 0)
            some = rows.replace(outcomes=rows.outcomes * counted[:, None])
            return _search(some, earlier.columns, controlled)

        return jax.lax.fori_loop(0, 2, search, _untested(start))


def _untested(columns: Array) -> Selection:
    return Selection(jnp.asarray(columns, jnp.int32), jnp.zeros(len(columns)), jnp.bool_(False))


class _Search(NamedTuple):
    held: Array
    dropped: Array  # [p]: these do not come back, so the search cannot go in circles
    found: Selection  # as it was before the last change
    changed: Array
    rounds: Array


def _search(rows: Rows, start: Array, controlled: bool) -> Selection:
    width, capacity = len(rows.columns), len(start)

    def advance(search: _Search) -> _Search:
        held, evidence = search.held, Evidence.of(rows, search.held)
        allowed = ~search.dropped & ~jnp.isin(jnp.arange(width), held)
        candidates, passed = evidence.entrants(allowed)
        grown = _added(held, candidates, passed)
        needed, scores = _needed(evidence, controlled)
        spare = (held >= 0) & ~needed
        weakest = jnp.argmin(jnp.where(spare, scores, jnp.inf))
        grows = jnp.any(grown != held)
        drops = ~grows & spare.any()
        after = jax.lax.cond(
            grows | drops,
            lambda: jnp.where(grows, grown, jnp.asarray(held).at[weakest].set(-1)),
            lambda: _widened(evidence, allowed, controlled),
        )
        order = jnp.argsort(jnp.where(needed, -scores, jnp.inf))
        kept = jnp.where(needed, held, -1)[order], jnp.where(needed, scores, 0)[order]
        dropped = search.dropped | (drops & (jnp.arange(width) == held[weakest]))
        found = Selection(*kept, passed.any() & jnp.all(held >= 0))
        return _Search(after, dropped, found, jnp.any(after != held), search.rounds + 1)

    nothing = _untested(start)
    return jax.lax.while_loop(
        lambda search: search.changed & (search.rounds < 3 * capacity),
        advance,
        _Search(nothing.columns, jnp.zeros(width, bool), nothing, jnp.bool_(True), jnp.int32(0)),
    ).found


def _needed(evidence: Evidence, controlled: bool) -> tuple[Array, Array]:
    """Which held columns belong to the state, and each one's strength on targets but itself."""
    of_columns, of_action = evidence.strengths()
    slots = len(of_columns)
    direct, onward = of_columns[:, :-slots].max(axis=1), of_columns[:, -slots:]
    edges, own = onward > 1, jnp.eye(slots, dtype=bool)  # from a column to a next value
    leads = jax.lax.fori_loop(
        0, slots.bit_length(), lambda _, x: jnp.any(x[:, :, None] & x[None], axis=1), edges | own
    )
    wanted = direct > 1
    if controlled:  # a noisy copy of a state is moved too, but its own value predicts nothing
        wanted |= jnp.any(leads & (of_action[-slots:, None] > 1), axis=0) & jnp.diagonal(edges)
    scores = jnp.maximum(direct, jnp.where(own, 0, onward).max(axis=1))
    return jnp.any(leads & wanted, axis=1) & (evidence.held >= 0), scores


def _widened(evidence: Evidence, allowed: Array, controlled: bool) -> Array:
    held = evidence.held
    pair, passes = evidence.best_pair(allowed)
    widened = _added(held, pair, passes.repeat(2))
    if not controlled:
        return widened
    follows = jnp.where(allowed & (2 * jnp.sum(held >= 0) < len(held)), evidence.followers(), 0)
    return jnp.where(passes, widened, _added(held, follows.argmax()[None], follows.max()[None] > 0))


def _added(held: Array, columns: Array, passed: Array) -> jax.Array:
    """With the columns that passed in its empty slots, as far as there are any."""
    turn = jnp.where(held < 0, jnp.cumsum(held < 0), -1)
    takes = (turn[:, None] == jnp.cumsum(passed)) & passed
    return jnp.where(takes.any(axis=1), columns[takes.argmax(axis=1)], held).astype(jnp.int32)
