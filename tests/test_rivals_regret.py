"""The cited learners in the regret loop, and the fast path for phases of one episode."""

import jax
import numpy as np
import pytest
from scipy import stats

import jsparserl as jsr
from benchmarks import rivals_numpy as plain
from jsparserl.agents import LSVIUCB, PSRL, RLSVI, UCBVI, QLearningUCB
from jsparserl.runs.evaluation.single_episodes import EpisodeEvaluator, play_episode

CHAIN = jsr.envs.chain()
SMALL = jsr.envs.low_rank(states=5, actions=3, dim=3, horizon=3)


def regret(mdp, agent, episodes, seeds=8):
    checkpoints = [episodes // 10]
    return jsr.estimate_regret(
        mdp, agent, episodes, seeds, checkpoints=checkpoints, batch_size=seeds
    )


def exponent(result):
    early, late = result.curve.mean(axis=0)
    return np.log10(late / early)


def test_ucbvi_beats_rlberrys_regret_on_the_chain_and_agrees_with_numpy():
    result = regret(CHAIN, UCBVI(1.0), 1000, seeds=16)
    assert result.final.max() < 84
    assert exponent(result) < 0.5
    arrays = CHAIN.transitions, CHAIN.rewards, CHAIN.initial, CHAIN.horizon
    theirs = plain.regret(plain.UCBVI(CHAIN.rewards, 10, 1.0, seeds=64), *arrays, 100, 0)
    assert stats.ttest_ind(result.curve[:, 0], theirs).pvalue > 1e-3


@pytest.mark.parametrize(
    ("mdp", "agent", "episodes"),
    [
        (SMALL, LSVIUCB(), 2000),
        pytest.param(SMALL, RLSVI(), 2000, marks=pytest.mark.slow),
        pytest.param(SMALL, QLearningUCB(), 5000, marks=pytest.mark.slow),
        pytest.param(SMALL, PSRL(), 1000, marks=pytest.mark.slow),
        pytest.param(SMALL, LSVIUCB(schedule="doubling"), 10**9, marks=pytest.mark.slow),
        pytest.param(SMALL, RLSVI(schedule=1.2), 2000, marks=pytest.mark.slow),
        pytest.param(CHAIN, LSVIUCB(schedule=1.2), 2000, marks=pytest.mark.slow),
        pytest.param(lambda key: jsr.envs.deep_sea(4, key), UCBVI(), 2000, marks=pytest.mark.slow),
    ],
    ids=lambda value: type(value).__name__,
)
def test_regret_is_sublinear(mdp, agent, episodes):
    assert exponent(regret(mdp, agent, episodes)) < 0.6


@pytest.mark.slow
def test_q_learning_is_right_after_float32_would_have_stalled():
    mdp = jsr.envs.from_arrays(np.ones((1, 3, 1)), [[0.9, 0.898, 0]], 3)
    auto, exact = (
        jsr.estimate_regret(mdp, QLearningUCB(), 300_000, 1, precision=precision, batch_size=1)
        for precision in ("auto", "float64")
    )
    assert auto.mean == pytest.approx(exact.mean, rel=0.01)  # float32 gives less than half


def masked(states):
    """Dense transitions, or few successors for 12 states; state 1 lacks action 0."""
    rng = np.random.default_rng(states)
    transitions = rng.dirichlet(np.ones(states), (states, 3))
    if states == 12:
        transitions[transitions < np.sort(transitions)[..., -3:-2]] = 0
        transitions /= transitions.sum(axis=2, keepdims=True)
    available = np.arange(3 * states).reshape(states, 3) != 3
    initial, rewards = rng.dirichlet(np.ones(states)), rng.random(transitions.shape)
    mdp = jsr.envs.from_arrays(transitions, rewards, 2, initial=initial, available=available)
    policies = rng.random((5, 2, states, 3)) * available
    return mdp, policies / policies.sum(axis=-1, keepdims=True), rewards


@pytest.mark.parametrize("states", [3, 12, 20])
def test_the_fast_gap_is_exact_and_nan_for_a_bad_policy(states):
    mdp, policies, _ = masked(states)
    policies[1, 1, 0] = [1.5, -0.5, 0]
    policies[2, 0, 1] = [0.5, 0.5, 0]
    policies[3, 1, 2] *= 0.99
    policies[4, 1, 2, 0] = np.nan
    transitions, rewards = mdp.transitions, np.where(mdp.available, mdp.rewards, -9)
    q = np.stack([rewards + transitions @ rewards.max(axis=1), rewards])
    action_gaps = np.where(mdp.available, q.max(axis=2, keepdims=True) - q, 0)
    estimate = jax.vmap(EpisodeEvaluator.estimate, (None, None, None, 0, None))
    gaps = jax.jit(estimate)(EpisodeEvaluator(action_gaps), None, mdp, policies, None).mean

    later = (policies[0, 1] * rewards).sum(axis=1)
    values = (policies[0, 0] * (rewards + transitions @ later)).sum(axis=1)
    assert gaps[0] == pytest.approx(mdp.initial @ (q[0].max(axis=1) - values), abs=1e-6)
    assert np.isnan(gaps[1:]).all()


@pytest.mark.parametrize("states", [pytest.param(3, marks=pytest.mark.slow), 12, 17])
def test_the_fast_rollout_draws_whole_paths_with_their_probabilities(states):
    (mdp, policies, rewards), draws = masked(states), 60_000
    keys = np.random.default_rng(0).integers(2**32, size=(draws, 2), dtype=np.uint32)
    play = jax.jit(jax.vmap(play_episode, (0, None, 0)))
    x, a, r, _ = jax.device_get(play(keys, mdp, policies[np.arange(draws) % 2]))
    np.testing.assert_allclose(r, rewards[x[:, :-1], a, x[:, 1:]], rtol=1e-6)

    steps = policies[1][..., None] * mdp.transitions
    expected = draws // 2 * np.einsum("x,xay,ybz->xaybz", mdp.initial, *steps)
    seen = np.zeros(expected.shape)
    np.add.at(seen, tuple(v[1::2] for v in (x[:, 0], a[:, 0], x[:, 1], a[:, 1], x[:, 2])), 1)
    assert not seen[expected == 0].any()
    common = expected > 5
    statistic = ((seen - expected)[common] ** 2 / expected[common]).sum()
    assert stats.chi2.sf(statistic, common.sum()) > 1e-4
