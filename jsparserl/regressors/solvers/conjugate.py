"""Ridge and least squares by conjugate gradients, with no d×d matrix."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array
from jsparserl.regressors.solvers.derivative import differentiable
from jsparserl.regressors.solvers.design import Regression, Solution

MAX_STEPS = 2000


class _Search(NamedTuple):
    coef: Array
    residual: Array  # of the normal equations
    direction: Array
    steps: Array


def solve_ridge(regression: Regression, l2: Array | float) -> Solution:
    """Minimises Σᵢ weightsᵢ·(yᵢ − xᵢᵀw)² + Σⱼ l2ⱼ·wⱼ².

    Steps are scaled by the diagonal, so the columns' units do not matter. It starts from 0, so
    of many solutions it finds the one of least norm in those units. It has converged by the
    Lasso solver's rule for unpenalised coordinates, measured afresh at the end.
    """
    zeros = jnp.zeros(regression.design.dim, regression.sums.dtype)
    return differentiable(_iterate)(regression, zeros, (zeros + l2).astype(zeros.dtype), None)


def allowed_residual(scale: Array) -> Array:
    """What the normal equations may be off by, where |column|·|target| is `scale`."""
    return float(jnp.finfo(scale.dtype).eps) ** 0.7 * scale


def conjugate_gradients(
    times: Callable[[Array], Array], moments: Array, diagonal: Array, allowed: Array
) -> tuple[Array, Array]:
    """Solves times(w) = moments, from 0; returns w and the steps. A `diagonal` of 0 keeps a 0."""
    inverse = jnp.where(diagonal > 0, 1 / jnp.where(diagonal > 0, diagonal, 1), 0)

    def pending(at: _Search) -> Array:
        return jnp.any(jnp.abs(at.residual) > allowed / 4) & (at.steps < MAX_STEPS)

    def advance(at: _Search) -> _Search:
        product = times(at.direction)
        size = jnp.sum(inverse * at.residual**2)
        length = size / jnp.sum(at.direction * product)
        residual = at.residual - length * product
        direction = inverse * residual + jnp.sum(inverse * residual**2) / size * at.direction
        return _Search(at.coef + length * at.direction, residual, direction, at.steps + 1)

    first = _Search(jnp.zeros_like(moments), moments, inverse * moments, jnp.int32(0))
    last = jax.lax.while_loop(pending, advance, first)
    return last.coef, last.steps


def _iterate(regression: Regression, _: Array, l2: Array, __: Any) -> Solution:
    design, weights, sums = regression
    squares = design.mean_squares(weights)
    allowed = allowed_residual(jnp.sqrt(squares) * regression.target_size())
    coef, steps = conjugate_gradients(
        lambda w: design.correlate(weights * design.predict(w)) + l2 * w,
        design.correlate(sums),
        jnp.where(squares > 0, squares + l2, 0),
        allowed,
    )
    fitted = design.predict(coef)
    gradient = regression.gradient(fitted) + 2 * l2 * coef
    return Solution(coef, fitted, gradient, steps, jnp.all(jnp.abs(gradient) <= 2 * allowed))
