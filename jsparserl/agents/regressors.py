"""Regressions that can take the Lasso's place in the backward pass."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents.backward import Regressor, Stage, default_penalty
from jsparserl.common.pytree import Array
from jsparserl.lasso import working_set
from jsparserl.lasso.working_set import Regression, Solution
from jsparserl.mdp.model import Known

_FLOAT32_EPS = 2.0**-23
_MOST_CONJUGATE_STEPS = 2000
_NOISE_TO_SIGNAL = 2.0


def needs_float64(known: Known, episodes: int, lam: Array | None = None) -> bool:
    """Whether float32 is too coarse for the Lasso's `lam[H]`, or for the noise in `episodes`."""
    if lam is not None:
        lowest, highest = known.actions.reward_range()
        values = known.horizon * max(abs(float(lowest)), abs(float(highest)))
        penalty = lam[lam > 0].min(initial=np.inf)
        scale = values * float(known.actions.feature_size())
    elif known.actions.one_hot:
        return False
    else:
        # The practical penalty is about 5·sd(y)/√episodes, and sd(y) about a reward's size.
        penalty, scale = 5 / np.sqrt(episodes), 4.0 * known.horizon
    return bool(penalty < working_set.smallest_penalty(scale, _FLOAT32_EPS))


def _only(support: Array) -> Array:
    """The ℓ₁ penalty that makes the Lasso least squares on `support`."""
    return jnp.where(support, 0.0, working_set.EXCLUDED)


def least_squares(support: Array) -> Regressor:
    """Least squares on the features where `support[d]` is true."""
    return lambda stage, previous: working_set.solve(stage.regression, _only(support), previous)


def refitted_lasso(known: Known, lam: Array | None) -> Regressor:
    """The Lasso with `lam[H]` or the practical penalty, then least squares on what it kept."""

    def regress(stage: Stage, previous: Solution) -> Solution:
        penalty = default_penalty(known, stage) if lam is None else jnp.take(lam, stage.index)

        # A scan, so that the solver is compiled once for both fits.
        def fit(start: Solution, selecting: Array) -> tuple[Solution, Array]:
            chosen = jnp.where(selecting, penalty, _only(start.coef != 0))
            solution = working_set.solve(stage.regression, chosen, start)
            return solution, solution.converged

        solution, converged = jax.lax.scan(fit, previous, jnp.array([True, False]))
        return solution._replace(converged=converged.all())

    return regress


def ridge(known: Known, lam: Array | None) -> Regressor:
    """Minimises mean((y − φᵀw)²) + λ‖w‖₂² with `lam[H]`, or with `ridge_penalty`."""

    def regress(stage: Stage, previous: Solution) -> Solution:
        penalty = ridge_penalty(known, stage) if lam is None else jnp.take(lam, stage.index)
        return _conjugate_gradients(stage.regression, penalty)

    return regress


def ridge_penalty(known: Known, stage: Stage) -> Array:
    """2·d/n times each column's variance; 0 on one-hot features.

    It is the Bayes rule when the features explain a third of y's variance in equal shares. Values
    have a large mean, so a penalty on a constant column would push that mean into all the others.
    """
    design, weights, _ = stage.regression
    if known.actions.one_hot:
        return jnp.zeros((), weights.dtype)
    variances = jnp.maximum(design.mean_squares(weights) - design.correlate(weights) ** 2, 0)
    return _NOISE_TO_SIGNAL * known.dim / stage.samples * variances


class _Search(NamedTuple):
    coef: Array
    residual: Array  # of the normal equations
    direction: Array
    steps: Array


def _conjugate_gradients(regression: Regression, penalty: Array) -> Solution:
    """Solves the normal equations through the design's two products, with no d×d matrix.

    Steps are scaled by the diagonal, so the columns' units do not matter. It starts from 0, so
    of many solutions it finds the one of least norm in those units. It has converged by the
    Lasso solver's rule for unpenalised coordinates, measured afresh at the end.
    """
    design, weights, sums = regression
    squares = design.mean_squares(weights)
    inverse = jnp.where(squares > 0, 1 / jnp.where(squares > 0, squares + penalty, 1), 0)
    target_square = jnp.sum(sums * (sums / jnp.where(weights > 0, weights, 1)))
    allowed = float(jnp.finfo(sums.dtype).eps) ** 0.7 * jnp.sqrt(squares * target_square)

    def pending(at: _Search) -> Array:
        return jnp.any(jnp.abs(at.residual) > allowed / 4) & (at.steps < _MOST_CONJUGATE_STEPS)

    def advance(at: _Search) -> _Search:
        bent = design.correlate(weights * design.predict(at.direction)) + penalty * at.direction
        size = jnp.sum(inverse * at.residual**2)
        length = size / jnp.sum(at.direction * bent)
        residual = at.residual - length * bent
        direction = inverse * residual + jnp.sum(inverse * residual**2) / size * at.direction
        return _Search(at.coef + length * at.direction, residual, direction, at.steps + 1)

    pull = design.correlate(sums)
    first = _Search(jnp.zeros_like(pull), pull, inverse * pull, jnp.int32(0))
    last = jax.lax.while_loop(pending, advance, first)
    fitted = design.predict(last.coef)
    gradient = regression.gradient(fitted) + 2 * penalty * last.coef
    converged = jnp.all(jnp.abs(gradient) <= 2 * allowed)
    return Solution(last.coef, fitted, gradient, last.steps, converged)
