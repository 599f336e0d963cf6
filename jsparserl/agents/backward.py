"""The backward pass of fitted Q-iteration (lines 11 to 15 of Algorithm 1)."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks
from jsparserl.common.pytree import Array, is_traced
from jsparserl.datasets.folds import as_folds
from jsparserl.datasets.forms import Counts, Transitions
from jsparserl.features.base import Policy
from jsparserl.lasso import working_set
from jsparserl.lasso.solve import ConvergenceWarning
from jsparserl.lasso.working_set import Regression, Solution
from jsparserl.mdp.model import MDP, Known

NOISE_MULTIPLE = 1.4


class FittedQ(NamedTuple):
    """What the backward pass learned. Stage h is row h − 1."""

    weights: Array  # [H, d]
    values: Array  # [H, S]: max over actions of r + φᵀw
    policy: Policy  # greedy, uniform over ties
    converged: Array  # [H]


class Stage(NamedTuple):
    """One regression of the pass."""

    index: Array  # from 0
    regression: Regression
    fold: Counts | Transitions
    targets: Array  # [S]: y for each next state
    samples: Array

    def target_deviation(self) -> Array:
        """sd(y), centred before squaring so that a large mean does not swamp it."""
        centred = self.targets - self.regression.sums.sum()
        return jnp.sqrt(self.fold.total(centred**2).sum() / self.samples)


Regressor = Callable[[Stage, Solution], Solution]


def backward_pass(
    known: Known, folds: Counts | Transitions, regress: Regressor, *, pooled: bool = False
) -> FittedQ:
    """For h = H…1, regresses clip(V_{h+1}(x′)) on φ and sets V_h = max (r + φᵀw_h).

    Stage h reads fold h − 1, or fold 0 if `pooled`. Stage H reads none: its targets are 0, and
    so are its weights. `regress` also gets the previous stage's solution, as a warm start.
    """
    actions, horizon = known.actions, known.horizon
    lowest, highest = known.value_range(horizon)
    dtype = lowest.dtype

    def pose(index: Array, following: Array) -> Stage:
        fold = folds.fold(0 if pooled else index)
        visits, targets = fold.weights().astype(dtype), jnp.clip(following, lowest, highest)
        samples = jnp.where(visits.sum() > 0, visits.sum(), 1)
        regression = Regression(
            actions.design(fold), visits / samples, fold.total(targets) / samples
        )
        return Stage(index, regression, fold, targets, samples)

    def conclude(weights: Array, fitted: Array | None, converged: Array) -> FittedQ:
        score = actions.score(weights, fitted)
        return FittedQ(weights, actions.best(score), actions.greedy(score), converged)

    def fit(index: Array, following: Array, previous: Solution) -> Solution:
        stage = pose(index, following)
        hint = jax.lax.cond(
            index == horizon - 2, lambda: _first_hint(known, stage), lambda: previous.gradient
        )
        return regress(stage, previous._replace(gradient=hint))

    # Stage H is a step of the scan too, so that the policy is written once and never copied.
    def back_up(carry: tuple[Array, Solution], index: Array) -> tuple[Any, FittedQ]:
        solution = jax.lax.cond(index == horizon - 1, lambda *_: carry[1], fit, index, *carry)
        learned = conclude(solution.coef, solution.fitted, solution.converged)
        return (learned.values, solution), learned

    if horizon == 1:
        last = conclude(jnp.zeros(known.dim, dtype), None, jnp.bool_(True))
        return jax.tree.map(lambda leaf: leaf[None], last)
    zeros = jnp.zeros(known.num_states, dtype)
    start = working_set.cold_start(pose(0, zeros).regression, hint=0.0)
    return jax.lax.scan(back_up, (zeros, start), jnp.arange(horizon), reverse=True)[1]


def _first_hint(known: Known, stage: Stage) -> Array:
    """The gradient at 0, without the noise that the targets' large constant part adds to it."""
    regression, means = stage.regression, getattr(known.actions, "means", None)
    level = 0 if means is None else regression.sums.sum()
    gradient = regression.gradient(level + jnp.zeros_like(regression.sums))
    return gradient if means is None else gradient - 2 * level * means


def default_penalty(known: Known, stage: Stage) -> Array:
    """1.4·sd(y)·√(2·log(2d)/n), times each column's root mean square; 0 on one-hot features."""
    design, weights, sums = stage.regression
    if known.actions.one_hot:
        return jnp.zeros((), weights.dtype)
    deviation = stage.target_deviation()
    level = deviation * jnp.sqrt(2 * float(np.log(2 * known.dim)) / stage.samples)
    # Nearly constant targets would ask for a penalty below what rounding lets the solver certify.
    size = jnp.hypot(deviation, sums.sum())
    least = working_set.smallest_penalty(size, jnp.finfo(weights.dtype).eps)
    return jnp.maximum(NOISE_MULTIPLE * level, least) * jnp.sqrt(design.mean_squares(weights))


def lasso(known: Known, lam: Array | None) -> Regressor:
    """Eq. 4.1 with `lam[H]`, or with the practical penalty."""

    def regress(stage: Stage, previous: Solution) -> Solution:
        penalty = default_penalty(known, stage) if lam is None else lam[stage.index]
        return working_set.solve(stage.regression, penalty, previous)

    return regress


def stage_penalties(lam: Any, horizon: int) -> Array:
    """One λ, or one for each stage, as [H]."""
    if np.shape(lam) not in ((), (1,), (horizon,)):
        raise ValueError(f"lam must be one number or H = {horizon} of them, got {np.size(lam)}")
    if is_traced(lam):
        return jnp.broadcast_to(jnp.asarray(lam), (horizon,))
    return np.array([checks.number("lam", x, least=0) for x in np.broadcast_to(lam, horizon)])


def fitted_q(known: Known | MDP, data: Any, lam: Any = None) -> FittedQ:
    """Lasso fitted Q-iteration on any transitions.

    Args:
        known: `mdp.known`.
        data: vmapped `rollout`s, whose episodes are cut into H folds; or `Transitions` or counts
            [S, A, S], either with a first axis of H folds, or without one to serve every stage.
            Counts may be any weights: `mdp.transitions` gives the exact expected targets.
        lam: λ of eq. 4.1, one or H of them; the practical penalty of `LassoFQI` if None.

    Returns:
        `.weights[H, d]`, `.values[H, S]`, the greedy `.policy` and `.converged[H]`.
    """
    known = known.known if isinstance(known, MDP) else known
    lam = None if lam is None else stage_penalties(lam, known.horizon)
    learned = _fitted_q(known, as_folds(known, data), lam)
    if not is_traced(learned) and not learned.converged.all():
        stages = (np.flatnonzero(~np.asarray(learned.converged)) + 1).tolist()
        warnings.warn(f"the Lasso did not converge at stages {stages}", ConvergenceWarning, 2)
    return learned


@jax.jit
def _fitted_q(known: Known, folds: Counts | Transitions, lam: Array | None) -> FittedQ:
    pooled = len(jax.tree.leaves(folds)[0]) == 1
    return backward_pass(known, folds, lasso(known, lam), pooled=pooled)
