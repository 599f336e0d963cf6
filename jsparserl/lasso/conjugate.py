"""Ridge and least squares by conjugate gradients, with no d×d matrix."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array
from jsparserl.lasso.derivative import differentiable
from jsparserl.lasso.design import Regression, Solution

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


def _iterate(regression: Regression, _: Array, l2: Array, __: Any) -> Solution:
    design, weights, sums = regression
    squares = design.mean_squares(weights)
    inverse = jnp.where(squares > 0, 1 / jnp.where(squares > 0, squares + l2, 1), 0)
    eps = float(jnp.finfo(sums.dtype).eps)
    allowed = eps**0.7 * jnp.sqrt(squares) * regression.target_size()

    def pending(at: _Search) -> Array:
        return jnp.any(jnp.abs(at.residual) > allowed / 4) & (at.steps < MAX_STEPS)

    def advance(at: _Search) -> _Search:
        product = design.correlate(weights * design.predict(at.direction)) + l2 * at.direction
        size = jnp.sum(inverse * at.residual**2)
        length = size / jnp.sum(at.direction * product)
        residual = at.residual - length * product
        direction = inverse * residual + jnp.sum(inverse * residual**2) / size * at.direction
        return _Search(at.coef + length * at.direction, residual, direction, at.steps + 1)

    moments = design.correlate(sums)  # Xᵀy
    first = _Search(jnp.zeros_like(moments), moments, inverse * moments, jnp.int32(0))
    last = jax.lax.while_loop(pending, advance, first)
    fitted = design.predict(last.coef)
    gradient = regression.gradient(fitted) + 2 * l2 * last.coef
    converged = jnp.all(jnp.abs(gradient) <= 2 * allowed)
    return Solution(last.coef, fitted, gradient, last.steps, converged)
