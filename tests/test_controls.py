"""Ridge, oracle and refitted Lasso-FQI against backward passes written in NumPy."""

import jax
import numpy as np
import pytest
from sklearn.linear_model import Lasso

import jsparserl as jsr
from jsparserl.agents import LassoFQI, OracleFQI, RidgeFQI
from jsparserl.common.pytree import enable_x64
from jsparserl.core.data.counts import Counts
from jsparserl.regressors.solvers import conjugate

S, A, D, H = 4, 8, 24, 3
MDP = jsr.envs.random_sparse(S, A, D, 3, H, seed=3)
FEATURES = np.asarray(MDP.features, float).reshape(-1, D)


def sampled_folds(samples):
    """Counts [H, S, A, S] of uniformly drawn (x, a)."""
    chances = np.asarray(MDP.transitions).ravel()
    counts = np.random.default_rng(0).multinomial(samples, chances / chances.sum(), size=H)
    return counts.reshape(H, S, A, S)


def reference(folds, regress):
    """The backward pass with one row for each sample."""
    weights, values = np.zeros((H, D)), MDP.rewards.max(axis=1)
    for stage in reversed(range(H - 1)):
        cells = np.repeat(np.arange(S * A * S), folds[stage].ravel())
        weights[stage] = regress(FEATURES[cells // S], np.clip(values, 0, H)[cells % S], stage)
        values = (MDP.rewards + (FEATURES @ weights[stage]).reshape(S, A)).max(axis=1)
    return weights


def fitter(agent):
    agent, oracles = agent.prepare(MDP.known, {}, 10_000), {"support": MDP.support}
    fit = jax.jit(lambda known, folds: agent.fit(known, oracles, Counts.from_dense(folds)))

    def run(folds):
        with enable_x64(True):
            return jax.device_get(fit(MDP.known, folds))

    return run


def least_squares_on(support, x, y):
    coef = np.zeros(D)
    coef[support] = np.linalg.lstsq(x[:, support], y)[0]
    return coef


@pytest.mark.parametrize("lam", [None, (0.3, 0.02, 9.0), 0.0])
def test_ridge_solves_the_normal_equations(lam):
    def regress(x, y, stage):
        penalty = 2 * D / len(y) * x.var(axis=0) if lam is None else np.broadcast_to(lam, H)[stage]
        return np.linalg.pinv(x.T @ x / len(y) + np.eye(D) * penalty, 1e-10) @ x.T @ y / len(y)

    fit = fitter(RidgeFQI(lam=lam))
    for samples in (10, 500):  # fewer than d, and more
        folds = sampled_folds(samples)
        learned = fit(folds)
        assert learned.converged.all()
        np.testing.assert_allclose(learned.weights, reference(folds, regress), atol=1e-6)


def test_ridge_reports_a_fit_that_ran_out_of_steps(monkeypatch):
    monkeypatch.setattr(conjugate, "MAX_STEPS", 2)
    assert fitter(RidgeFQI())(sampled_folds(500)).converged.tolist() == [False, False, True]


def test_oracle_is_least_squares_on_the_true_support_and_pools():
    pooled = sampled_folds(200)[:1]
    learned = fitter(OracleFQI(pool=True))(pooled)
    expected = reference([pooled[0]] * H, lambda x, y, _: least_squares_on(MDP.support, x, y))
    assert learned.converged.all()
    np.testing.assert_allclose(learned.weights, expected, atol=1e-8)


def test_refit_is_least_squares_on_the_support_of_scikit_learns_lasso():
    def regress(x, y, _):
        kept = Lasso(alpha=0.05, fit_intercept=False, tol=1e-10).fit(x, y).coef_ != 0
        assert 1 < kept.sum() < D
        return least_squares_on(kept, x, y)

    folds = sampled_folds(300)
    learned = fitter(LassoFQI(2000, 0.1, refit=True))(folds)
    assert learned.converged.all()
    np.testing.assert_allclose(learned.weights, reference(folds, regress), atol=1e-8)


def test_controls_ask_for_the_same_data_as_the_lasso():
    def needs(agent):
        return agent.prepare(MDP.known, {}, 10_000).needs(MDP.known, 10_000)

    assert needs(RidgeFQI(100)) == needs(OracleFQI(100)) == needs(LassoFQI(100))
    assert (needs(RidgeFQI(200)).longest, needs(RidgeFQI(200)).folds) == (201, H)
    assert needs(RidgeFQI(200, pool=True)).folds == needs(RidgeFQI(100)).folds == 1
    assert OracleFQI().oracles == ("exploratory", "support")


def test_the_oracle_takes_a_named_length_on_a_family():
    prepared = OracleFQI("remark-a2").prepare(MDP.known, {}, 10**9)
    length = (512 * H**4 * 1e18 * np.log(2 * D * H / 0.05)) ** (1 / 3)
    assert length <= prepared.explore_episodes < length + H


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: RidgeFQI(lam=-1), "lam must be at least 0"),
        (lambda: RidgeFQI(lam="theorem"), "lam must be a finite number"),
        (lambda: jsr.estimate_regret(MDP, RidgeFQI(lam=[1, 2])), "H = 3"),
        (lambda: LassoFQI(refit="no"), "refit must be true or false"),
        (lambda: OracleFQI(c_min=0), "c_min must be above 0"),
    ],
)
def test_bad_parameters_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.slow
def test_with_few_samples_the_oracle_beats_the_lasso_which_beats_ridge():
    mdp = jsr.envs.random_sparse(4, 64, 1024, 3, 3, seed=1)
    oracle, lasso, ridge = (
        jsr.estimate_regret(mdp, kind(90, pool=False), 5000, 32).mean
        for kind in (OracleFQI, LassoFQI, RidgeFQI)
    )
    assert oracle < lasso < ridge
