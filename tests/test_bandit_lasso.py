import functools

import jax
import numpy as np
import pytest

from jsparserl.agents.bandits.online_lasso import OnlineLasso
from jsparserl.common.pytree import enable_x64


@functools.partial(jax.jit, static_argnums=4)
def scan_rows(X, y, lams, supports, stored):
    def step(lasso, data):
        row, target, lam, support = data
        lasso = lasso.refit(0, row, target, lam * (lasso.rows[0] + 1) / 2, 0.01)
        refit, solved = lasso.least_squares(support[None], np.ones(1, bool), lasso.coef)
        return lasso, (lasso.coef[0], lasso.converged, refit[0], solved)

    empty = OnlineLasso.empty((1, X.shape[1]), stored)
    return jax.lax.scan(step, empty, (X, y, lams, supports))[1]


def fit_each_row(*arguments):
    with enable_x64(True):
        return jax.device_get(scan_rows(*arguments))


def problem(kind, rows, dim):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, dim))
    if kind == "scaled":
        X *= np.geomspace(0.03, 30, dim)
    if kind == "repeated":  # few distinct rows, equal columns and an empty one
        X = rng.choice([-1.0, 1.0], (4, dim))[rng.integers(4, size=rows)] * (np.arange(dim) != 5)
    y = X[:, :3] @ [1, -2, 1.5] + rng.normal(size=rows)
    supports = np.array([rng.permutation(dim) < size for size in np.linspace(0, dim, rows)])
    return X, y, 0.1 / np.sqrt(np.arange(1, rows + 1)), supports


@pytest.mark.parametrize("kind", ["gaussian", "scaled", "repeated"])
@pytest.mark.parametrize(("rows", "dim", "stored"), [(60, 30, 0), (9, 20, 9)])
def test_every_fit_is_optimal_and_every_support_is_refitted(kind, rows, dim, stored):
    X, y, lams, supports = problem(kind, rows, dim)
    coefs, converged, refits, solved = fit_each_row(X, y, lams, supports, stored)
    assert converged.all()
    assert solved.all()
    for t, (coef, lam, support) in enumerate(zip(coefs, lams, supports, strict=True), start=1):
        slope = 2 * X[:t].T @ (X[:t] @ coef - y[:t]) / t
        violations = np.where(coef == 0, np.abs(slope) - lam, np.abs(slope + lam * np.sign(coef)))
        assert violations.max() <= lam / 100

        scale = support / np.linalg.norm(X[:t], axis=0).clip(1e-100) * X[:t].any(axis=0)
        expected = scale * np.linalg.lstsq(X[:t] * scale, y[:t], rcond=1e-9)[0]
        np.testing.assert_allclose(refits[t - 1], expected, rtol=1e-6, atol=1e-8)


def test_fits_beyond_the_precision_say_so():
    X, y, lams, supports = problem("gaussian", 60, 30)
    X[:, 1] = X[:, 0] + 1e-7 * y
    _, converged, _, solved = fit_each_row(X, y, np.append(lams[:-1], 1e-17), supports, 0)
    assert converged[:-1].all()
    assert not converged[-1]
    assert not solved[-1]
