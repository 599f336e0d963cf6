"""An MDP with tabular actions, from a user's arrays."""

from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jsparserl.common import checks
from jsparserl.common.arrays import distribution, mask, real_array, shaped
from jsparserl.common.pytree import Array, is_traced, namespace, xp_matmul
from jsparserl.core.dynamics import Outcomes
from jsparserl.core.environment import Known
from jsparserl.core.model import MDP
from jsparserl.envs.layouts import standard_layout
from jsparserl.features.constant_weights import constant_weights
from jsparserl.features.table import TableFeatures
from jsparserl.regressors.solvers.design import Matrix

_MAX_HORIZON = 100_000
_ROWS_IN_CACHE = 256  # a large table is transposed several times faster in blocks
_PSI_ROUNDING = 1e-6  # φᵀψ from float32 factors can fall this far below 0


def from_arrays(
    transitions: Any = None,
    rewards: Any = None,
    horizon: int | None = None,
    features: ArrayLike | None = None,
    initial: ArrayLike | None = None,
    *,
    psi: ArrayLike | None = None,
    available: ArrayLike | None = None,
    exploratory: ArrayLike | None = None,
    successors: ArrayLike | None = None,
    support: ArrayLike | None = None,
) -> MDP:
    """Builds and checks an MDP. Of traced arrays only the shapes can be checked.

    An array may also be a nested list or a pandas frame. A masked or missing entry is refused,
    unless it belongs to an unavailable action. A row of probabilities within 2e-4 of 1 is rescaled.
    Here and wherever a policy is taken, a row of zeros counts as uniform in a state whose actions
    are all alike, such as an absorbing one.

    Where A = S, a table is always read as [S, A, S]. In one sparse matrix [S·A, S], row x·A + a
    belongs to (x, a). Sparse rows are padded to the longest, so one action that can lead anywhere
    makes the whole table dense.

    Args:
        transitions: P[S, A, S], or where A ≠ S also [A, S, S] or [S, S, A]. A SciPy sparse array,
            or a list with a sparse matrix [S, S] for each action, stays sparse.
        rewards: r[S], r[S, A], or one for each outcome in any form that `transitions` may have.
            Any units will do, and −∞ makes an action unavailable. Agents know the mean for each
            (x, a).
        horizon: the number of actions in an episode, at most 100,000.
        features: φ[S, A, d]; one-hot if left out. They need not fit the dynamics.
        initial: the first state's distribution [S]; state 0 if left out.
        psi: ψ[d, S] with P = φᵀψ, in place of `transitions` or beside them.
        available: [S, A], false where a state lacks an action. Those entries are ignored.
        exploratory: a policy [S, A] or [H, S, A]; uniform if left out.
        successors: next states [S, A, K], which may repeat. `transitions` and three-axis
            `rewards` are then [S, A, K] too, so a large sparse MDP needs no full table.
        support: [d], true for the active features; ψ's nonzero rows if left out.

    >>> from_arrays([[[0.5, 0.5]], [[0, 1]]], rewards=[0, 1], horizon=3)
    <custom MDP: states 2, actions 1, features 2 (one-hot), horizon 3>
    """
    for name, value in (("rewards", rewards), ("horizon", horizon)):
        if value is None:
            raise ValueError(f"{name} is missing")
    if transitions is None and (psi is None or features is None):
        raise ValueError("transitions is missing (or give both psi and features)")
    if transitions is None and successors is not None:
        raise ValueError("successors needs transitions, which give their probabilities")
    horizon = checked_horizon(horizon)
    transitions, rewards, successors = standard_layout(transitions, rewards, successors)
    if features is not None:
        features = real_array("features", features, finite=False, copy=False)
    states, actions = _sizes(transitions, features, sparse=successors is not None)
    available = np.ones((states, actions)) if available is None else available
    available = mask("available", available, "[S, A]", (states, actions))
    available = _without_forbidden(available, rewards, transitions)
    if features is not None:
        if features.shape[:-1] != (states, actions):
            raise ValueError(
                f"features must have shape [S, A, d] = [{states}, {actions}, d], "
                f"got {list(features.shape)}"
            )
        features = _only_available("features", features, available)
    dim = states * actions if features is None else features.shape[-1]

    if psi is not None:
        psi = shaped("psi", psi, "[d, S]", (dim, states))
        support = (psi != 0).any(axis=1) if support is None else support
    dynamics = _outcomes(transitions, successors, features, psi, available)
    mean_rewards, dynamics = _with_rewards(rewards, dynamics, available)
    table = _table(mean_rewards, available, features)

    mdp = MDP(
        Known(table, horizon),
        _compact(dynamics),
        checked_initial(initial, states),
        table.uniform(),
        psi,
        None if support is None else mask("support", support, "[d]", (dim,)),
    )
    if exploratory is None:
        return mdp
    return mdp.replace(exploratory=mdp.checked_policy(exploratory, "exploratory"))


def checked_horizon(horizon: Any) -> int:
    """H, for any constructor."""
    return checks.count("horizon", horizon, most=_MAX_HORIZON)


def checked_initial(initial: Any, states: int) -> Array:
    """The first state's distribution, for any constructor; state 0 by default."""
    initial = np.arange(states) == 0 if initial is None else initial
    return distribution("initial", shaped("initial", initial, "[S]", (states,)))


def _sizes(transitions: Any, features: Any, sparse: bool) -> tuple[int, int]:
    name, table = ("features", features) if transitions is None else ("transitions", transitions)
    if table.ndim != 3:
        raise ValueError(f"{name} must have three axes, [S, A, ·], got shape {list(table.shape)}")
    first, second, third = table.shape
    if transitions is not None and not sparse and first != third:
        raise ValueError(f"transitions must have shape [S, A, S], got {list(table.shape)}")
    return first, second


def _without_forbidden(available: Array, rewards: Array, transitions: Any) -> Array:
    """Takes out the actions that are sure to earn −∞, and checks that each state keeps one."""
    if is_traced(available):
        return available
    if not available.any(axis=1).all():
        raise ValueError(f"available leaves state {np.argmin(available.any(axis=1))} no action")
    if is_traced(rewards) or rewards.shape[:2] != available.shape:
        return available
    forbidden: Any = np.isneginf(rewards)
    if forbidden.ndim > 2:
        known = transitions is not None and not is_traced(transitions)
        impossible = transitions == 0 if known and transitions.shape == rewards.shape else False
        outcomes = tuple(range(2, forbidden.ndim))
        forbidden = forbidden.any(axis=outcomes) & (forbidden | impossible).all(axis=outcomes)
    available = available & ~forbidden
    if not available.any(axis=1).all():
        raise ValueError(f"rewards of −∞ leave state {np.argmin(available.any(axis=1))} no action")
    return available


def _only_available(
    name: str, table: Array, available: Array, filler: Array | float = 0.0
) -> Array:
    """Overwrites what unavailable actions hold, often NaN or −∞, and checks the rest."""
    if is_traced(available) or not available.all():
        kept = available.reshape(*available.shape, *[1] * (table.ndim - 2))
        table = namespace(table, available).where(kept, table, filler)
    if not is_traced(table):
        checks.finite(name, table)
    return table


def _outcomes(
    transitions: Any, successors: Any, features: Any, psi: Any, available: Any
) -> Outcomes:
    states, actions = available.shape

    def probabilities(name: str, table: Array, negligible: float) -> Array:
        stay = np.arange(table.shape[-1])[None, None] == 0
        table = _only_available(name, table, available, stay)
        return distribution(name, table, negligible=negligible)

    linear = None
    if psi is not None:
        rows = psi if features is None else xp_matmul(features.reshape(states * actions, -1), psi)
        linear = probabilities("(features @ psi)", rows.reshape(states, actions, -1), _PSI_ROUNDING)
    if transitions is None and linear is not None:
        return Outcomes(linear, None, None)

    if successors is not None:
        successors = shaped("successors", successors, "[S, A, K]", transitions.shape, finite=False)
        successors = _only_available("successors", successors, available)
        if not is_traced(successors) and (stray := ~np.isin(successors, range(states))).any():
            place = checks.entry("successors", checks.first_place(stray))
            raise ValueError(f"{place} is not a state from 0 to {states - 1}")
        successors = successors.astype(np.int32)
    dynamics = Outcomes(probabilities("transitions", transitions, 1e-12), successors, None)
    if linear is not None and not is_traced(linear, dynamics):
        apart = (np.abs(dynamics.dense() - linear) > 1e-4) & available[..., None]
        if apart.any():
            place = checks.entry("transitions", checks.first_place(apart))
            raise ValueError(f"{place} disagrees with features @ psi: give only one of the two")
    return dynamics


def _with_rewards(rewards: Any, dynamics: Outcomes, available: Array) -> tuple[Array, Outcomes]:
    shape = dynamics.probabilities.shape
    if rewards.shape not in (shape[:1], shape[:2], shape):
        raise ValueError(
            f"rewards must have shape [S] = {list(shape[:1])}, [S, A] = {list(shape[:2])} or that "
            f"of transitions, {list(shape)}; got {list(rewards.shape)}"
        )
    if rewards.ndim == 1:
        rewards = rewards[:, None] + np.zeros(shape[:2])
    rewards = _only_available("rewards", rewards, available)
    if rewards.ndim == 2:
        return rewards, dynamics
    return (dynamics.probabilities * rewards).sum(axis=-1), dynamics.replace(rewards=rewards)


def _table(rewards: Array, available: Array, features: Any) -> TableFeatures:
    if features is None:
        return TableFeatures(rewards, available, None, None, True)
    xp, rows = namespace(features), features.reshape(rewards.size, -1)
    indicators = not is_traced(rows) and bool(
        np.count_nonzero(rows[0]) <= 1  # spares most tables the passes below
        and np.array_equal(np.count_nonzero(rows, axis=1), available.reshape(-1))
        and np.array_equal(rows.sum(axis=1), available.reshape(-1))
    )
    if indicators and rows.shape[1] == rewards.size and np.trace(rows) == available.sum():
        return TableFeatures(rewards, available, None, None, True)
    squares = (rows**2).sum(axis=0) if is_traced(rows) else np.einsum("ij,ij->j", rows, rows)
    scales = xp.sqrt(squares / available.sum())
    matrix = Matrix(rows.T if is_traced(rows) else _frozen_transpose(rows), scales)
    has_offset = is_traced(rewards, available) or bool(rewards[available].min() != 0)
    constant = constant_weights(rows, available.reshape(-1), search=has_offset)
    means = rows.sum(axis=0) / available.sum()
    return TableFeatures(rewards, available, matrix, means, indicators, constant)


def _frozen_transpose(rows: np.ndarray) -> np.ndarray:
    """A read-only copy of `rows.T`: what cannot change needs its digest computed only once."""
    transposed = np.empty(rows.shape[::-1])
    for start in range(0, len(rows), _ROWS_IN_CACHE):
        block = slice(start, start + _ROWS_IN_CACHE)
        transposed[:, block] = rows[block].T
    transposed.flags.writeable = False
    return transposed


def _compact(dynamics: Outcomes) -> Outcomes:
    """Lists the successors where few states can follow each (x, a)."""
    if dynamics.successors is not None or is_traced(dynamics):
        return dynamics
    impossible = dynamics.probabilities == 0
    width = int((~impossible).sum(axis=-1).max())
    if 2 * width > impossible.shape[-1]:
        return dynamics
    successors = np.argsort(impossible, axis=-1, kind="stable")[..., :width]
    kept = jax.tree.map(lambda table: np.take_along_axis(table, successors, axis=-1), dynamics)
    return kept.replace(successors=successors.astype(np.int32))
