"""Transitions and rewards as other tools lay them out, brought to the order [S, A, ·]."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from jsparserl.common import checks
from jsparserl.common.arrays import real_array
from jsparserl.common.containers import REAL_KINDS, is_sparse
from jsparserl.common.pytree import Array


class Tables(NamedTuple):
    """The arguments of `from_arrays` whose layout can vary, as dense arrays."""

    transitions: Array | None  # [S, A, S], or [S, A, K] beside successors
    rewards: Array  # [S], [S, A], or the shape of transitions
    successors: Any


def standard_layout(transitions: Any, rewards: Any, successors: Any) -> Tables:
    """Reorders dense tables, and lists the successors of sparse ones. Entries are not checked."""
    if successors is None and (is_sparse(transitions) or _is_sparse_list(transitions)):
        pairs = _pair_rows("transitions", transitions)
        return _from_sparse(pairs, rewards, by_action=_is_sparse_list(transitions))
    if transitions is not None:
        transitions = real_array("transitions", transitions, finite=False)
    if successors is not None:
        return Tables(transitions, real_array("rewards", rewards, finite=False), successors)
    if transitions is not None:
        transitions = _state_action_state(transitions)
    return Tables(transitions, _dense_rewards(rewards), None)


def _state_action_state(table: Array) -> Array:
    """[S, A, S] from [A, S, S], the Python toolboxes' order, or from [S, S, A], MATLAB's."""
    order = _axis_order(table.shape)
    return table if order in (None, (0, 1, 2)) else table.transpose(order).copy()


def _axis_order(shape: tuple[int, ...]) -> Any:
    """The places of a table's axes of states, actions and next states, or None if none fit."""
    orders = [(0, 1, 2), (1, 0, 2), (0, 2, 1)] if len(shape) == 3 else []
    return next((order for order in orders if shape[order[0]] == shape[order[2]]), None)


def _dense_rewards(rewards: Any) -> Array:
    if _is_sparse_list(rewards):
        rows = _pair_rows("rewards", rewards)
        return real_array("rewards", rows, finite=False).reshape(rows.shape[1], -1, rows.shape[1])
    return _state_action_state(real_array("rewards", rewards, finite=False))


def _is_sparse_list(table: Any) -> bool:
    """Also an array of objects, as which the MDP toolboxes and MATLAB's cells hold matrices."""
    is_list = isinstance(table, list | tuple) or (
        isinstance(table, np.ndarray) and table.dtype == object and table.ndim == 1
    )
    return is_list and any(map(is_sparse, table))


def _pair_rows(name: str, table: Any) -> Any:
    """A sparse table as one CSR array [S·A, S], whose row x·A + a belongs to (x, a)."""
    from scipy import sparse  # here, so that dense tables need not wait for it

    if is_sparse(table):
        entries = sparse.coo_array(table)
        shape, places, values = entries.shape, entries.coords, entries.data
    else:
        parts = [
            sparse.coo_array(x if is_sparse(x) else real_array(name, x, finite=False))
            for x in table
        ]
        size = parts[0].shape[-1]
        if odd := [a for a, part in enumerate(parts) if part.shape != (size, size)]:
            raise ValueError(
                f"a list of sparse {name} needs a matrix [S, S] for each action, but "
                f"{name}[{odd[0]}] has shape {list(parts[odd[0]].shape)}"
            )
        entries = sparse.vstack(parts, format="coo")
        action, state = divmod(entries.row, size)
        shape, places, values = (size, len(parts), size), (state, action, entries.col), entries.data
    if values.dtype.kind not in REAL_KINDS:
        raise ValueError(f"{name} must hold real numbers, got {values.dtype}")
    state, action, following, states, actions = _three_axes(name, shape, places)
    rows = state.astype(np.int64) * actions + action
    pairs = sparse.csr_array((values.astype(float), (rows, following)), (states * actions, states))
    pairs.eliminate_zeros()
    return pairs


def _three_axes(name: str, shape: tuple[int, ...], places: tuple[Array, ...]) -> tuple[Any, ...]:
    """The entries' states, actions and next states, and then S and A."""
    if len(shape) == 2 and min(shape) > 0 and shape[0] % shape[1] == 0:
        states, actions = shape[1], shape[0] // shape[1]
        if min(states, actions) > 1:
            warnings.warn(
                f"sparse {name} of shape {list(shape)} are read with (x, a) in row x·{actions} + "
                "a, which is wrong for matrices stacked action by action. To leave no doubt, pass "
                "a list with a matrix [S, S] for each action",
                stacklevel=6,
            )
        return *divmod(places[0], actions), places[1], states, actions
    if (order := _axis_order(shape)) and min(shape) > 0:
        return *(places[axis] for axis in order), shape[order[0]], shape[order[1]]
    raise ValueError(f"sparse {name} must have shape [S, A, S] or [S·A, S], got {list(shape)}")


def _from_sparse(pairs: Any, rewards: Any, by_action: bool) -> Tables:
    states, lengths = pairs.shape[1], np.diff(pairs.indptr)
    actions, width = pairs.shape[0] // states, int(lengths.max())
    if width == 0:
        raise ValueError("transitions holds only zeros")
    checks.fits_memory(
        f"listing {width:,} successors for each of {len(lengths):,} pairs (x, a)",
        48 * len(lengths) * width,
        "Every pair takes as much room as the one with the most successors, "
        f"{divmod(int(lengths.argmax()), actions)}.",
    )
    rows = np.repeat(np.arange(len(lengths)), lengths)
    slots = np.arange(pairs.nnz) - pairs.indptr[rows]

    def padded(values: Array) -> Array:
        table = np.zeros((len(lengths), width), values.dtype)
        table[rows, slots] = values
        return table.reshape(states, actions, width)

    if _is_sparse_list(rewards) or _is_sparse_by_outcome(rewards, states, actions):
        rewards = _pair_rows("rewards", rewards)
    elif (rewards := _dense_rewards(rewards)).shape == (states, actions, states):
        if by_action and states == actions > 1:
            raise ValueError(
                "with S = A, rewards of three axes could be [S, A, S] or [A, S, S]. Give them as "
                "the transitions are given: a list with a sparse matrix for each action"
            )
        rewards = rewards.reshape(pairs.shape)
    elif rewards.ndim < 3:
        return Tables(padded(pairs.data), rewards, padded(pairs.indices))
    if rewards.shape != pairs.shape:
        raise ValueError(f"rewards must fit the transitions' {states} states and {actions} actions")
    return Tables(padded(pairs.data), padded(rewards[rows, pairs.indices]), padded(pairs.indices))


def _is_sparse_by_outcome(rewards: Any, states: int, actions: int) -> bool:
    return is_sparse(rewards) and (rewards.ndim == 3 or rewards.shape == (states * actions, states))
