"""Algorithm 1 against a plain NumPy and scikit-learn version."""

import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Lasso

import jsparserl as jsr
from benchmarks.numpy_fqi import NumpyFQI, Tables, estimator
from jsparserl.agents import LassoFQI, Uniform
from jsparserl.runs.job import Job

MDP = jsr.envs.random_sparse(4, 8, 32, 3, horizon=3, signal=0.4)


def reference_weights(mdp, episodes, lams):
    horizon, following, weights = mdp.horizon, np.zeros(mdp.num_states), []
    for stage in reversed(range(horizon)):
        states, actions = (np.split(x, horizon)[stage] for x in episodes[:2])
        X = mdp.features[states[:, :-1].ravel(), actions.ravel()]
        y = np.clip(following[states[:, 1:].ravel()], 0, horizon)
        model = Lasso(lams[stage] / 2, fit_intercept=False, tol=1e-12, max_iter=10**5)
        weights.append(model.fit(X, y).coef_ if y.any() else np.zeros(mdp.dim))
        following = (mdp.rewards + mdp.features @ weights[-1]).max(axis=1)
    return np.array(weights[::-1])


@pytest.mark.parametrize("lams", [[0.1] * 3, [0.02, 0.2, 1.0]])
def test_same_weights_on_the_same_transitions(lams):
    play = jax.jit(jax.vmap(jsr.rollout, (0, None, None)))
    keys = jax.random.split(jax.random.key(0), 300)
    episodes = jax.device_get(play(keys, MDP, jsr.policies.uniform(MDP)))
    learned = jsr.fitted_q(MDP.known, episodes, lams)
    np.testing.assert_allclose(learned.weights, reference_weights(MDP, episodes, lams), atol=2e-3)


@pytest.mark.parametrize("sampler", ["episodes", "counts"])
def test_same_distribution_of_regret_where_the_learner_errs(sampler):
    peer = NumpyFQI(Tables.of(MDP), 60, 0.1, 2000, merge=False)
    model = estimator("scikit-learn", 0.1, 1e-6)
    expected = [peer.run(seed, model) for seed in range(400)]
    result = jsr.estimate_regret(MDP, LassoFQI(60, 0.1, pool=False), 2000, 2048, sampler=sampler)
    assert np.mean(result.final > 1.5 * result.final.min()) > 0.5
    assert stats.ks_2samp(result.final.round(1), np.round(expected, 1)).pvalue > 1e-3


def test_exact_targets_recover_the_optimal_value_on_cliff_walking():
    mdp = jsr.envs.from_gymnasium("CliffWalking-v1", 20)
    learned = jsr.fitted_q(mdp.known, mdp.transitions, 0.0)
    assert learned.values[0, 36] == pytest.approx(-13, abs=1e-4)
    assert jsr.policy_value(mdp, learned.policy) == pytest.approx(-13, abs=1e-4)


def test_defaults_learn_the_random_sparse_family():
    mdp = jsr.envs.random_sparse()
    uniform = jsr.estimate_regret(mdp, Uniform(), 20_000, 1).mean
    assert jsr.estimate_regret(mdp, LassoFQI(), 20_000, 16).mean < uniform / 10


def test_defaults_learn_frozen_lake():
    mdp = jsr.envs.from_gymnasium("FrozenLake-v1", 20)
    result = jsr.estimate_regret(mdp, LassoFQI(20_000), 40_000, 16, record="gap")
    assert result.records["gap"].mean() < result.optimal_value / 2


def test_the_default_penalty_ignores_the_features_units():
    units = 10.0 ** np.random.default_rng(0).integers(-3, 4, MDP.dim)
    rescaled = jsr.envs.from_arrays(
        MDP.transitions, MDP.rewards, 3, MDP.features * units, MDP.initial
    )
    counts = np.round(40 * MDP.transitions)
    plain, scaled = (jsr.fitted_q(mdp, counts).weights for mdp in (MDP, rescaled))
    assert np.count_nonzero(plain[0]) >= 3
    np.testing.assert_allclose(np.asarray(scaled) * units, plain, atol=1e-3)


def test_resolves_a_signal_of_1e_minus_4_from_a_trillion_episodes():
    mdp = jsr.envs.random_sparse(4, 8, 32, 3, horizon=3, signal=1e-4)
    result = jsr.estimate_regret(mdp, LassoFQI(10**12), 10**15, 8, record=["support", "gap"])
    assert (result.settings["sampler"], result.settings["precision"]) == ("counts", "float64")
    assert result.records["support"][:, :2, mdp.support].all()
    assert result.records["gap"].max() < 1e-6


def test_a_tiny_penalty_turns_on_float64_and_is_counted_in_float32():
    agent = LassoFQI(60, 1e-7)
    assert Job.create(MDP, agent, 2000, 1).settings["precision"] == "float64"
    with pytest.warns(UserWarning, match="float64") as caught:
        result = jsr.estimate_regret(MDP, agent, 2000, 256, precision="float32", batch_size=256)
    assert [warning.category for warning in caught] == [UserWarning, jsr.ConvergenceWarning]
    assert result.unconverged.min() > 0


def test_a_large_offset_in_the_rewards_turns_on_float64():
    shifted = jsr.envs.from_arrays(MDP.transitions, MDP.rewards + 1e4, 3, MDP.features)
    jobs = (Job.create(mdp, LassoFQI(), 2000, 1) for mdp in (MDP, shifted))
    assert [job.settings["precision"] for job in jobs] == ["float32", "float64"]


def test_a_few_equal_targets_give_a_converged_fit():
    mdp = jsr.envs.random_sparse(2, 8, 4, 2, 3, 0.01)
    assert not jsr.estimate_regret(mdp, LassoFQI(3), 100, 8, precision="float64").unconverged.any()


def test_named_rules():
    told = {"sparsity": 3, "c_min": 0.5}
    prepared = LassoFQI("theorem", "lemma").prepare(MDP.known, told, 10**12)
    length = (2048 * 9 * 81 * 1e24 * np.log(2 * 32 * 3 / 0.05) / 0.25) ** (1 / 3)
    assert 0 <= prepared.explore_episodes - length < 3
    assert prepared.explore_episodes % 3 == 0
    np.testing.assert_allclose(prepared.lam, 3 * np.sqrt(np.log(64 / 0.05) / length))


def test_explores_throughout_when_n1_is_not_below_n():
    with pytest.warns(UserWarning, match="explores throughout"):
        result = jsr.estimate_regret(MDP, LassoFQI(500), 500, 2)
    assert result.mean == jsr.estimate_regret(MDP, Uniform(), 500, 2).mean


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"explore_episodes": -5}, "at least 1"),
        ({"explore_episodes": 2.5}, "whole number"),
        ({"lam": "lema"}, "Did you mean 'lemma'"),
        ({"lam": -1}, "at least 0"),
        ({"lam": [0.1, 0.2]}, "H = 3"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        jsr.estimate_regret(MDP, LassoFQI(**options), 100, 1)


def test_transitions_out_of_range_are_refused():
    with pytest.raises(ValueError, match=r"next_states\[1\] is not below 4"):
        jsr.fitted_q(MDP.known, jsr.Transitions([0, 1], [0, 1], [2, 4]), 0.1)
