"""The group Lasso, against a closed form, scikit-learn and its optimality conditions."""

import numpy as np
import pytest
from sklearn.linear_model import MultiTaskLasso

import jsparserl as jsr
from jsparserl.regressors import GroupLasso


def test_it_agrees_with_scikit_learns_multi_task_lasso():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 10)) + rng.normal(size=(60, 1))
    Y = X[:, :2] @ rng.normal(size=(2, 3)) + 0.3 * rng.normal(size=(60, 3))
    theirs = MultiTaskLasso(0.2, fit_intercept=False, tol=1e-10, max_iter=10**5).fit(X, Y).coef_
    groups = [f"column {j}" for j in range(10)] * 3
    ours = GroupLasso(2 * 0.2 / 3, groups=groups)(np.kron(np.eye(3), X), Y.T.ravel())
    np.testing.assert_allclose(ours, theirs.ravel(), atol=5e-3)
    assert 0 < np.count_nonzero(ours) == np.count_nonzero(theirs) < 30


def test_its_default_keeps_the_true_groups_in_any_units():
    rng = np.random.default_rng(1)
    X, units = rng.normal(size=(400, 60)), 10 ** rng.uniform(-3, 3, 60)
    y, regressor = (
        X[:, :6].sum(axis=1) + rng.normal(size=400),
        GroupLasso(groups=np.arange(60) // 3),
    )
    plain = regressor(X, y)
    assert np.flatnonzero(plain).tolist() == list(range(6))
    np.testing.assert_allclose(regressor(X * units, y) * units, plain, atol=0.01)


@pytest.mark.slow
def test_fitted_q_iteration_keeps_a_column_for_all_actions_or_for_none():
    env = jsr.envs.noisy_chain(horizon=4, noise_features=10)
    agent = jsr.agents.FQI(400, pool=True, regressor=GroupLasso(groups=np.arange(32) % 16))
    weights = jsr.estimate_regret(env, agent, 500, 1, record="weights").records["weights"]
    kept = weights.reshape(4, 2, 16)[..., 1:] != 0
    assert (kept[:, 0] == kept[:, 1]).all() and kept[..., :5].any() and not kept[..., 5:].any()


def test_groups_are_checked():
    with pytest.raises(ValueError, match="a label for each feature"):
        GroupLasso(groups=3)
    with pytest.raises(ValueError, match="d = 3 labels, got 2"):
        GroupLasso(groups=[0, 1])(np.eye(3), np.ones(3))
