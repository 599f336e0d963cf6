"""The check of Definition 2.1, and the oracles and records that rest on it."""

import jax
import numpy as np
import pytest

from jsparserl import agents, envs, estimate_regret, theory
from jsparserl.runs.hard_recorders import StoppingTime
from jsparserl.runs.oracles import consult
from jsparserl.runs.recorders import Named, as_recorders


def unlabelled(mdp, features=None, dtype=float):
    """The same MDP, stating neither ψ nor its support."""
    features = mdp.features if features is None else features
    return envs.from_arrays(
        mdp.transitions.astype(dtype), mdp.rewards, mdp.horizon, features, mdp.initial
    )


@pytest.fixture(scope="module")
def tall():
    return envs.random_sparse(states=4, actions=16, dim=12, sparsity=3, horizon=3)


@pytest.fixture(scope="module")
def wide():
    return envs.random_sparse(states=8, actions=4, dim=200, sparsity=4, horizon=3)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_psi_and_the_active_set_are_recovered(request, shape, dtype):
    mdp = request.getfixturevalue(shape)
    fit = theory.linearity(unlabelled(mdp, dtype=dtype))
    assert fit.is_linear and fit.identifiable and fit.sparsity == mdp.support.sum()
    np.testing.assert_array_equal(fit.support, mdp.support)
    np.testing.assert_allclose(fit.psi, mdp.psi, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dim", [12, 200])
def test_a_faint_feature_is_still_active(dim):
    mdp = envs.random_sparse(states=8, actions=4, dim=dim, sparsity=4, signal=2**-24)
    np.testing.assert_array_equal(theory.linearity(unlabelled(mdp)).support, mdp.support)


def test_a_repeated_feature_is_ambiguous_only_if_it_is_active(tall):
    for column, active in enumerate(tall.support):
        fit = theory.linearity(unlabelled(tall, tall.features[..., [*range(12), column]]))
        assert (fit.sparsity, fit.identifiable) == (3, not active)


def test_features_that_fit_anything_identify_nothing(wide):
    noise = np.random.default_rng(0).normal(size=wide.features.shape)
    fit = theory.linearity(unlabelled(wide, noise))
    assert fit.is_linear and not fit.identifiable and fit.sparsity >= 32
    np.testing.assert_allclose(noise @ fit.psi, wide.transitions, atol=1e-10)
    assert not theory.linearity(unlabelled(wide, noise), support=wide.support).is_linear


def test_the_distance_from_linear():
    # One constant feature can only give both actions the mean of their rows.
    transitions = [[[0.9, 0.1], [0.3, 0.7]]] * 2
    fit = theory.linearity(envs.from_arrays(transitions, [0, 1], 2, np.ones((2, 2, 1))))
    assert fit.distance == pytest.approx(0.3)
    assert (fit.is_linear, fit.identifiable, fit.sparsity) == (False, False, None)
    blank = theory.linearity(envs.from_arrays(transitions, [0, 1], 2, np.zeros((2, 2, 1))))
    assert blank.distance == pytest.approx(0.5)


def test_one_hot_features_and_missing_actions(tall):
    available = np.arange(64).reshape(4, 16) != 5
    mdp = envs.from_arrays(tall.transitions, tall.rewards, 3, available=available)
    fit = theory.linearity(mdp)
    assert fit.identifiable and fit.sparsity == 63 == consult(mdp, ["sparsity"])["sparsity"]
    np.testing.assert_allclose(fit.psi, (tall.transitions * available[..., None]).reshape(64, 4))


def test_the_hard_instance_has_s_plus_five_active_features():
    mdp = envs.hard(gates=5, sparsity=2, horizon=3)
    for fit in map(theory.linearity, (mdp, envs.to_table(mdp))):
        assert fit.identifiable and fit.sparsity == 7
        np.testing.assert_allclose(fit.psi, mdp.psi, atol=1e-12)


def test_oracles_fall_back_on_the_check(tall):
    answers = consult(unlabelled(tall), ["support", "sparsity", "c_min"])
    np.testing.assert_array_equal(answers["support"], tall.support)
    bracket = theory.restricted_eigenvalue(theory.covariance(tall, tall.exploratory), 3)
    assert (answers["sparsity"], answers["c_min"]) == (3, pytest.approx(bracket.lower))


def test_oracles_say_why_they_cannot_answer(tall, wide):
    misfit = unlabelled(tall, tall.features * np.arange(64).reshape(4, 16, 1))
    with pytest.raises(ValueError, match="do not identify"):
        consult(misfit, ["support"])
    assert consult(misfit, ["c_min"])["c_min"] == theory.sigma_min(misfit, misfit.exploratory)
    with pytest.raises(ValueError, match="restricted eigenvalue is 0"):
        consult(wide, ["c_min"])
    with pytest.raises(ValueError, match="family"):
        jax.eval_shape(lambda mdp: consult(mdp, ["c_min"]), tall)


def test_the_theorem_s_length_uses_the_oracles(tall):
    agent = agents.LassoFQI("theorem")
    oracles = consult(tall, agent.oracles)
    length = theory.exploration_length(
        dim=12, sparsity=3, horizon=3, episodes=10**12, c_min=oracles["c_min"]
    )
    assert 0 <= agent.prepare(tall.known, oracles, 10**12).explore_episodes - length < 3


ERRORS = ["value_error", "weight_error", "missed_features", "false_features", "support_recovered"]


def test_records_of_the_lemmas_errors(tall):
    agent, kept = agents.LassoFQI(150, lam=0.4), [*ERRORS, "weights", "policy"]
    records = estimate_regret(tall, agent, 1000, 32, record=kept).records
    transitions, rewards = tall.transitions, tall.rewards
    for seed, weights in enumerate(records["weights"]):
        best = played = learned = np.zeros(4)
        for h in (2, 1, 0):
            truth = tall.psi @ learned.clip(0, 3)
            expected = np.abs(weights[h] - truth).sum()
            assert records["weight_error"][seed, h] == pytest.approx(expected, abs=1e-5)
            learned = (rewards + tall.features @ weights[h]).max(axis=1)
            best = (rewards + transitions @ best).max(axis=1)
            played = (records["policy"][seed, h] * (rewards + transitions @ played)).sum(axis=1)
        assert records["value_error"][seed] == pytest.approx((best - played).max(), abs=1e-5)
        chosen, active = set(np.nonzero(weights)[1]), set(np.flatnonzero(tall.support))
        found = [records[name][seed] for name in ERRORS[2:]]
        assert found == [len(active - chosen), len(chosen - active), chosen == active]
    assert records["value_error"].max() > 0.01 and records["missed_features"].any()


def test_the_proof_s_recorders_have_names(tall):
    assert as_recorders(["Stopping-Time", "gap"]) == (StoppingTime(), Named("gap"))
    with pytest.raises(ValueError, match="Did you mean 'stopping_time'"):
        estimate_regret(tall, agents.Uniform(), 1000, 32, record="stoping_time")


@pytest.mark.slow
def test_weight_errors_on_one_hot_features(tall):
    mdp = envs.from_arrays(tall.transitions, tall.rewards, 2, initial=tall.initial)
    records = estimate_regret(
        mdp, agents.LassoFQI(400), 1000, 8, record=["weight_error", "weights"]
    ).records
    truth = (tall.transitions @ tall.rewards.max(axis=1)).ravel()
    expected = np.abs(records["weights"][:, 0] - truth[None]).sum(axis=1)
    np.testing.assert_allclose(records["weight_error"], np.c_[expected, np.zeros(8)], rtol=1e-5)


@pytest.mark.parametrize(
    ("agent", "name", "cause"),
    [
        (agents.Uniform(), "weight_error", "reports weights"),
        (agents.LassoFQI(150, lam=0.4), "weight_error", "needs the MDP's psi"),
        (agents.LassoFQI(150, lam=0.4), "support_recovered", "needs the MDP's support"),
    ],
)
def test_records_say_what_they_lack(tall, agent, name, cause):
    with pytest.raises(ValueError, match=cause):
        estimate_regret(unlabelled(tall), agent, 1000, 32, record=name)
