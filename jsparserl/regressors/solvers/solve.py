"""`solve_lasso`: the solver on a user's own matrix."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks
from jsparserl.common.arrays import real_array
from jsparserl.common.compilation.stages import call_cached
from jsparserl.common.pytree import Array, Node, in_float64, is_traced, matmul, static
from jsparserl.regressors.solvers import working_set
from jsparserl.regressors.solvers.design import Matrix, Regression, Solution
from jsparserl.regressors.solvers.duality import certify


class ConvergenceWarning(UserWarning):
    """A fit stopped before it met the stopping rule."""


class LassoFit(NamedTuple):
    """What `solve_lasso` found."""

    coef: Array  # [d]
    gap: Array  # the duality gap: a bound on the objective's distance from its minimum
    iterations: Array
    converged: Array
    intercept: Array


class _Options(Node):
    tolerance: Array
    max_iterations: Array
    accelerate: bool = static()
    intercept: bool = static()


def solve_lasso(
    X: Any,
    y: Any,
    lam: Any,
    weights: Any = None,
    l2: Any = 0.0,
    intercept: bool = False,
    *,
    init: Any = None,
    method: str = "fista",
    tol: float = working_set.TOLERANCE,
    max_iterations: int = working_set.MAX_ITERATIONS,
) -> LassoFit:
    """Minimises the weighted mean of (y − b − Xw)², plus lam·‖w‖₁ + l2·‖w‖₂².

    scikit-learn's `ElasticNet` solves this with `alpha = lam/2 + l2` and
    `l1_ratio = lam/2/alpha`. The fit has converged when no coordinate violates its optimality
    condition by more than `tol`·`lam`. Failure warns, except under `jit` or `vmap`, where it shows
    in `.converged` alone. `.coef` and `.intercept` are differentiable.

    Data on the host is fitted in float64, and gives NumPy arrays, unless X and y are both float32.
    JAX arrays, and anything under a transformation, keep JAX's precision.

    The optimality (KKT) condition is that the squared error's slope is ±lam along a
    nonzero coefficient, and at most lam elsewhere. A small duality gap would not do: beside a large
    constant term it accepts a fit that misses a weak signal. With lam = 0, the slope must be below
    ε^0.7 of |column|·|target|, where ε is the unit of rounding.

    Args:
        X: [n, d].
        y: [n].
        lam: a number, or one for each column.
        weights: [n], not negative; equal by default. Only their ratios matter.
        l2: a number.
        intercept: whether to fit b, which has no penalty. Otherwise it is 0.
        init: [d], a warm start.
        method: "fista" (with restart) or "ista".
        tol: the violation allowed, as a share of `lam`.
        max_iterations: the most proximal steps, over all working sets.

    Returns:
        `.coef[d]`, `.intercept`, `.iterations`, `.converged`, and `.gap`: a bound on how far the
        objective is above its minimum.

    >>> fit = solve_lasso([[1, 0], [1, 0]], [1, 1], 0.2)
    >>> round(float(fit.coef[0]), 4), bool(fit.converged)
    (0.9, True)
    """
    options = _Options(
        np.asarray(checks.number("tol", tol, least=0, strict=True)),
        np.asarray(checks.count("max_iterations", max_iterations, most=10**7)),
        checks.choice("method", method, ("fista", "ista")) == "fista",
        checks.flag("intercept", intercept),
    )
    arrays = _checked(X, y, lam, weights, l2, init)
    precise = not is_traced(arrays) and arrays[0].dtype == np.float64
    if precise and not any(isinstance(x, jax.Array) for x in (X, y)) and _is_float32_default():
        fit = in_float64(lambda: call_cached(_fit, *arrays, options))
        fit = jax.tree.map(np.array, fit)
    else:
        fit = call_cached(_fit, *arrays, options)
    if not is_traced(fit) and not fit.converged:
        warnings.warn(_advice(fit, options), ConvergenceWarning, stacklevel=2)
    return fit


def _is_float32_default() -> bool:
    return jnp.result_type(float) == np.float32


def _checked(X: Any, y: Any, lam: Any, weights: Any, l2: Any, init: Any) -> tuple[Array, ...]:
    """X, y, the weights, the penalties, l2, the start, and the unpenalised columns' places."""
    single = all(getattr(x, "dtype", None) == np.float32 for x in (X, y))
    X, y, lam = real_array("X", X), real_array("y", y), real_array("lam", lam)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if X.ndim != 2 or y.shape != X.shape[:1] or X.size == 0:
        raise ValueError(f"X must be [n, d] and y [n], not empty; got {X.shape} and {y.shape}")
    rows, dim = X.shape
    weights = np.ones(rows) if weights is None else real_array("weights", weights)
    init, l2 = np.zeros(dim) if init is None else real_array("init", init), real_array("l2", l2)
    for name, array, wanted, shapes in (
        ("lam", lam, f"a number or [d] = [{dim}]", ((), (dim,))),
        ("weights", weights, f"[n] = [{rows}]", ((rows,),)),
        ("l2", l2, "a number", ((),)),
        ("init", init, f"[d] = [{dim}]", ((dim,),)),
    ):
        if array.shape not in shapes:
            raise ValueError(f"{name} must be {wanted}, got shape {list(array.shape)}")
        if name != "init" and not is_traced(array):
            checks.number(name, array.min(), least=0)
    if not is_traced(weights) and not weights.any():
        raise ValueError("weights must not all be 0")
    known = not is_traced(lam, l2) and l2 == 0
    free = np.flatnonzero(np.broadcast_to(lam, dim) == 0 if known else []).astype(np.int32)
    return X.astype(np.float32) if single else X, y, weights, lam, l2, init, free


@jax.jit
def _fit(
    X: Array, y: Array, weights: Array, lam: Array, l2: Array, init: Array, free: Array,
    options: _Options,
) -> LassoFit:  # fmt: skip
    y, weights, lam, l2, init = (x.astype(X.dtype) for x in (y, weights, lam, l2, init))
    valid = (weights.min() >= 0) & (lam.min() >= 0) & (l2 >= 0)
    weights, penalty = weights / weights.sum(), lam + jnp.zeros_like(init)
    sizes = jnp.abs(y), jnp.abs(X)
    if options.intercept:
        (X, centre), (y, level) = _centred(X, weights), _centred(y, weights)

    regression = Regression(Matrix(X.T), weights, weights * y)
    solution = working_set.solve(
        regression,
        penalty,
        Solution.zero(regression)._replace(coef=init),
        l2=l2,
        resume=True,
        accelerate=options.accelerate,
        tolerance=options.tolerance,
        max_iterations=options.max_iterations,
    )
    coef, roots = solution.coef, jnp.sqrt(jax.lax.stop_gradient(weights))
    terms = roots * (sizes[0] + matmul(sizes[1], jnp.abs(coef)))
    scaled = X * roots[:, None], y * roots, coef, penalty, l2, free, terms
    found = certify(*jax.lax.stop_gradient(scaled))
    # The solver's rule for unpenalised columns is relative to |y|, and a large mean inflates that.
    exact = jnp.finfo(y.dtype).eps * matmul(weights, _centred(y, weights)[0] ** 2)
    settled = found.unpenalised_gain <= options.tolerance * found.objective + exact + found.rounding
    return LassoFit(
        coef,
        found.gap,
        solution.iterations,
        solution.converged & settled & valid,
        level - matmul(centre, coef) if options.intercept else jnp.zeros((), coef.dtype),
    )


def _centred(values: Array, weights: Array) -> tuple[Array, Array]:
    """The values less their mean, and the mean. A constant column becomes exactly 0."""
    reference = values[jnp.argmax(weights)]
    shifted = values - reference[None]
    mean = matmul(weights, shifted)
    return shifted - mean[None], reference + mean


def _advice(fit: LassoFit, options: _Options) -> str:
    if fit.iterations >= options.max_iterations:
        return (
            f"the Lasso did not converge in {int(fit.iterations)} iterations. Raise max_iterations."
        )
    advice = "Raise lam or tol or, if y or a column has a large mean, use intercept=True."
    if fit.coef.dtype == np.float32:
        advice = "Pass X and y as NumPy arrays of float64."
    return f"the Lasso did not converge: {fit.coef.dtype} is too coarse for this problem. {advice}"
