"""The solver: FISTA on growing working sets, certified on every coordinate."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, matmul
from jsparserl.lasso.design import Design, Identity
from jsparserl.lasso.fista import fista, violations
from jsparserl.lasso.queue import drain

TOLERANCE = 0.01  # of the penalty
MAX_ITERATIONS = 20_000
EXCLUDED = 1e30  # a penalty that keeps a coordinate at 0

_SMALLEST_SET = 8
_ROUNDS_PER_SET = 6


class Regression(NamedTuple):
    """Weighted least squares, with equal rows merged."""

    design: Design
    weights: Array  # [rows]: each row's share of the samples
    sums: Array  # [rows]: the weight times the row's mean target

    def gradient(self, fitted: Array) -> Array:
        """The gradient of the mean squared error, given the rows' predictions."""
        return 2 * self.design.correlate(self.weights * fitted - self.sums)


class Solution(NamedTuple):
    """A fit and its certificate."""

    coef: Array  # [dim]
    fitted: Array  # [rows]
    gradient: Array  # [dim]
    iterations: Array
    converged: Array


class _Problem(NamedTuple):
    regression: Regression
    penalty: Array
    magnitudes: Array
    target_size: Array
    tolerance: Array
    max_iterations: Array

    def limits(self, chosen: Array | slice = slice(None)) -> tuple[Array, Array]:
        """The violation allowed to each coordinate, and the rounding error of measuring it."""
        penalty = self.penalty[chosen]
        scale = self.magnitudes[chosen] * self.target_size
        eps = float(jnp.finfo(scale.dtype).eps)
        return jnp.where(penalty > 0, self.tolerance * penalty, eps**0.7 * scale), 4 * eps * scale


class _Status(NamedTuple):
    iterations: Array
    rounds: Array  # on working sets of the current size
    active: Array
    uncertified: Array  # coordinates not shown to meet the stopping rule
    violators: Array  # those of them that more work could mend


class _Progress(NamedTuple):
    coef: Array
    fitted: Array
    gradient: Array
    counters: Array  # a _Status in one array, which compiles to fewer kernels

    @property
    def status(self) -> _Status:
        return _Status(*self.counters)


def smallest_penalty(scale: Array, eps: Array) -> Array:
    """The least penalty that a precision can certify, where |column|·|target| is `scale`."""
    return 16 * eps * scale / TOLERANCE


def _assess(problem: _Problem, at: _Progress, coef: Array, fitted: Array, used: Array) -> _Progress:
    gradient = problem.regression.gradient(fitted)
    allowed, rounding = problem.limits()
    violation = violations(coef, gradient, problem.penalty)
    uncertified = ~(violation + rounding <= allowed)
    mendable = violation > jnp.maximum(allowed - rounding, 3 * rounding)
    mendable &= at.status.iterations + used < problem.max_iterations
    tallies = jnp.stack([coef != 0, uncertified, mendable]).sum(axis=1, dtype=jnp.int32)
    effort = jnp.stack([at.status.iterations + used, at.status.rounds + 1])
    return _Progress(coef, fitted, gradient, jnp.concatenate([effort, tallies]))


def _solve_on_set(size: int, accelerate: bool, problem: _Problem, at: _Progress) -> _Progress:
    """One round on the `size` most promising coordinates, through their Gram matrix."""
    design, weights, sums = problem.regression
    coef, gradient = at.coef, at.gradient
    promise = (jnp.abs(gradient) - problem.penalty) / problem.magnitudes
    promise = jnp.where(coef != 0, jnp.inf, jnp.where(problem.magnitudes > 0, promise, -jnp.inf))
    chosen = jax.lax.top_k(promise.astype(jnp.float32), size)[1]

    columns = design.columns(chosen)
    weighted = (columns * weights[None]).T
    if size <= _SMALLEST_SET:  # a real transpose: a CPU's product is slow to repack so few columns
        weighted = jax.lax.optimization_barrier(weighted)
    hessian = 2 * matmul(columns, weighted)
    pull = 2 * matmul(columns, sums)
    allowed, rounding = problem.limits(chosen)
    part, used = fista(
        lambda part: jnp.sum(hessian * part[:, None], axis=0) - pull,
        jnp.diagonal(hessian),
        problem.penalty[chosen],
        coef[chosen],
        jnp.maximum(allowed / 4, 2 * rounding),
        problem.max_iterations - at.status.iterations,
        accelerate,
    )
    coef = jnp.zeros_like(coef).at[chosen].set(part)
    return _assess(problem, at, coef, matmul(part, columns), used)


def _solve_on_all(accelerate: bool, problem: _Problem, at: _Progress) -> _Progress:
    """FISTA on every coordinate, for solutions too dense for a Gram matrix to pay."""
    # Without the barrier XLA squares the matrix ahead of a loop that seldom runs.
    regression = jax.lax.optimization_barrier(problem.regression)
    allowed, rounding = problem.limits()
    coef, used = fista(
        lambda coef: regression.gradient(regression.design.predict(coef)),
        2 * regression.design.mean_squares(regression.weights),
        problem.penalty,
        at.coef,
        jnp.maximum(0.9 * allowed - rounding, 2 * rounding),
        problem.max_iterations - at.status.iterations,
        accelerate,
    )
    return _assess(problem, at, coef, regression.design.predict(coef), used)


def _set_sizes(design: Design, rows: int) -> list[int]:
    """Working sets grow fourfold while a Gram matrix costs only a few full gradients."""
    if isinstance(design, Identity):
        return []
    dim, sizes, size = design.dim, [], _SMALLEST_SET
    while 4 * size <= dim and size**2 <= 16 * dim:
        sizes.append(size)
        size *= 4
    return [*sizes, dim] if rows >= 8 * dim and dim <= 256 else sizes


def _is_pending(size: int, at: _Progress) -> Array:
    """Whether a working set of this size has room for the next round's newcomers."""
    _, rounds, active, _, violators = at.status
    room = active + jnp.minimum(violators, active) <= size
    return (violators > 0) & room & (rounds < _ROUNDS_PER_SET)


def cold_start(regression: Regression, hint: Array | None = None) -> Solution:
    """The zero fit. The first working set takes the columns with the largest `hint`."""
    zeros = jnp.zeros(regression.design.dim, regression.sums.dtype)
    gradient = regression.gradient(0 * regression.sums) if hint is None else hint + zeros
    fitted = jnp.zeros_like(regression.sums)
    return Solution(zeros, fitted, gradient, jnp.int32(0), jnp.bool_(True))


def solve(
    regression: Regression,
    penalty: Array,
    start: Solution,
    *,
    tolerance: Array = TOLERANCE,
    max_iterations: Array = MAX_ITERATIONS,
    accelerate: bool = True,
) -> Solution:
    """Minimises Σᵢ weightsᵢ·(yᵢ − xᵢᵀw)² + Σⱼ penaltyⱼ·|wⱼ|.

    It has converged when no coordinate violates its optimality condition by more than
    `tolerance` times its penalty, rounding included. An unpenalised coordinate's gradient must be
    under ε^0.7 of |column|·|target|. `start` may solve another problem: its coefficients are the
    warm start and its gradient only ranks the first working set.
    """
    design, weights, sums = regression
    dtype = sums.dtype
    problem = _Problem(
        regression,
        jnp.broadcast_to(jnp.asarray(penalty, dtype), (design.dim,)),
        design.magnitudes(weights),
        jnp.sqrt(jnp.sum(sums * (sums / jnp.where(weights > 0, weights, 1)))),
        jnp.asarray(tolerance, dtype),
        jnp.asarray(max_iterations, jnp.int32),
    )
    status = jnp.array([0, 0, 0, 1, 1], jnp.int32).at[2].set(jnp.sum(start.coef != 0, dtype="i4"))
    at = _Progress(start.coef, start.fitted, start.gradient, status)

    sizes = _set_sizes(design, len(weights))
    for size in sizes:
        step = partial(_solve_on_set, size, accelerate)
        pending = partial(_is_pending, 2 * size if size == design.dim else size)
        at = drain(pending, step, problem, at, share=size)
        at = at._replace(counters=at.counters.at[1].set(0))
    if design.dim not in sizes:
        step = partial(_solve_on_all, accelerate)
        at = drain(partial(_is_pending, 2 * design.dim), step, problem, at, share=4)
    return Solution(
        at.coef, at.fitted, at.gradient, at.status.iterations, at.status.uncertified == 0
    )
