"""Checking users' transitions and putting them in the form that regressions read."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks
from jsparserl.common.arrays import real_array, shaped
from jsparserl.common.pytree import Array, is_traced, namespace
from jsparserl.core.data.base import Batch
from jsparserl.core.data.counts import Counts, Visits
from jsparserl.core.data.transitions import Episodes, Transitions
from jsparserl.core.environment import Episode, Known


def as_folds(known: Known, data: Any) -> Batch:
    """H stacked folds, or a single one that serves every stage."""
    if isinstance(data, Episode):
        data = _cut(known, data)
    if isinstance(data, Episodes):
        data = data.replace(rewards_known=known.rewards_known).transitions()
    if known.rewards_known and getattr(data, "rewards", None) is not None:
        data = data.replace(rewards=None)  # the features add them
    if not known.is_finite:
        data = _from_simulator(known, data)
    elif isinstance(data, Visits):  # an agent that asked for counts may be handed these
        data = jax.tree.map(jnp.atleast_2d, data)
    elif isinstance(data, Transitions):
        data = _from_transitions(known, data)
    elif isinstance(data, Counts):
        data = _from_counts(known, data)
    else:
        data = _from_table(known, real_array("data", data))
    if not known.rewards_known and data.rewards is None:
        raise ValueError(
            "this MDP's rewards are unknown, so the data must hold them: pass rollouts, "
            "Transitions(..., rewards=) or Counts.from_dense(counts, rewards)"
        )
    if (folds := data.num_folds) not in (1, known.horizon):
        raise ValueError(f"data must have one fold or H = {known.horizon}, got {folds}")
    return data


def _cut(known: Known, rollouts: Episode) -> Episodes:
    """Into H folds of consecutive episodes."""
    if rollouts.rewards.ndim != 2 or len(rollouts.rewards) % known.horizon:
        raise ValueError(
            f"rollouts are cut into H = {known.horizon} folds, so their number must be a "
            f"multiple of H; got rewards of shape {list(rollouts.rewards.shape)}"
        )
    cut = jax.tree.map(lambda x: x.reshape(known.horizon, -1, *x.shape[1:]), rollouts)
    return Episodes(**cut._asdict(), played=jax.vmap(jax.vmap(known.has_steps))(cut))


def _from_simulator(known: Known, data: Any) -> Transitions:
    shape = np.shape(getattr(data, "rewards", 0))
    if not isinstance(data, Transitions) or len(shape) not in (1, 2):
        raise ValueError(
            "a simulator's data must be vmapped rollouts, or Transitions with rewards [n] or "
            f"[H, n]; got {type(data).__name__}"
        )
    chex.assert_tree_shape_prefix(data, shape)
    for name, limit in {"actions": known.num_actions, "counts": np.inf, "discounts": 1.001}.items():
        if (column := getattr(data, name)) is not None:
            _check_range(name, real_array(name, column), limit, whole=name == "actions")
    return data if len(shape) == 2 else jax.tree.map(lambda leaf: leaf[None], data)


def _from_counts(known: Known, data: Counts) -> Counts:
    tallies, pairs = real_array("counts", data.tallies), (known.num_states, known.num_actions)
    if tallies.shape[-2:] != pairs or tallies.ndim not in (3, 4):
        raise ValueError(
            f"these Counts are not of an MDP with [S, A] = {list(pairs)}. "
            "Pass a table [S, A, S] as it is."
        )
    _check_range("counts", tallies, np.inf, whole=False)
    return data if tallies.ndim == 4 else _as_one_fold(data)


def _as_one_fold(data: Counts) -> Counts:
    stacked = jax.tree.map(lambda leaf: leaf[None], data)
    return stacked.replace(_successors=data._successors)


def _from_table(known: Known, counts: Array) -> Counts:
    shape = (known.num_states, known.num_actions, known.num_states)
    if counts.shape[-3:] != shape or counts.ndim > 4:
        raise ValueError(
            f"counts must have shape [S, A, S] = {list(shape)} or [H, S, A, S], "
            f"got {list(counts.shape)}"
        )
    _check_range("data", counts, np.inf, whole=False)
    return Counts.from_dense(counts.reshape(-1, *shape))


def _from_transitions(known: Known, data: Transitions) -> Transitions:
    if real_array("states", data.states).ndim not in (1, 2):
        raise ValueError(f"states must have shape [n] or [H, n], got {list(np.shape(data.states))}")
    numbered = {"actions": known.num_actions} if known.is_tabular else {}
    limits = {"states": known.num_states, "next_states": known.num_states, **numbered}
    for name, limit in (limits | ({} if data.counts is None else {"counts": np.inf})).items():
        column = real_array(name, getattr(data, name))
        if column.shape != np.shape(data.states):
            raise ValueError(f"{name} has shape {column.shape}, and states {np.shape(data.states)}")
        _check_range(name, column, limit, whole=True)
        data = data.replace(**{name: column if name == "counts" else column.astype(np.int32)})
    if data.rewards is not None:
        data = data.replace(rewards=shaped("rewards", data.rewards, "[n]", data.states.shape))
    data = data.replace(actions=namespace(data.actions).asarray(data.actions))
    return data if data.states.ndim == 2 else jax.tree.map(lambda leaf: leaf[None], data)


def _check_range(name: str, column: Array, limit: float, whole: bool) -> None:
    """JAX would clamp an index that is out of range, and say nothing."""
    if is_traced(column):
        return
    faults = {
        "negative": column < 0,
        f"not below {limit}": column >= limit,
        "fractional": whole & (column != np.round(column)),
    }
    for fault, mask in faults.items():
        if mask.any():
            place = checks.first_place(mask)
            raise ValueError(f"{checks.entry(name, place)} is {fault}: {column[place]:g}")
