"""The exploratory policies that maximise σ_min: for a bandit's arms, and for a known MDP."""

import warnings
from typing import NamedTuple

import numpy as np
import scipy  # it loads scipy.linalg on first use
from numpy.typing import ArrayLike

from jsparserl.common import checks
from jsparserl.common.arrays import distribution, real_array, shaped
from jsparserl.common.pytree import Array, in_float64
from jsparserl.core.dynamics import Outcomes
from jsparserl.core.environment import Known
from jsparserl.core.guards import require_concrete, require_mdp
from jsparserl.core.model import MDP
from jsparserl.features.table import TableFeatures
from jsparserl.regressors.solvers.solve import ConvergenceWarning
from jsparserl.theory import ascent, covariances

MAX_DIM = 1024  # every step decomposes a d × d matrix


class OptimalDesign(NamedTuple):
    """How often to play each arm. No design has a σ_min above `upper`."""

    weights: np.ndarray  # [K], or [C, K] with a distribution for each context
    sigma_min: float
    upper: float


class Exploration(NamedTuple):
    """An exploratory policy. No policy has a σ_min above `upper`."""

    policy: np.ndarray  # [H, S, A]
    sigma_min: float
    upper: float


def optimal_design(
    arms: ArrayLike,
    probabilities: ArrayLike | None = None,
    *,
    tolerance: float = 0.005,
    within_span: bool = False,
) -> OptimalDesign:
    """Maximises σ_min(E φφᵀ) over the ways to play the arms (Section 5), on the host.

    Args:
        arms: [K, d], or [C, K, d] for finitely many contexts; d is at most 1,024.
        probabilities: of the contexts, [C]; equal if left out.
        tolerance: it stops once upper ≤ (1 + tolerance)·sigma_min, and warns if it cannot.
        within_span: for arms that do not span, maximise the smallest eigenvalue on their span.

    Returns:
        `.weights`, [K] or [C, K]; their `.sigma_min`; and `.upper`, which no design exceeds.

    >>> optimal_design([[1, 0], [0, 2]]).weights.round(2)
    array([0.8, 0.2])
    """
    require_concrete("optimal_design", arms, probabilities)
    arms = real_array("arms", arms)
    if arms.ndim not in (2, 3):
        raise ValueError(f"arms must have shape [K, d] or [C, K, d], got {list(arms.shape)}")
    contexts, count, dim = shape = arms.shape if arms.ndim == 3 else (1, *arms.shape)
    if probabilities is None:
        probabilities = np.full(contexts, 1 / contexts)
    probabilities = shaped("probabilities", probabilities, "[contexts]", (contexts,))
    # A bandit is an MDP of one step, whose states are the contexts.
    actions = TableFeatures(np.zeros(shape[:2]), np.ones(shape[:2], bool), None, None, True)
    stay = Outcomes(np.ones((contexts, count, 1)), np.zeros((contexts, count, 1), np.int32), None)
    initial = distribution("probabilities", probabilities)
    mdp = MDP(Known(actions, 1), stay, initial, actions.uniform())
    shown = np.repeat(initial > 0, count)
    rows = _spanning(arms.reshape(-1, dim), shown, within_span, "the arms")
    policy, lower, upper = _solve(mdp, rows, None, tolerance)
    return OptimalDesign(policy.reshape(arms.shape[:-1]), lower, upper)


def exploratory_policy(
    mdp: MDP, *, tolerance: float = 0.005, within_span: bool = False
) -> Exploration:
    """The policy that maximises σ_min(Σ^π) in a known MDP with tabular actions, on the host.

    `mdp.replace(exploratory=found.policy)` makes it the agents' oracle. Like
    `optimal_design`, it runs optax's L-BFGS on a smoothed σ_min.

    Args:
        mdp: its features are one-hot, or at most 1,024.
        tolerance: it stops once upper ≤ (1 + tolerance)·sigma_min, and warns if it cannot.
        within_span: where σ_min is 0 for every policy, maximise the smallest eigenvalue on the
            span of the features that can be reached.

    Returns:
        `.policy[H, S, A]`, its `.sigma_min`, and `.upper`, which no policy exceeds.
    """
    require_mdp(mdp).known.require_tabular("exploratory_policy")
    require_concrete("exploratory_policy", mdp)
    checks.fits_memory("the search over policies", 800 * mdp.horizon * mdp.rewards.size)
    reached = covariances.occupancy(mdp, mdp.known.actions.uniform()).reshape(-1) > 0
    subject = f"the features that can be reached in {mdp.horizon} steps"
    if covariances.has_own_indicators(mdp):
        _require_span(int(reached.sum()), mdp.dim, within_span, subject)
        return Exploration(*_solve(mdp, None, np.flatnonzero(reached), tolerance))
    rows = np.asarray(mdp.features, np.float64).reshape(-1, mdp.dim)
    return Exploration(
        *_solve(mdp, _spanning(rows, reached, within_span, subject), None, tolerance)
    )


def _spanning(rows: Array, reached: Array, within_span: bool, subject: str) -> Array:
    """The rows in an orthonormal basis of the span of those that are reached."""
    if (most := int(min(reached.sum(), rows.shape[1]))) > MAX_DIM:
        _require_span(most, rows.shape[1], within_span, subject)
        raise ValueError(f"{subject} have up to {most:,} dimensions, and the limit is {MAX_DIM:,}")
    _, singular, basis = scipy.linalg.svd(rows[reached], full_matrices=False)
    relative = (singular / (singular[0] or 1)) ** 2
    rank = int(np.sum(relative > covariances.rounding_level(relative)))
    _require_span(rank, rows.shape[1], within_span, subject)
    return rows @ basis[:rank].T


def _require_span(rank: int, dim: int, within_span: bool, subject: str) -> None:
    if rank == 0 or (rank < dim and not checks.flag("within_span", within_span)):
        error = ValueError(
            f"{subject} do not span the feature space: to within rounding they span at most "
            f"{rank:,} of {dim:,} dimensions, so σ_min is 0 for every policy."
        )
        if rank > 0:  # a note, so that callers without this argument do not repeat it
            error.add_note("Pass within_span=True to maximise it on their span.")
        raise error


def _solve(
    mdp: MDP, rows: Array | None, pairs: np.ndarray | None, tolerance: float
) -> tuple[np.ndarray, float, float]:
    tolerance = checks.number("tolerance", tolerance, least=0, strict=True)
    # Without its features, the MDP costs nothing to move to the device.
    bare = mdp.without_vectors()
    policy, lower, upper = in_float64(
        lambda problem: ascent.maximise(problem, tolerance), ascent.Problem(bare, rows, pairs)
    )
    if not lower > 0:
        raise ValueError(
            "the search cannot start: under uniform play σ_min is 0 to within rounding, because "
            "some direction of the features is almost never seen"
        )
    if not upper <= (1 + tolerance) * lower:
        warnings.warn(
            f"the search stopped at σ_min = {lower:.6g}, and the best may be up to {upper:.6g}",
            ConvergenceWarning,
            stacklevel=3,
        )
    return np.asarray(policy), float(lower), float(upper)
