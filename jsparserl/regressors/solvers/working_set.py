"""The Lasso solver: FISTA on growing working sets, certified on every coordinate."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, matmul
from jsparserl.regressors.solvers.derivative import differentiable
from jsparserl.regressors.solvers.design import Identity, Regression, Solution
from jsparserl.regressors.solvers.fista import fista, violations
from jsparserl.regressors.solvers.moments import Moments
from jsparserl.regressors.solvers.queue import drain

TOLERANCE = 0.01  # of the penalty
MAX_ITERATIONS = 20_000
EXCLUDED = 1e30  # a penalty that keeps a coordinate at 0

_SMALLEST_SET = 8
_FEW_COLUMNS = 32  # so few are one working set
_SMALL_GRAM = 2**18  # entries: a step on all of them takes no longer than choosing some
_ROUNDS_PER_SET = 10
_BLOCKS = 4  # the first working set takes turns on a support of up to so many times its size


class _Problem(NamedTuple):
    regression: Regression | Moments
    penalty: Array
    l2: Array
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
    rounds: jax.Array  # on working sets of the current size; 0 while the fit is another problem's
    active: jax.Array
    uncertified: Array  # coordinates not shown to meet the stopping rule
    violators: Array  # those of them whose KKT violation is more than rounding


class _Progress(NamedTuple):
    coef: Array
    fitted: Array
    gradient: Array
    counters: jax.Array  # a _Status in one array, which compiles to fewer kernels

    @property
    def status(self) -> _Status:
        return _Status(*self.counters)


def solve(
    regression: Regression | Moments,
    penalty: Array | float,
    start: Solution,
    *,
    l2: Array | float = 0.0,
    resume: bool = False,
    sparse_only: bool = False,
    accelerate: bool = True,
    tolerance: Array | float = TOLERANCE,
    max_iterations: Array | int = MAX_ITERATIONS,
) -> Solution:
    """Minimises Σᵢ weightsᵢ·(yᵢ − xᵢᵀw)² + Σⱼ penaltyⱼ·|wⱼ| + l2·‖w‖².

    It has converged when no coordinate's KKT violation is more than `tolerance` times its
    penalty, rounding included. An unpenalised coordinate's gradient must be under ε^0.7 of
    |column|·|target|.

    Args:
        start: a warm start. It may solve another problem: its coefficients and its gradient then
            only suggest the first working set.
        resume: measure `start.coef` on this problem first. It costs two products, and keeps all
            of a start that is nearly right.
        sparse_only: compile the first working set alone, and give up on fits that need more.
    """

    def solver(
        regression: Any, penalty: Array, l2: Array, rest: tuple[Solution, Array, Array]
    ) -> Solution:
        start, tolerance, max_iterations = rest
        sizes = regression.magnitudes(), regression.target_size()
        problem = _Problem(regression, penalty, l2, *sizes, tolerance, max_iterations)
        # Targets of 0 allow no error, so a warm start would chase their solution, 0, to underflow.
        start = start._replace(coef=jnp.where(problem.target_size == 0, 0, start.coef))
        active = jnp.sum(start.coef != 0, dtype=jnp.int32)
        at = _Progress(*start[:3], jnp.array([0, 0, active, 1, 1], jnp.int32))
        if resume or isinstance(regression, Moments):
            at = _assess(problem, at, start.coef, regression.predict(start.coef), 0)

        for level, size in enumerate(set_sizes(regression)[: 1 if sparse_only else None]):
            step, room = _level(size, regression.dim, accelerate)
            if level == 0:
                at = drain(partial(_is_pending, _BLOCKS * room, 1), step, problem, at)
            else:  # few fits come this far, so a pass takes few
                at = at._replace(counters=at.counters.at[_Status._fields.index("rounds")].min(1))
                pending = partial(_is_pending, room, 4)
                at = drain(pending, step, problem, at, size // 4 if size else 1)
        return Solution(*at[:3], at.status.iterations, at.status.uncertified == 0)

    dtype = regression.sums.dtype
    penalty = jnp.broadcast_to(jnp.asarray(penalty, dtype), (regression.dim,))
    limits = jnp.asarray(tolerance, dtype), jnp.asarray(max_iterations, jnp.int32)
    return differentiable(solver)(regression, penalty, jnp.asarray(l2, dtype), (start, *limits))


def smallest_penalty(scale: Array | float, eps: float) -> Array | float:
    """The least penalty that a precision can certify, where |column|·|target| is `scale`."""
    return 16 * eps * scale / TOLERANCE


def set_sizes(regression: Regression | Moments) -> list[int | None]:
    """The working sets to try in turn. None is every coordinate, without a Gram matrix.

    They grow fourfold while a Gram matrix costs only a few full gradients.
    """
    if isinstance(regression, Moments):
        if regression.gram.size <= _SMALL_GRAM:
            return [None]
    elif isinstance(regression.design, Identity):
        return [None]
    dim, rows, size = regression.dim, len(regression.sums), _SMALLEST_SET
    sizes: list[int | None] = []
    while dim > _FEW_COLUMNS and 4 * size <= dim and size**2 <= 16 * dim:
        sizes.append(size)
        size *= 4
    return [*sizes, dim if rows >= 8 * dim and dim <= 256 else None]


def _level(size: int | None, dim: int, accelerate: bool) -> tuple[Callable[..., _Progress], int]:
    """A round on a working set of this size, and the largest support that it has room for."""
    if size is None:
        return partial(_solve_on_all, accelerate), 2 * dim
    return partial(_solve_on_set, size, accelerate), 2 * dim if size == dim else size


def _is_pending(room: int, share: int, at: _Progress) -> Array:
    """Whether there is work left, and room for newcomers: up to 1/`share` of the support."""
    _, rounds, active, _, violators = at.status
    fits = active + jnp.minimum(violators, active // share) <= room
    return (violators > 0) & fits & (rounds < _ROUNDS_PER_SET)


def _assess(
    problem: _Problem, at: _Progress, coef: Array, fitted: Array, used: Array | int
) -> _Progress:
    """Checks every coordinate."""
    gradient = problem.regression.gradient(fitted) + 2 * problem.l2 * coef
    allowed, rounding = problem.limits()
    violation = violations(coef, gradient, problem.penalty)
    uncertified = ~(violation + rounding <= allowed)
    violators = violation > jnp.maximum(allowed - rounding, 3 * rounding)
    violators &= at.status.iterations + used < problem.max_iterations
    tallies = jnp.stack([coef != 0, uncertified, violators]).sum(axis=1, dtype=jnp.int32)
    effort = jnp.stack([at.status.iterations + used, at.status.rounds + 1])
    return _Progress(coef, fitted, gradient, jnp.concatenate([effort, tallies]))


def _choose(size: int, problem: _Problem, at: _Progress) -> Array:
    """The support if it fits, and the largest KKT violations."""
    score = violations(at.coef, at.gradient, problem.penalty) / problem.magnitudes
    support_first = (at.status.active < size) | (at.status.rounds == 0)
    score += support_first * 2.0**20 * jnp.abs(at.coef) * problem.magnitudes
    score = jnp.where(problem.magnitudes > 0, score / problem.target_size, -jnp.inf)
    return jax.lax.top_k(score.astype(jnp.float32), size)[1]


def _solve_on_set(size: int, accelerate: bool, problem: _Problem, at: _Progress) -> _Progress:
    """One round on `size` coordinates, through their Gram matrix. The others stay as they are."""
    dim = problem.regression.dim
    chosen = jnp.arange(size) if size == dim else _choose(size, problem, at)
    before = at.coef[chosen]
    # Where the set holds the whole support, the fit is built afresh, free of earlier rounding.
    others = (at.status.rounds > 0) & (jnp.sum(before != 0) < at.status.active)
    coef, fitted, origin = (others * x for x in (at.coef, at.fitted, before))

    columns, hessian, slope = problem.regression.restricted(chosen, fitted)
    allowed, rounding = problem.limits(chosen)
    part, used = fista(
        lambda w: slope + jnp.sum(hessian * (w - origin)[:, None], axis=0) + 2 * problem.l2 * w,
        jnp.sum(hessian * jnp.eye(size, dtype=hessian.dtype), axis=0) + 2 * problem.l2,
        problem.penalty[chosen],
        before,
        jnp.maximum(allowed / 4, 2 * rounding),
        problem.max_iterations - at.status.iterations,
        accelerate=accelerate,
        may_pause=size == _SMALLEST_SET < dim,
    )
    fitted += matmul(part - origin, columns)
    return _assess(problem, at, coef.at[chosen].set(part), fitted, used)


def _solve_on_all(accelerate: bool, problem: _Problem, at: _Progress) -> _Progress:
    """FISTA on every coordinate, for solutions too dense for a Gram matrix to pay."""
    # Without the barrier XLA squares the matrix ahead of a loop that seldom runs.
    regression = jax.lax.optimization_barrier(problem.regression)
    if isinstance(regression, Regression):
        regression = regression._replace(design=regression.design.for_many_products())
    allowed, rounding = problem.limits()
    # Steps on a Gram matrix are cheap, so they aim as far inside the rule as a working set's do.
    aim = allowed / 4 if isinstance(regression, Moments) else 0.9 * allowed - rounding
    coef, used = fista(
        lambda w: regression.gradient(regression.predict(w)) + 2 * problem.l2 * w,
        2 * (regression.mean_squares() + problem.l2),
        problem.penalty,
        at.coef,
        jnp.maximum(aim, 2 * rounding),
        problem.max_iterations - at.status.iterations,
        accelerate=accelerate,
    )
    return _assess(problem, at, coef, regression.predict(coef), used)
