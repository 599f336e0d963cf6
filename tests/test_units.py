"""Every agent's defaults give the same regret, rescaled, for rewards a·r + b."""

import jax
import numpy as np
import pytest

import jsparserl as jsr
from jsparserl.common.pytree import enable_x64
from jsparserl.core.data.counts import Counts

KINDS = {name: getattr(jsr.agents, name) for name in jsr.agents.__all__}
NEEDS_ITS_OWN_MDP = ["GateSearch", "SparseQ"]  # the hard instance, and a simulator


def subclasses(base):
    return [
        name
        for name, kind in KINDS.items()
        if isinstance(kind, type) and issubclass(kind, base) and kind is not base
        if name not in NEEDS_ITS_OWN_MDP
    ]


RNG = np.random.default_rng(0)
UNITS = [
    (0.01, 0.0),
    (1.0, -1.0),
    *zip(10 ** RNG.uniform(-4, 4, 3), RNG.normal(0, 30, 3), strict=True),
]
SPARSE = jsr.envs.random_sparse(states=4, actions=4, dim=6, sparsity=3, horizon=3)
REWARDS = RNG.random((4, 4))
PLAIN = {"support": SPARSE.support, "features": SPARSE.features}


def run(env, name, **options):
    """In float64, so that rounding does not break a tie in only one of two runs."""
    return jsr.estimate_regret(env, KINDS[name](), 200, 4, precision="float64", **options)


def mdp(scale, shift, **parts):
    return jsr.envs.from_arrays(SPARSE.transitions, scale * REWARDS + shift, 3, **parts)


@pytest.mark.parametrize("name", subclasses(jsr.agents.Agent))
def test_regret_on_an_mdp_follows_the_rewards_units(name):
    expected = run(mdp(1, 0, **PLAIN), name).curve
    assert expected[:, -1].min() > 0
    for scale, shift in UNITS:
        curve = run(mdp(scale, shift, **PLAIN), name).curve
        np.testing.assert_allclose(curve / scale, expected, rtol=1e-6, err_msg=f"{scale, shift}")


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("LassoFQI", "PSRL") else pytest.param(name, marks=pytest.mark.slow)
        for name in subclasses(jsr.agents.Agent)
    ],
)
def test_regret_follows_the_units_of_unknown_rewards_and_their_noise(name):
    def curve(scale, shift):
        return run(jsr.envs.with_unknown_rewards(mdp(scale, shift, **PLAIN), scale / 5), name).curve

    expected = curve(1, 0)
    assert expected[:, -1].min() > 0
    for scale, shift in UNITS:
        np.testing.assert_allclose(curve(scale, shift) / scale, expected, rtol=1e-6)


@pytest.mark.parametrize("name", subclasses(jsr.agents.BanditAgent))
def test_regret_on_a_bandit_follows_the_units_of_rewards_and_noise(name):
    rng = np.random.default_rng(1)
    contexts, theta = rng.uniform(-1, 1, (6, 3, 5)), np.array([1, 0, -0.5, 0, 0])

    def curve(scale):
        return run(jsr.envs.contextual_bandit(contexts, scale * theta, noise=scale), name).curve

    expected = curve(1)
    assert expected[:, -1].min() > 0
    for scale, _ in UNITS:
        np.testing.assert_allclose(curve(scale) / scale, expected, rtol=1e-6, err_msg=f"{scale}")


@pytest.mark.parametrize("name", ["LSVIUCB", "LassoFQI"])
def test_without_a_constant_feature_only_the_scale_is_free(name):
    features = np.random.default_rng(2).normal(size=SPARSE.features.shape)
    small, large = (run(mdp(a, -a / 3, features=features), name) for a in (1e-3, 1e3))
    np.testing.assert_allclose(large.curve, 1e6 * small.curve, rtol=1e-6)


def test_reported_values_and_weights_are_in_the_users_units():
    env = mdp(50, -70, **PLAIN)
    agent, key = (
        jsr.agents.LSVIUCB(0, ridge=1e-9, schedule=2).prepare(env.known, {}, 9),
        jax.random.key(0),
    )
    with enable_x64(True):
        state = agent.init(key, env.known, {}, 9)
        exact = Counts.from_dense(1000 * env.transitions[None])
        report = jax.jit(lambda data: agent.report(agent.update(key, state, data)))(exact)
    following = np.zeros(4)
    for values, weights in zip(
        *(np.asarray(report[name])[::-1] for name in ("values", "weights")), strict=True
    ):
        np.testing.assert_allclose(env.features @ weights, env.transitions @ following, atol=1e-6)
        following = (env.rewards + env.transitions @ following).max(axis=1)
        np.testing.assert_allclose(values, following, atol=1e-6)


def test_the_default_fit_reports_in_the_users_units():
    env = mdp(50, -70, **PLAIN)
    learned = jax.device_get(jsr.fitted_q(env, 1e4 * env.transitions))
    q = env.rewards[None] + np.einsum("sad,hd->hsa", env.features, learned.weights)
    np.testing.assert_allclose(q.max(axis=2), learned.values, rtol=1e-5)
    assert learned.values[0, 0] == pytest.approx(float(jsr.optimal_value(env)), rel=1e-2)


@pytest.mark.parametrize("name", ["LSVIUCB", "PSRL", "QLearningUCB", "RLSVI", "UCBVI"])
def test_an_outlying_reward_makes_a_learner_ask_for_float64(name):
    def asks(env):
        return KINDS[name]().prepare(env.known, {}, 100).needs(env.known, 100).float64

    outlying = np.where(np.arange(16).reshape(4, 4) == 5, -1e5, REWARDS)
    assert asks(jsr.envs.from_arrays(SPARSE.transitions, outlying, 3))
    assert not any(map(asks, (mdp(1e-6, 0), jsr.envs.chain(), jsr.envs.deep_sea())))


def test_the_shift_of_the_rewards_does_not_count_as_selecting_features():
    def support(shift):
        env = jsr.envs.low_rank(6, 4, 6, 3)
        rewards = env.rewards - env.rewards.min() + shift
        env = jsr.envs.from_arrays(env.transitions, rewards, 3, env.features, psi=env.psi)
        options = {"record": ["support", "missed_features"], "precision": "float64"}
        return jsr.estimate_regret(env, jsr.agents.LassoFQI(6), 100, 8, **options).records

    plain = support(0)
    assert plain["missed_features"].any()
    np.testing.assert_equal(support(0.7), plain)
