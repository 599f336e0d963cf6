"""Regressors in fitted Q-iteration, and the options of `solve_lasso`, against scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import linear_model

import jsparserl as jsr
from jsparserl import regressors
from jsparserl.agents import FQI, AnytimeLassoFQI, LassoFQI, RidgeFQI
from jsparserl.common.pytree import enable_x64
from tests.test_controls import MDP, D, reference, sampled_folds
from tests.test_lasso import objective, problem


def elastic_net(lam, l2, intercept=False):
    alpha = lam / 2 + l2
    options = {"fit_intercept": intercept, "tol": 1e-13, "max_iter": 10**6}
    return linear_model.ElasticNet(alpha, l1_ratio=lam / 2 / alpha, **options)


def my_ridge(X, y, weights):
    weighted = X.T * (weights / weights.sum())[None]
    return jnp.linalg.solve(weighted @ X + 0.05 * jnp.eye(X.shape[1]), weighted @ y)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("l2", [0.0, 0.3])
def test_weights_l2_and_intercept_agree_with_scikit_learn(intercept, l2):
    (X, y), weights = problem(4, active=8), np.random.default_rng(0).integers(0, 4, 60)
    X, y = X + intercept * 5, y + 3
    expected = elastic_net(0.3, l2, intercept).fit(X, y, sample_weight=weights)
    fit, loose = (jsr.solve_lasso(X, y, 0.3, weights, l2, intercept, tol=t) for t in (1e-8, 0.3))
    np.testing.assert_allclose(fit.coef, expected.coef_, atol=1e-6)
    assert fit.intercept == pytest.approx(expected.intercept_, abs=1e-5)

    def value(fit):
        errors = np.average((y - fit.intercept - X @ fit.coef) ** 2, weights=weights)
        return errors + 0.3 * np.abs(fit.coef).sum() + l2 * fit.coef @ fit.coef

    assert 0 < value(loose) - value(fit) <= loose.gap


def test_the_intercept_survives_jit_vmap_and_grad():
    X, y = (a.astype("f4") for a in problem(4, rows=40, dim=5))

    def fit(shift):
        return jsr.solve_lasso(X, y + shift, 0.3, intercept=True)

    fits = jax.jit(jax.vmap(fit))(np.float32([0, 2]))
    assert np.diff(fits.intercept) == pytest.approx(2, abs=1e-4)
    assert fits._replace(gap=0).intercept is fits.intercept
    assert jax.jit(jax.grad(lambda shift: fit(shift).intercept))(1.0) == pytest.approx(1, abs=1e-4)


def offset_problem():
    X, y = problem(5, rows=200, dim=20)
    X[:, 0] = 1
    return X, y + 1e6, np.append(0, np.full(19, 0.01))


def least_objective(X, y, lam):
    model = elastic_net(lam[1], 0, intercept=True).fit(X[:, 1:], y)
    return np.mean((y - model.predict(X[:, 1:])) ** 2) + lam[1] * np.abs(model.coef_).sum()


def test_float64_input_beside_a_huge_constant_is_simply_right():
    X, y, lam = offset_problem()
    fit = jsr.solve_lasso(X, y, lam)
    excess = objective(X, y, fit.coef, 0) + lam @ np.abs(fit.coef) - least_objective(X, y, lam)
    assert -1e-8 < excess <= fit.gap < 1e-3


@pytest.mark.parametrize("traced", [False, True])
def test_in_float32_the_gap_is_still_a_bound_and_the_advice_helps(traced):
    X, y, lam = offset_problem()
    X, y = X.astype("f4"), y.astype("f4")
    if traced:
        fit = jax.jit(jsr.solve_lasso)(X, y, lam)
    else:
        with pytest.warns(jsr.ConvergenceWarning, match="NumPy arrays of float64"):
            fit = jsr.solve_lasso(X, y, lam)
    X, y, coef = (np.asarray(a, float) for a in (X, y, fit.coef))
    assert objective(X, y, coef, 0) + lam @ np.abs(coef) - least_objective(X, y, lam) <= fit.gap
    assert jsr.solve_lasso(X, y, lam).converged


def test_least_squares_beside_a_huge_constant_is_not_certified_in_float32():
    X, y, _ = offset_problem()
    with pytest.warns(jsr.ConvergenceWarning):
        jsr.solve_lasso(X.astype("f4"), y.astype("f4"), 0.0)


def test_the_gap_of_an_interrupted_fit_with_free_columns_is_a_bound():
    X, y = problem(6, "correlated", rows=200, dim=20)
    with pytest.warns(jsr.ConvergenceWarning, match="max_iterations"):
        fit = jsr.solve_lasso(X, y, 0.0, max_iterations=3)
    excess = objective(X, y, fit.coef, 0) - objective(X, y, np.linalg.lstsq(X, y)[0], 0)
    assert excess <= fit.gap == pytest.approx(excess)


@pytest.mark.parametrize(
    ("regressor", "peer"),
    [
        (regressors.ElasticNet(0.02, 0.1), elastic_net(0.02, 0.1)),
        (regressors.LeastSquares(), linear_model.LinearRegression(fit_intercept=False)),
        (my_ridge, linear_model.Ridge(0.05 * 500, fit_intercept=False)),
    ],
    ids=["elastic net", "least squares", "function"],
)
def test_fitted_q_takes_any_regressor(regressor, peer):
    folds = sampled_folds(500)
    learned = jsr.fitted_q(MDP.known, folds, regressor=regressor)
    expected = reference(folds, lambda x, y, _: peer.fit(x, y).coef_)
    np.testing.assert_allclose(learned.weights, expected, atol=1e-3)


def test_a_regressor_can_be_called_inside_a_users_own():
    X, y = problem(7, rows=50, dim=6)
    expected = elastic_net(0.2, 0).fit(X, y).coef_
    np.testing.assert_allclose(jax.jit(regressors.Lasso(0.2))(X, y), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("general", "special"),
    [
        (FQI(regressor=regressors.Lasso(0.1), explore_episodes=60), LassoFQI(60, 0.1, refit=False)),
        (FQI(regressor=my_ridge, explore_episodes=60), RidgeFQI(60, 0.05)),
        (AnytimeLassoFQI(regressor=my_ridge), AnytimeLassoFQI(regressor=regressors.Ridge(0.05))),
    ],
    ids=["lasso", "function", "anytime"],
)
def test_learners_take_any_regressor(general, special):
    first, second = (
        jsr.estimate_regret(MDP, x, 200, 8, record="weights") for x in (general, special)
    )
    assert np.count_nonzero(first.records["weights"])
    np.testing.assert_allclose(first.records["weights"], second.records["weights"], atol=1e-3)
    assert "0x" not in first.settings["agent"]


@pytest.mark.parametrize(
    ("regressor", "message"),
    [
        (lambda X, y, weights: y, f"must return coef.* d = {D}"),
        (lambda X, y: y, r"\(X\[n, d\], y\[n\], weights\[n\]\)"),
        (lambda X, y, weights: np.linalg.lstsq(X, y)[0], "jax.numpy in place of NumPy"),
        (regressors.Ridge, r"such as Ridge\(\)"),
        (linear_model.Ridge(), "must come from jsparserl.regressors"),
        ("rigde", "Did you mean 'ridge'"),
    ],
)
def test_a_bad_regressor_is_named(regressor, message):
    with pytest.raises(ValueError, match=message):
        jsr.fitted_q(MDP.known, sampled_folds(10), regressor=regressor)


@pytest.mark.parametrize("kind", ["lam", "ridge", "counts", "rewards"])
def test_fitted_q_differentiates_in_both_modes(kind):
    folds, rng = sampled_folds(500).astype(float), np.random.default_rng(0)
    rewards, bump = rng.random(MDP.rewards.shape), rng.random(folds.shape)

    def value(t):
        mdp = jsr.envs.from_arrays(
            MDP.transitions, rewards * (1 + t * (kind == "rewards")), 3, MDP.features
        )
        regressor = {"lam": regressors.Lasso(0.2 + t), "ridge": regressors.Ridge(0.2 + t)}.get(kind)
        learned = jsr.fitted_q(mdp, folds + t * (kind == "counts") * bump, regressor=regressor)
        return learned.values[0].sum() + learned.weights.sum()

    with enable_x64(True):
        forward = jax.jit(lambda t: jax.jvp(value, (t,), (1.0,)))
        (low, _), (_, slope), (high, _) = (forward(0.01 + step) for step in (-1e-6, 0, 1e-6))
        assert abs(slope) > 0.01
        assert jax.jit(jax.grad(value))(0.01) == pytest.approx(float(slope), rel=1e-8)
        assert slope == pytest.approx(float(high - low) / 2e-6, rel=0.02)


def test_counts_of_different_layouts_add_up():
    mdp, seen = jsr.envs.deep_sea(4), {}

    class Watching(FQI):
        def update(self, key, state, data):
            zeros = jsr.Counts.from_dense(np.zeros((1, 10, 2, 10), int))
            sums = zeros + data, data + zeros, data + data, data.fold(0) + data.fold(0)
            jax.debug.callback(lambda *x: seen.update(x=x), *(x.dense() for x in (data, *sums)))
            return super().update(key, state, data)

    jsr.estimate_regret(mdp, Watching(4, pool=True), 10, 1, batch_size=1)
    plain, *sums = seen["x"]
    assert plain.sum() == 16
    assert not plain[0][mdp.transitions == 0].any()
    for total, times in zip(sums, (1, 1, 2, 2), strict=True):
        np.testing.assert_array_equal(np.squeeze(total), times * plain[0])
    with pytest.raises(ValueError, match="different MDPs"):
        jsr.Counts.from_dense(np.ones((2, 1, 2))) + jsr.Counts.from_dense(np.ones((3, 1, 3)))


def test_transitions_of_many_states_never_become_a_table():
    states = 200_000
    mdp = jsr.envs.chain(states, 2, slip=0)
    learned = jsr.fitted_q(mdp, jsr.Transitions([states - 2], [1], [states - 1]))
    assert learned.values[0, states - 2] == pytest.approx(1)
