"""The solver against scikit-learn, closed forms and its own optimality conditions."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

import jsparserl as jsr
from benchmarks.numpy_fqi import violation
from jsparserl.common.pytree import enable_x64
from jsparserl.regressors.solvers import working_set
from jsparserl.regressors.solvers.design import Matrix, Regression, Solution

ROWS, DIM = 60, 160


def problem(seed, kind="plain", active=4, rows=ROWS, dim=DIM):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, dim))
    if kind == "correlated":
        X += 2 * rng.normal(size=(rows, 1))
    elif kind == "duplicate":
        X[:, 1::2] = X[:, ::2]
    elif kind == "zero":
        X[:, ::3] = 0
    elif kind == "scaled":
        X *= 10 ** rng.uniform(-1, 1, dim)
    return X, X[:, :active] @ rng.normal(size=active) + 0.3 * rng.normal(size=rows)


def objective(X, y, coef, lam):
    return np.mean((y - X @ coef) ** 2) + lam * np.abs(coef).sum()


@pytest.mark.parametrize("kind", ["plain", "correlated", "duplicate", "zero", "scaled"])
@pytest.mark.parametrize(("active", "lam"), [(3, 0.5), (20, 0.5), (60, 0.05)])
@pytest.mark.parametrize("shape", [(ROWS, DIM), (480, 60)])
def test_agrees_with_scikit_learn(kind, active, lam, shape):
    X, y = problem(0, kind, active, *shape)
    expected = Lasso(lam / 2, fit_intercept=False, tol=1e-10, max_iter=10**6).fit(X, y).coef_
    with enable_x64(True):
        fit, tight = (jax.device_get(jsr.solve_lasso(X, y, lam, tol=t)) for t in (0.01, 1e-6))
    assert fit.converged
    assert violation(X, y, fit.coef, lam, np.ones(len(y))) <= 0.01
    excess = objective(X, y, fit.coef, lam) - objective(X, y, expected, lam)
    assert -1e-9 <= excess <= fit.gap + 1e-9
    np.testing.assert_allclose(X @ tight.coef, X @ expected, atol=1e-4)
    if kind != "duplicate":
        np.testing.assert_allclose(tight.coef, expected, atol=1e-3)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.integers(1, 40), st.floats(-2, 0.3), st.floats(-3, 3))
def test_float32_fits_meet_the_stopping_rule_in_float64(seed, active, log_share, log_units):
    X, y = problem(seed, active=active)
    X, y = (X * 10**log_units).astype("f4"), y.astype("f4")
    lam = float(10**log_share * np.abs(2 * y @ X / ROWS).max())
    fit = jax.device_get(jsr.solve_lasso(X, y, lam))
    assert fit.converged
    assert violation(X, y, fit.coef, lam, np.ones(ROWS)) <= 0.01


@pytest.mark.parametrize(
    ("X", "y", "lam", "expected"),
    [
        ([[0, 0], [0, 0]], [0, 0], 0.1, [0, 0]),
        ([[0, 0], [0, 0]], [0, 0], 0.0, [0, 0]),
        ([[1, 0], [1, 0]], [1, 1], 0.2, [0.9, 0]),
        ([[1e-3]], [1e-3], 2e-7, [0.9]),
        ([[1, 0], [0, 1]], [1, 2], 0.0, [1, 2]),
    ],
)
def test_closed_forms(X, y, lam, expected):
    fit = jsr.solve_lasso(np.array(X, float), np.array(y, float), lam)
    assert fit.converged
    np.testing.assert_allclose(fit.coef, expected, atol=1e-5)


def test_a_penalty_below_rounding_is_not_certified():
    with pytest.warns(jsr.ConvergenceWarning):
        assert not jsr.solve_lasso(np.float32([[1, 2]]), np.float32([2]), 2e-8).converged


def test_running_out_of_iterations_warns():
    with pytest.warns(jsr.ConvergenceWarning, match="max_iterations"):
        assert not jsr.solve_lasso(*problem(0, active=30), 0.05, max_iterations=3).converged


def test_repeating_every_row_changes_nothing():
    X, y = problem(1)
    twice = jsr.solve_lasso(np.repeat(X, 2, axis=0), np.repeat(y, 2), 0.3)
    np.testing.assert_allclose(twice.coef, jsr.solve_lasso(X, y, 0.3).coef, atol=1e-3)


def test_ista_agrees_and_a_warm_start_saves_work():
    X, y = problem(2, "correlated", active=12)
    fast, plain = jsr.solve_lasso(X, y, 0.3), jsr.solve_lasso(X, y, 0.3, method="ista")
    np.testing.assert_allclose(plain.coef, fast.coef, atol=2e-2)
    assert fast.iterations < plain.iterations
    assert jsr.solve_lasso(X, y, 0.3, init=fast.coef).iterations < fast.iterations / 4


def test_vmap_mixes_sparse_dense_and_failing_problems():
    X, y = problem(3, active=25)
    lams = np.array([9, 2, 0.5, 0.05, 1e-9, 1, 0.2], "f4")
    fits = jax.device_get(jax.jit(jax.vmap(lambda lam: jsr.solve_lasso(X, y, lam)))(lams))
    assert fits.converged.tolist() == [True] * 4 + [False] + [True] * 2
    for coef, lam in zip(fits.coef[fits.converged], lams[fits.converged], strict=True):
        assert violation(X, y, coef, lam, np.ones(ROWS)) <= 0.01


def test_gradient_is_that_of_the_closed_form():
    def first(y, lam):  # orthogonal columns: w = y − λ where that is positive
        return jsr.solve_lasso(np.eye(2), y, lam).coef.sum()

    by_y, by_lam = jax.jit(jax.grad(first, (0, 1)))(np.array([1.0, 0.1]), 0.2)
    np.testing.assert_allclose([*by_y, by_lam], [1, 0, -1], atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, np.nan]], [1], 0.1), r"X\[0, 1\] is NaN"),
        (([[1, 2]], [1, 2], 0.1), "X must be"),
        (([[1, 2]], [1], -0.1), "lam must be at least 0"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        jsr.solve_lasso(*arguments)


def test_a_warm_start_is_dropped_when_every_target_is_zero():
    X, _ = problem(0, rows=10, dim=20)
    shares = np.full(10, 0.1, np.float32)
    regression = Regression(Matrix(np.float32(X.T)), shares, 0 * shares)
    start = Solution.zero(regression)._replace(coef=np.ones(20, np.float32))
    fit = jax.jit(working_set.solve)(regression, 0.0, start)
    assert fit.converged and not fit.coef.any()
