"""Automatic precision, on problems where float32 gives wrong numbers."""

import warnings

import numpy as np
import pytest

import jsparserl as jsr
from jsparserl.agents import ESTC, LassoFQI, OracleFQI, QLearningUCB, RidgeFQI, Uniform
from jsparserl.runs.job import Job


def with_outlier(offset=1e5, horizon=4, scale=1.0, **parts):
    """No action leads to state 4, whose reward of 0 makes the range of rewards wide."""
    rng = np.random.default_rng(0)
    P = np.zeros((5, 6, 5))
    P[..., :4] = rng.dirichlet(np.ones(4), (5, 6))
    R = rng.random((5, 1)) + 0.1 * rng.random((5, 6)) + offset
    R[4] = 0
    return jsr.envs.from_arrays(P, scale * R, horizon, **parts)


DENSE = {"features": np.random.default_rng(1).normal(size=(5, 6, 30)), "support": np.ones(30)}


def test_one_outlying_reward_does_not_hide_small_gaps():
    hard, plain = (
        jsr.estimate_regret(with_outlier(offset), LassoFQI(2000), 100_000, 64)
        for offset in (1e5, 0)
    )
    assert (hard.settings["precision"], plain.settings["precision"]) == ("float64", "float32")
    assert hard.mean == pytest.approx(plain.mean, rel=0.01)


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        (with_outlier(1e3, horizon=200), LassoFQI(2000)),
        (with_outlier(1e3, **DENSE), OracleFQI(2000)),
        (with_outlier(0, scale=1e20), RidgeFQI(2000)),
        (with_outlier(0, scale=1e-25), RidgeFQI(2000)),
        (with_outlier(0, features=1e25 * DENSE["features"]), LassoFQI(2000)),
        (jsr.envs.chain(), QLearningUCB()),
        (jsr.envs.linear_bandit([[1, 0], [1, 1]], [1e7, 0.1]), Uniform()),
        (jsr.envs.gaussian_bandit(), ESTC(100, lam=1e-6)),
    ],
    ids=["long", "dense", "huge", "tiny", "features", "agent", "arms", "bandit agent"],
)
def test_float64_is_chosen_and_forcing_float32_warns(env, agent):
    options = {"sampler": "episodes"}
    assert Job.create(env, agent, 100_000, 1, **options).settings["precision"] == "float64"
    with pytest.warns(UserWarning, match="float32' may give wrong numbers"):
        Job.create(env, agent, 100_000, 1, precision="float32", **options)


def test_fitted_q_resolves_the_same_gaps():
    learned = jsr.fitted_q(with_outlier(), with_outlier().transitions)
    assert learned.values.dtype == np.float32
    np.testing.assert_allclose(learned.policy, jsr.policies.optimal(with_outlier()), rtol=1e-7)


def test_continuous_rewards_alone_keep_float32():
    mdp = jsr.envs.random_sparse(16, 128, 32)
    rewards = 0.8 * (mdp.rewards > 0.5) + np.random.default_rng(0).uniform(0, 0.2, (16, 128))
    mdp = jsr.envs.from_arrays(mdp.transitions, rewards, 4, mdp.features)
    with warnings.catch_warnings(action="error"):
        assert not Job.create(mdp, LassoFQI(2000, 0.08), 10**7, 1).float64
