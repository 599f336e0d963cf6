"""A Lasso that is refitted after every new row, and least squares on a support.

Bandits' penalties lie below the noise, so their fits are dense and, near t = d, ill-conditioned:
working sets save nothing and proximal gradient crawls. Douglas–Rachford splitting does not mind,
and the inverse that it needs comes from the history at the price of one product.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.bandit.history import History, empty_history
from jsparserl.common.pytree import Array, matmul
from jsparserl.lasso.fista import violations
from jsparserl.lasso.queue import drain
from jsparserl.lasso.working_set import TOLERANCE

_MOST_STEPS = 500_000  # the first rounds are almost linear programs, and near-ties settle slowly
_RELAXATION = 1.85
_STEPS_PER_CHECK = 7
_RETUNE_GROWTH = 4
_STIFFNESS = 24.0
_BLOCKS = (8, 24, 96, 512)


class OnlineLasso(NamedTuple):
    """The data so far and the last fit. Sums are over rows, and are not divided by their number."""

    history: History
    moments: Array  # Xᵀy
    column_squares: Array  # the diagonal of XᵀX
    target_squares: Array  # yᵀy
    rows: Array
    retune_at: Array  # the number of rows at which the ridge is next chosen
    coef: Array
    gradient: Array  # Xᵀ(X·coef − y)
    converged: Array


class _Split(NamedTuple):
    point: Array  # soft-thresholding it gives `coef`
    coef: Array
    gradient: Array
    steps: Array
    done: Array


def empty_lasso(dim: int, stored: int) -> OnlineLasso:
    """Before the first row. `stored` is that of `empty_history`."""
    history, zeros, zero = empty_history(dim, stored, 1.0), jnp.zeros(dim), jnp.zeros((), int)
    return OnlineLasso(
        history, zeros, zeros, jnp.zeros(()), zero, zero, zeros, zeros, jnp.bool_(True)
    )


def refit_lasso(
    lasso: OnlineLasso,
    row: jax.Array,
    target: Array,
    lam: Array,
    tolerance: Array | float = TOLERANCE,
) -> OnlineLasso:
    """Adds a row, and minimises mean((y − Xw)²) + lam·‖w‖₁ from the last fit.

    The stopping rule is that of `lasso.working_set.solve`.
    """
    last_gradient = lasso.gradient
    lasso = lasso._replace(
        history=lasso.history.add(row),
        moments=lasso.moments + target * row,
        column_squares=lasso.column_squares + row**2,
        target_squares=lasso.target_squares + target**2,
        rows=lasso.rows + 1,
        gradient=lasso.gradient + (jnp.sum(row * lasso.coef) - target) * row,
    )
    penalty = lam * lasso.rows / 2
    lasso = _retuned(lasso, penalty)
    history, ridge = lasso.history, lasso.history.ridge
    eps = float(jnp.finfo(row.dtype).eps)
    rounding = 4 * eps * jnp.sqrt(lasso.column_squares * lasso.target_squares)
    allowed = tolerance * penalty - rounding
    aim, cut = jnp.maximum(allowed, 3 * rounding), penalty / ridge

    def advance(at: _Split) -> _Split:
        point, coef = at.point, at.coef
        for _ in range(_STEPS_PER_CHECK):
            # A step from the last checked fit, so that the inverse's rounding errors die out.
            descent = ridge * (2 * coef - point - at.coef) - at.gradient
            point = point + _RELAXATION * (at.coef + history.inverse_times(descent) - coef)
            coef = point - jnp.clip(point, -cut, cut)
        gradient = history.gram_times(coef) - lasso.moments
        done = ~jnp.any(violations(coef, gradient, penalty) > aim)
        return _Split(point, coef, gradient, at.steps + _STEPS_PER_CHECK, done)

    point = lasso.coef - last_gradient / ridge
    first = _Split(point, lasso.coef, lasso.gradient, jnp.int32(0), jnp.bool_(False))
    last = jax.lax.while_loop(lambda at: ~at.done & (at.steps < _MOST_STEPS), advance, first)
    converged = jnp.all(violations(last.coef, last.gradient, penalty) <= allowed)
    return lasso._replace(coef=last.coef, gradient=last.gradient, converged=converged)


def _retuned(lasso: OnlineLasso, penalty: Array) -> OnlineLasso:
    """Now and then, sets the ridge near penalty/|w|. It decides the speed, not the answer."""

    def retune(history: History) -> History:
        typical = jnp.where(lasso.column_squares.any(), lasso.column_squares.mean(), 1)
        squares = lasso.column_squares + typical / lasso.rows  # a few rows say little of a scale
        balanced = _STIFFNESS * penalty * jnp.sqrt(squares * lasso.rows / lasso.target_squares)
        return history.with_ridge(jnp.clip(balanced, squares / 1000, 0.8 * squares))

    due = lasso.rows >= lasso.retune_at
    return lasso._replace(
        history=jax.lax.cond(due, retune, lambda history: history, lasso.history),
        retune_at=jnp.where(due, _RETUNE_GROWTH * lasso.rows, lasso.retune_at),
    )


class SupportFit(NamedTuple):
    """A fit on a support."""

    coef: jax.Array
    converged: Array  # whether it meets the normal equations
    waiting: Array  # the support, until it is fitted


def least_squares(lasso: OnlineLasso, support: Array) -> SupportFit:
    """Least squares on a support of any size, in the smallest of a few blocks that holds it.

    Of several solutions it is the shortest, with each column scaled to unit length.
    """
    dim = len(support)
    sizes = [size for size in _BLOCKS if size < dim]
    fit = SupportFit(jnp.zeros_like(lasso.coef), jnp.bool_(True), support)
    for size in [*sizes, dim]:
        share = max(1, size // _BLOCKS[0])
        fit = drain(partial(_fits_in, size), partial(_solve_block, size), lasso, fit, share)
    return fit


def _fits_in(size: int, fit: SupportFit) -> Array:
    return fit.waiting.any() & (fit.waiting.sum() <= size)


def _solve_block(size: int, lasso: OnlineLasso, fit: SupportFit) -> SupportFit:
    chosen = jax.lax.top_k(fit.waiting.astype(jnp.float32), size)[1]
    squares = lasso.column_squares[chosen]
    scale = jnp.where(fit.waiting[chosen] & (squares > 0), jax.lax.rsqrt(squares), 0)
    gram, moments = lasso.history.block(chosen) * jnp.outer(scale, scale), lasso.moments[chosen]
    values, vectors = jnp.linalg.eigh(gram, symmetrize_input=False)
    along, eps = matmul(scale * moments, vectors), float(jnp.finfo(gram.dtype).eps)
    seen = values > eps**0.8 * values[-1]
    part = scale * matmul(vectors, jnp.where(seen, along / values, 0))
    converged = jnp.all(seen | (along**2 <= eps * lasso.target_squares))
    return SupportFit(fit.coef.at[chosen].set(part), converged, jnp.zeros_like(fit.waiting))
