"""Definition 2.1: whether P = φᵀψ, and with how few features."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # it loads scipy.linalg on first use
from numpy.typing import ArrayLike

from jsparserl.common import checks
from jsparserl.common.arrays import mask
from jsparserl.common.pytree import in_float64
from jsparserl.core.dynamics import LinearDynamics
from jsparserl.core.guards import require_concrete, require_mdp
from jsparserl.core.model import MDP
from jsparserl.features.base import FiniteFeatures
from jsparserl.theory import covariances

_EXACT = 1e-11  # the distance that rounding in float64 explains
_MOST_PURSUED = 64  # features, in the search for a sparse ψ among many
_MOST_INDICATOR_ENTRIES = 2**24


@dataclasses.dataclass(frozen=True)
class Linearity:
    """How an MDP fits Definition 2.1.

    Attributes:
        distance: the largest total variation ½‖P(·|x, a) − φ(x, a)ᵀψ‖₁ of the least-squares ψ.
        is_linear: whether that is within the tolerance. It always is if the features of the pairs
            (x, a) are independent, as when d is large: then only the sparsity says something.
        identifiable: whether `support` is proved to be the one smallest active set.
        support: the smallest active set found, [d]; None if the MDP is not linear.
        psi: [d, S]. For one-hot features it is P itself, and None above 2²⁴ entries.
    """

    distance: float
    is_linear: bool
    identifiable: bool
    support: np.ndarray | None = dataclasses.field(repr=False)
    psi: np.ndarray | None = dataclasses.field(repr=False)

    @property
    def sparsity(self) -> int | None:
        """An s for which the MDP is (s, φ)-sparse: the least, if it is identifiable."""
        return None if self.support is None else int(self.support.sum())


class _Fit(NamedTuple):
    """Least squares on some of the features. The arrays have a row for each of all d."""

    psi: np.ndarray
    distance: float
    rank: int
    pinned: np.ndarray  # no other fit gives this feature another row of ψ
    effect: np.ndarray  # of dropping a pinned feature, as a total variation


def linearity(mdp: MDP, *, support: ArrayLike | None = None, tolerance: float = 1e-6) -> Linearity:
    """Checks Definition 2.1, and recovers ψ and the active set. It runs on the host in float64.

    For tabular actions it reads only P and φ, never the ψ or the support that the MDP states.
    Structured actions have no P but φᵀψ, so there it only asks whether ψ is identifiable.

    When S·A ≤ d, a greedy search looks for up to 64 active features. Its answer is proved if their
    number is the rank of P and no other feature lies in their span. To record the errors of
    weights, add the fit to the MDP: `mdp.replace(psi=fit.psi, support=fit.support)`.

    Args:
        mdp: the smaller of S·A and d is at most 10,000, unless the features are one-hot.
        support: [d], true for the only features that the fit may use; for tabular actions.
        tolerance: the total variation that counts as rounding.

    Returns:
        `.distance` from the linear fit, in total variation; `.is_linear`; the sparsest `.psi[d, S]`
        found, with its `.support[d]` and `.sparsity`; and `.identifiable`, whether that support is
        proved to be the only smallest one.
    """
    require_concrete("linearity", require_mdp(mdp), support)
    tolerance = checks.number("tolerance", tolerance, least=0, strict=True)
    if support is not None:
        support = mask("support", support, "[d]", (mdp.known.require_tabular("support=").dim,))
    if isinstance(mdp.dynamics, LinearDynamics):
        return _structured(mdp.known.actions, mdp.dynamics)
    available = np.asarray(mdp.available).reshape(-1)
    if support is None and covariances.has_own_indicators(mdp):
        small = mdp.dim * mdp.num_states <= _MOST_INDICATOR_ENTRIES
        psi = _transition_rows(mdp) * available[:, None] if small else None
        return Linearity(0.0, True, True, available, psi)

    allowed = np.ones(mdp.dim, bool) if support is None else support
    covariances.require_small(int(min(available.sum(), allowed.sum())))
    checks.fits_memory("the fit of ψ", 40 * available.size * (mdp.dim + mdp.num_states))
    rows = np.asarray(mdp.features, np.float64).reshape(-1, mdp.dim)[available] * allowed
    scales = np.linalg.norm(rows, axis=0)
    allowed, scales = scales > 0, np.where(scales > 0, scales, 1)
    rows, targets = rows / scales, _transition_rows(mdp)[available]

    whole = _least_squares(rows, targets, allowed)
    if whole.distance > tolerance:
        return Linearity(whole.distance, False, False, None, whole.psi / scales[:, None])
    # An exact fit with features to spare keeps even those whose effect is below the tolerance.
    active, fit, unique = _sparsest(rows, targets, whole, min(_EXACT, tolerance))
    if active.sum() >= whole.rank:
        active, fit, unique = _sparsest(rows, targets, whole, tolerance)
    return Linearity(whole.distance, True, unique, active, fit.psi / scales[:, None])


def _structured(actions: FiniteFeatures, dynamics: LinearDynamics) -> Linearity:
    psi = np.asarray(dynamics.psi(), np.float64)
    spans = covariances.smallest_moment_eigenvalue(in_float64(_every_action, actions)) > 0
    return Linearity(0.0, True, bool(spans), np.count_nonzero(psi, axis=1) > 0, psi)


@jax.jit
def _every_action(actions: Any) -> Any:
    return actions.moment(actions.uniform(), jnp.ones(actions.num_states))


def _transition_rows(mdp: MDP) -> np.ndarray:
    return np.asarray(mdp.transitions, np.float64).reshape(-1, mdp.num_states)


def _least_squares(rows: np.ndarray, targets: np.ndarray, used: np.ndarray) -> _Fit:
    left, singular, right = scipy.linalg.svd(rows[:, used], full_matrices=False)
    kept = singular > max(rows.shape) * covariances.EPS * singular.max(initial=0)
    directions = np.zeros((len(used), kept.sum()))
    directions[used] = right[kept].T
    inverse = directions / singular[kept]
    psi = inverse @ (left[:, kept].T @ targets)
    distance = np.abs(targets - rows @ psi).sum(axis=1).max() / 2
    spread = np.where(used, np.linalg.norm(inverse, axis=1), 1)
    pinned = np.sum(directions**2, axis=1) > 1 - 1e-12
    return _Fit(psi, float(distance), int(kept.sum()), pinned, np.abs(psi).sum(axis=1) / spread / 2)


def _sparsest(
    rows: np.ndarray, targets: np.ndarray, whole: _Fit, level: float
) -> tuple[np.ndarray, _Fit, bool]:
    """A small active set that fits to within `level`, its fit, and whether it is the only one."""
    everything = np.count_nonzero(rows, axis=0) > 0
    if whole.distance > level:
        return everything, whole, False
    active = whole.effect > level
    # Every solution has the pinned features, so if they suffice, no other set is as small.
    pinned = bool(whole.pinned[active].all())
    if not pinned and (pursued := _pursue(rows, targets, level)) is not None:
        active = _least_squares(rows, targets, pursued).effect > level
    fit = whole if np.array_equal(active, everything) else _least_squares(rows, targets, active)
    if fit.distance > level:
        return everything, whole, False
    return active, fit, pinned or _is_only_basis(rows, targets, active, level)


def _pursue(rows: np.ndarray, targets: np.ndarray, level: float) -> np.ndarray | None:
    """Rank-aware matching pursuit: adds the feature nearest to the span of what is unexplained."""
    chosen, rows, targets = np.zeros(rows.shape[1], bool), rows.copy(), targets.copy()
    for _ in range(_MOST_PURSUED):
        basis, lengths = _span(targets, level), np.linalg.norm(rows, axis=0)
        if basis.shape[1] > _MOST_PURSUED or lengths.max() <= 1e-8:
            return None
        nearness = np.linalg.norm(basis.T @ rows, axis=0) / np.where(
            lengths > 1e-8, lengths, np.inf
        )
        best = nearness.argmax()
        chosen[best], direction = True, rows[:, best] / lengths[best]
        rows -= np.outer(direction, direction @ rows)
        targets -= np.outer(direction, direction @ targets)
        if np.abs(targets).sum(axis=1).max() / 2 <= level:
            return chosen
    return None


def _is_only_basis(rows: np.ndarray, targets: np.ndarray, active: np.ndarray, level: float) -> bool:
    """No active set is smaller than P's rank, and one of that size lies in the span of P."""
    if _span(targets, level).shape[1] != active.sum():
        return False
    basis = scipy.linalg.orth(rows[:, active])
    others = rows[:, ~active & rows.any(axis=0)]
    return bool((np.linalg.norm(others - basis @ (basis.T @ others), axis=0) > 1e-6).all())


def _span(targets: np.ndarray, level: float) -> np.ndarray:
    """A basis of the columns, without what errors of `level` in each row could explain."""
    left, singular, _ = scipy.linalg.svd(targets, full_matrices=False)
    return left[:, : max(1, np.sum(singular > 2 * level * np.sqrt(len(targets))))]
