"""The duality gap: a bound on how far a fit's objective is above the minimum."""

from typing import NamedTuple

import jax.numpy as jnp

from jsparserl.common.pytree import Array, matmul


class Certificate(NamedTuple):
    """What the residuals say of a fit."""

    objective: Array
    gap: Array
    unpenalised_gain: Array  # what the unpenalised columns alone could take off the objective
    rounding: Array  # the mean squared rounding error of a residual


def certify(
    X: Array, y: Array, coef: Array, penalty: Array, l2: Array, free: Array, sizes: Array
) -> Certificate:
    """For ‖y − Xw‖² + Σⱼ penaltyⱼ·|wⱼ| + l2·‖w‖².

    The dual point is the residual, made orthogonal to the unpenalised columns and shrunk until it
    is feasible for the others.

    Args:
        free: the places of the unpenalised columns. If it misses one, the gap is still a bound.
        sizes: for each row, the size of the terms that were rounded into its residual.
    """
    residual = y - matmul(X, coef)
    squares = jnp.sum(residual**2)
    objective = squares + jnp.sum(penalty * jnp.abs(coef) + l2 * coef**2)
    removed = jnp.zeros_like(residual)
    if len(free):
        basis = jnp.linalg.qr(X[:, free])[0]
        removed = matmul(basis, matmul(residual, basis))
    dual = residual - removed
    slopes = (2 * matmul(dual, X)).at[free].set(0)

    def gap_at(shrink: Array | float, conjugate: Array | float) -> Array:
        slack = penalty * jnp.abs(coef) + l2 * coef**2 - shrink * slopes * coef + conjugate
        return jnp.sum((residual - shrink * dual) ** 2) + slack.sum()

    excess = jnp.maximum(jnp.abs(slopes) - penalty, 0)
    gap = gap_at(jnp.min(jnp.where(excess > 0, penalty / jnp.abs(slopes), 1)), 0.0)
    gap = jnp.where(l2 > 0, jnp.minimum(gap, gap_at(1.0, excess**2 / (4 * l2))), gap)
    rounding = jnp.sum((2 * jnp.finfo(y.dtype).eps * sizes) ** 2)
    gap = jnp.maximum(gap, 0) + 4 * jnp.sqrt(squares) * jnp.sqrt(rounding) + rounding
    return Certificate(objective, gap, jnp.sum(removed**2), rounding)
