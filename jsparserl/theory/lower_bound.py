"""The quantities in the proof of Theorem 3.4, for the instance that `envs.hard` builds.

Throughout, d is the number of gates, θ has s − 1 entries of size ε, and a = (s − 1)ε.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jsparserl.common import checks
from jsparserl.common.arrays import real_array
from jsparserl.common.pytree import Array, in_float64
from jsparserl.core.guards import require_concrete, require_mdp
from jsparserl.core.model import MDP
from jsparserl.features.base import Policy
from jsparserl.features.structured.sparse_sets import SparseSigns
from jsparserl.theory import hard_measures
from jsparserl.theory.hard_layout import (
    INFORMATIVE,
    checked_shift,
    checked_sizes,
    z_choices,
)

__all__ = [
    "instance",
    "kl_bound",
    "kl_per_episode",
    "least_measured",
    "regret_floor",
    "theorem_floor",
    "two_sparse_floor",
]

MAX_KL_SPARSITY = 33  # the exact KL takes s⁴ steps
_MOST_ENUMERATED = 2**22  # entries of all the candidates for z̃


class Instance(NamedTuple):
    """The hidden parameters of a hard instance."""

    gates: int
    sparsity: int
    eps: float
    gate: int | None  # None in M_0
    theta: np.ndarray  # [d − 1]; in an alternative, θ + 2ε·z̃


class LeastMeasured(NamedTuple):
    """The solution of eq. 3.5."""

    z_tilde: np.ndarray  # [d − 1]
    value: float  # z̃ᵀ·measurements·z̃
    exact: bool  # False if there were too many candidates to try: it is then below their average


def instance(mdp: MDP) -> Instance:
    """Reads d, s, ε, k and θ from `envs.hard`, or from its table.

    Args:
        mdp: the instance.

    Returns:
        `.gates`, `.sparsity`, `.eps`, `.gate` (None in M_0) and `.theta[d − 1]`.
    """
    require_concrete("instance", require_mdp(mdp))
    theta = np.asarray(hard_measures.theta_of(mdp), np.float64)
    size, choices = len(theta), z_choices(mdp.known)
    nonzeros = choices.k if isinstance(choices, SparseSigns) else np.count_nonzero(choices[0])
    opening = np.flatnonzero(np.asarray(mdp.psi)[size : 2 * size + 1, INFORMATIVE])
    gate = int(opening[0]) if len(opening) else None
    return Instance(size + 1, int(nonzeros) + 1, float(abs(theta[theta != 0]).min()), gate, theta)


def with_alternatives(mdp: MDP) -> Instance:
    """`instance`, or the reason why the proof has no alternative to compare it with."""
    found = instance(mdp)
    if np.count_nonzero(found.theta) != found.sparsity - 1:
        raise ValueError("the proof starts from M_k, and this instance is an alternative already")
    checked_sizes(found.gates, found.sparsity, found.eps, alternative=True)
    checks.count("sparsity, for an exact KL,", found.sparsity, most=MAX_KL_SPARSITY)
    return found


def theorem_floor(*, gates: int, horizon: int) -> float:
    """Hd/128: Theorem 3.4's lower bound on the regret of N = d episodes, for H ≥ 3.

    Args:
        gates: d.
        horizon: H, at least 3.
    """
    return _horizon(horizon) * checks.count("gates", gates, least=2) / 128


def regret_floor(
    *, gates: int, sparsity: int, horizon: int, episodes: int | None = None, eps: Any = None
) -> float:
    """What every learner without the exploratory policy loses, averaged over k and alternatives.

    It is (H − 2)·a·Σ_{n<N} (1 − n/d)·max(0, 1 − (s − 1)/(2(d − s)) − √(KL_n/2)), with KL_n from
    `kl_bound`. N is d by default, and later episodes add nothing. It needs ε ≤ 1/(8(s − 1)).

    Args:
        gates: d.
        sparsity: s, as for `envs.hard`.
        horizon: H, at least 3.
        episodes: N.
        eps: ε; 1/(8s) by default.

    >>> round(regret_floor(gates=64, sparsity=4, horizon=6), 3)
    10.548
    """
    gates, sparsity, eps = checked_sizes(gates, sparsity, eps, alternative=True)
    horizon, gap = _horizon(horizon), (sparsity - 1) * eps
    if not bound_is_proved(sparsity, horizon, eps):
        raise ValueError(
            f"this lower bound is proved for eps up to 1/(8·(sparsity − 1)) = "
            f"{1 / (8 * (sparsity - 1)):g}, got {eps:g}"
        )
    episodes = gates if episodes is None else checks.count("episodes", episodes)
    before = np.arange(min(episodes, gates))
    divergence = before * kl_bound(gates=gates, sparsity=sparsity, episodes=1, eps=eps)
    confused = 1 - (sparsity - 1) / (2 * (gates - sparsity)) - np.sqrt(divergence / 2)
    return float((horizon - 2) * gap * ((1 - before / gates) @ np.maximum(confused, 0)))


def bound_is_proved(sparsity: int, horizon: int, eps: float) -> bool:
    """Whether `regret_floor` takes these."""
    return horizon >= 3 and 8 * (sparsity - 1) * eps <= 1 + 1e-12


def two_sparse_floor(*, gates: int, horizon: int, eps: Any = None) -> float:
    """(H − 2)·ε·(d − 2)/3: the least mean regret of N = d episodes on `hard_family` with s = 2.

    It holds for every learner without the exploratory policy, and for any ε up to ½.

    Args:
        gates: d.
        horizon: H, at least 3.
        eps: ε; 1/(8s) by default.
    """
    gates, _, eps = checked_sizes(gates, 2, eps, alternative=False)
    return (_horizon(horizon) - 2) * eps * (gates - 2) / 3


def _horizon(horizon: int) -> int:
    if (horizon := checks.count("horizon", horizon)) < 3:
        raise ValueError(
            f"the lower bounds need H ≥ 3: with H = {horizon} no reward can be reached"
        )
    return horizon


def kl_bound(
    *, gates: int, sparsity: int, episodes: Any = None, eps: Any = None, rule: str = "corrected"
) -> float:
    """The most KL between M_k and its least-measured alternative, before the gate is found.

    Args:
        gates: d.
        sparsity: s, as for `envs.hard`.
        episodes: n, the episodes before the gate is found, or their mean; d by default.
        eps: ε; 1/(8s) by default.
        rule: "corrected" for 8a²n/((d − s)(1 − 16a²)), or "printed" for Claim 3.7's 8a², which
            is stated for n ≤ d and can fail.
    """
    gates, sparsity, eps = checked_sizes(gates, sparsity, eps, alternative=True)
    episodes = gates if episodes is None else checks.number("episodes", episodes, least=0)
    square = ((sparsity - 1) * eps) ** 2
    if checks.choice("rule", rule, ("corrected", "printed")) == "printed":
        return 8 * square
    return 8 * square * episodes / ((gates - sparsity) * (1 - 16 * square))


def kl_per_episode(mdp: MDP, policy: Policy, z_tilde: Any) -> float:
    """KL(M_k ‖ its alternative θ + 2ε·z̃), exactly, over one episode that misses the gate.

    Args:
        mdp: M_k from `envs.hard`, or its table.
        policy: any policy of that MDP.
        z_tilde: z̃[d − 1], with s − 1 signs off θ's support.
    """
    theta = with_alternatives(mdp).theta
    places, signs = checked_shift("z_tilde", z_tilde, np.flatnonzero(theta), len(theta))
    policy = mdp.known.actions.checked(policy, mdp.horizon)
    return float(in_float64(_divergence, mdp, policy, places, signs))


_divergence = jax.jit(hard_measures.divergence)


def least_measured(measurements: Any, theta: Any) -> LeastMeasured:
    """Eq. 3.5: the s − 1 signs off θ's support that minimise z̃ᵀ·measurements·z̃.

    Args:
        measurements: E Σ zzᵀ over the episodes before the gate, [d − 1, d − 1]. Its diagonal
            [d − 1] will do where the rest is 0, as it is for any learner when s = 2.
        theta: θ, or anything with the same nonzeros.

    Returns:
        `.z_tilde[d − 1]`, its `.value`, and `.exact`: whether that is surely the minimum.

    >>> least_measured([0, 3, 1, 2], theta=[0.1, 0, 0, 0]).z_tilde
    array([0., 0., 1., 0.])
    """
    matrix, theta = real_array("measurements", measurements), real_array("theta", theta)
    if theta.ndim != 1 or matrix.shape not in (theta.shape, 2 * theta.shape):
        raise ValueError(
            "theta must be [d − 1], and measurements [d − 1] or [d − 1, d − 1]; got "
            f"{list(theta.shape)} and {list(matrix.shape)}"
        )
    free, count = np.flatnonzero(theta == 0), int(np.count_nonzero(theta))
    checked_sizes(len(theta) + 1, count + 1, None, alternative=True)
    z_tilde = np.zeros(len(theta))
    if matrix.ndim == 1:
        z_tilde[free[np.argsort(matrix[free], kind="stable")[:count]]] = 1
        return LeastMeasured(z_tilde, float(matrix @ z_tilde), True)
    z_tilde[free], exact = smallest_form(matrix[np.ix_(free, free)], count)
    return LeastMeasured(z_tilde, float(z_tilde @ matrix @ z_tilde), exact)


def smallest_form(matrix: Array, count: int) -> tuple[np.ndarray, bool]:
    """`count` signs that make zᵀ·matrix·z small, and whether it is surely the minimum."""
    candidates = SparseSigns(len(matrix), count)
    if candidates.count * len(matrix) <= _MOST_ENUMERATED:
        vectors = candidates.vectors()
        return vectors[np.argmin(((vectors @ matrix) * vectors).sum(axis=1))], True
    # The smallest diagonal entries, each with the sign that makes its cross terms at most 0.
    signs = np.zeros(len(matrix))
    for place in np.argsort(matrix.diagonal(), kind="stable")[:count]:
        signs[place] = -1 if matrix[place] @ signs > 0 else 1
    return signs, count == 1 or np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
