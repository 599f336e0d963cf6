"""Occupancies, Σ^π and σ_min (Definition 3.1 and Remark 3.3), for any kind of action set.

Concrete arguments are answered in float64 on the host, and traced ones in the caller's precision.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # it loads scipy.linalg on first use

from jsparserl.common import checks
from jsparserl.common.pytree import Array, T, in_float64, is_traced
from jsparserl.core import planning
from jsparserl.core.guards import require_mdp
from jsparserl.core.model import MDP
from jsparserl.features.base import Policy
from jsparserl.features.structured.sets import Moment
from jsparserl.features.table import TableFeatures

MAX_DIM = 10_000  # the eigenvalues of a full matrix cost d³
EPS = float(np.finfo(np.float64).eps)


def state_occupancy(mdp: MDP, policy: Policy) -> Array:
    """The distribution of the state at each stage, [H, S].

    Args:
        mdp: any MDP.
        policy: from `jsparserl.policies`, or probabilities [S, A] or [H, S, A].
    """
    return _evaluate(_state_occupancy, mdp, policy)


def occupancy(mdp: MDP, policy: Policy) -> Array:
    """μ^π of Remark 3.3: the share of an episode's steps spent at each (x, a), [S, A].

    Args:
        mdp: a tabular MDP.
        policy: from `jsparserl.policies`, or probabilities [S, A] or [H, S, A].
    """
    if not require_mdp(mdp).known.is_tabular:
        raise ValueError(
            "this MDP's actions are structured, so they have no table of occupancies: "
            "use state_occupancy or covariance"
        )
    return _evaluate(pair_occupancy, mdp, policy)


def covariance(mdp: MDP, policy: Policy) -> Array:
    """Σ^π of eq. 3.1: the mean of φφᵀ over an episode's steps, [d, d].

    Args:
        mdp: any MDP.
        policy: from `jsparserl.policies`, or probabilities [S, A] or [H, S, A].
    """
    dim = require_mdp(mdp).dim
    checks.fits_memory(f"a {dim:,} × {dim:,} covariance", 32 * dim**2)
    return _evaluate(_covariance, mdp, policy)


def sigma_min(mdp: MDP, policy: Policy) -> Array | np.float64:
    """The smallest eigenvalue of Σ^π; exactly 0 where Σ^π is singular to within rounding.

    A policy is exploratory (Definition 3.1) if this is positive. It builds no d × d matrix for
    one-hot features, for more features than pairs (x, a), or for structured actions that the
    policy treats mostly alike. Otherwise d is at most 10,000.

    Args:
        mdp: any MDP.
        policy: from `jsparserl.policies`, or probabilities [S, A] or [H, S, A].
    """
    if has_own_indicators(require_mdp(mdp)):
        return occupancy(mdp, policy).min()
    if is_traced(mdp, policy):
        return jnp.maximum(jnp.linalg.eigvalsh(covariance(mdp, policy))[0], 0)
    if not mdp.known.is_tabular:
        return smallest_moment_eigenvalue(_evaluate(_moment, mdp, policy))
    if np.count_nonzero(occupancy(mdp, policy)) < mdp.dim:
        return np.float64(0)
    require_small(mdp.dim)
    return smallest_eigenvalue(covariance(mdp, policy))


def mean_squares(mdp: MDP, policy: Policy) -> Array:
    """The diagonal of Σ^π, without the rest of it, for a concrete MDP."""
    if not mdp.known.is_tabular:
        diagonal, vectors, weights = _evaluate(_moment, mdp, policy)
        return np.maximum(diagonal + weights @ vectors**2, 0)
    weights = occupancy(mdp, policy).reshape(-1)
    if has_own_indicators(mdp):
        return weights
    rows = np.asarray(mdp.features).reshape(-1, mdp.dim)
    return np.einsum("i,ij,ij->j", weights, rows, rows)


def smallest_moment_eigenvalue(moment: Moment) -> np.float64:
    """Of a diagonal plus r terms of rank one.

    Among features with one diagonal value, those terms span at most r directions, and all other
    directions have that value as their eigenvalue. So r + 1 rotated features stand for them all.
    """
    used = (moment.weights != 0) & moment.vectors.any(axis=1)
    vectors, weights, kept = moment.vectors[used].T, moment.weights[used], used.sum() + 1
    levels, groups, sizes = np.unique(moment.diagonal, return_inverse=True, return_counts=True)
    require_small(int(np.minimum(sizes, kept).sum()))
    parts = np.split(vectors[np.argsort(groups, kind="stable")], np.cumsum(sizes)[:-1])
    rows = np.concatenate(
        [
            np.pad(np.linalg.qr(part, mode="r"), ((0, 1), (0, 0))) if len(part) > kept else part
            for part in parts
        ]
    )
    small = np.diag(np.repeat(levels, np.minimum(sizes, kept))) + (rows * weights) @ rows.T
    values = scipy.linalg.eigvalsh(small)
    return values[0] if values[0] > rounding_level(values) else np.float64(0)


def smallest_eigenvalue(matrix: Array) -> np.float64:
    """Of a positive semi-definite matrix, whatever the units of its features."""
    diagonal = np.diag(matrix)
    if diagonal.min() <= 0 or np.count_nonzero(matrix) == len(matrix):
        return np.maximum(diagonal.min(), 0)
    values = scipy.linalg.eigvalsh(matrix)
    if values[0] > 1e6 * rounding_level(values):
        return values[0]
    # Rounding in the largest eigenvalue hides the smallest: take the units out, and invert.
    scales = np.sqrt(diagonal)
    values, vectors = scipy.linalg.eigh(matrix / np.outer(scales, scales))
    if values[0] <= rounding_level(values):
        return np.float64(0)
    root = vectors / np.outer(scales, np.sqrt(values))
    return 1 / scipy.linalg.eigvalsh(root @ root.T)[-1]


def rounding_level(eigenvalues: np.ndarray) -> float:
    """The size below which one of a matrix's eigenvalues cannot be told from 0."""
    return max(len(eigenvalues), 16) * EPS * float(eigenvalues.max())


def has_own_indicators(mdp: MDP) -> bool:
    """Whether feature x·A + a indicates the pair (x, a), so that Σ^π is diag(μ^π)."""
    return isinstance(actions := mdp.known.actions, TableFeatures) and actions.matrix is None


def require_small(dim: int) -> None:
    """Refuses a matrix too large to decompose."""
    if dim > MAX_DIM:
        raise ValueError(
            f"this needs the eigenvalues of a {dim:,} × {dim:,} matrix, and the limit is "
            f"{MAX_DIM:,} features"
        )


def _evaluate(function: Callable[[MDP, Policy], T], mdp: MDP, policy: Policy) -> T:
    policy = require_mdp(mdp).checked_policy(policy)
    return function(mdp, policy) if is_traced(mdp, policy) else in_float64(function, mdp, policy)


_state_occupancy = jax.jit(planning.state_occupancy)


@jax.jit
def pair_occupancy(mdp: MDP, policy: Policy) -> Array:
    """`occupancy`, unchecked and in the caller's precision."""
    states = planning.state_occupancy(mdp, policy)
    return jnp.mean(states[..., None] * mdp.known.per_stage(policy), axis=0)


@jax.jit
def _moment(mdp: MDP, policy: Policy) -> Moment:
    actions: Any = mdp.known.actions
    states = planning.state_occupancy(mdp, policy) / mdp.horizon
    if actions.is_stationary(policy):
        return actions.moment(policy, states.sum(axis=0))
    diagonal, vectors, weights = jax.vmap(actions.moment)(policy, states)
    return Moment(diagonal.sum(axis=0), vectors.reshape(-1, mdp.dim), weights.reshape(-1))


@jax.jit
def _covariance(mdp: MDP, policy: Policy) -> Array:
    if isinstance(actions := mdp.known.actions, TableFeatures):
        total = actions.second_moment(pair_occupancy(mdp, policy), jnp.ones_like(mdp.initial))
    else:
        total = _moment(mdp, policy).dense()
    return (total + total.T) / 2
