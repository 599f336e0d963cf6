"""MDPs whose rewards are unknown: what a learner is handed, and what Algorithm 1 makes of it."""

import jax
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats
from sklearn import linear_model

import jsparserl as jsr
from jsparserl.cli import main
from jsparserl.common.pytree import enable_x64
from jsparserl.core import count_sampling, sampling
from jsparserl.core.data.counts import Counts
from jsparserl.envs import with_unknown_rewards
from jsparserl.interop.host import HostMDP
from jsparserl.runs.fingerprints import fingerprint

S, A, H, NOISE = 4, 3, 3, 0.3
RNG = np.random.default_rng(0)
# Two outcomes for each pair, which may share a state, each with a reward of its own.
P, PAID = RNG.dirichlet(np.ones(2), (S, A)), RNG.normal(5, 1, (S, A, 2))
SUCCESSORS, START = RNG.integers(S, size=(S, A, 2)), np.full(S, 1 / S)
KNOWN = jsr.envs.from_arrays(P, PAID, H, initial=START, successors=SUCCESSORS)
TABLE = with_unknown_rewards(KNOWN, NOISE)
SPARSE = with_unknown_rewards(jsr.envs.random_sparse(4, 8, 12, 3, H, linear_rewards=True), NOISE)
UNIFORM = np.full((S, A), 1 / A)


def keys(count):
    return jax.random.split(jax.random.key(0), count)


def rollouts(mdp, count):
    return jax.vmap(lambda key: jsr.rollout(key, mdp, jsr.policies.uniform(mdp)))(keys(count))


def test_a_learner_is_handed_the_same_whatever_the_rewards():
    def known(rewards):
        mdp = jsr.envs.from_arrays(P, rewards, H, successors=SUCCESSORS)
        return with_unknown_rewards(mdp, NOISE, reward_range=(0, 1)).known

    assert fingerprint(known(RNG.random((S, A)))) == fingerprint(known(RNG.random((S, A))))
    assert not with_unknown_rewards(jsr.envs.hard(4, 2)).known.actions.state_rewards.any()
    with pytest.raises(ValueError, match="rewards are unknown"):
        _ = TABLE.known.rewards
    told, means = TABLE.known.actions.reward_bounds, (P * PAID).sum(axis=2)
    variances = (P * PAID**2).sum(axis=2) - means**2 + NOISE**2
    np.testing.assert_allclose(told, [means.min(), means.max(), np.sqrt(variances.max())])


def test_planning_sees_the_true_rewards_and_results_tell_the_two_apart():
    np.testing.assert_array_equal(TABLE.rewards, KNOWN.rewards)
    np.testing.assert_array_equal(jsr.policies.optimal(TABLE), jsr.policies.optimal(KNOWN))
    assert jsr.policy_value(TABLE, UNIFORM) == jsr.policy_value(KNOWN, UNIFORM)
    louder = with_unknown_rewards(TABLE, 1)
    assert len({fingerprint(mdp) for mdp in (KNOWN, TABLE, louder)}) == 3


def test_step_rollout_and_the_adapters_add_the_noise():
    mdp, count = (
        with_unknown_rewards(jsr.envs.from_arrays(np.full((S, A, S), 1 / S), PAID[..., 0], H), 2),
        4000,
    )
    episodes, zeros = jax.device_get(rollouts(mdp, count)), np.zeros(count, int)
    stepped = jax.vmap(lambda key: jsr.step(key, mdp, jsr.State(0, 0), 0))(keys(count))
    following, hosted = HostMDP(mdp).step(np.random.default_rng(0), zeros, zeros)
    for noise, landed in [
        (
            episodes.rewards - mdp.rewards[episodes.states[:, :-1], episodes.actions],
            episodes.states[:, 1:],
        ),
        (stepped[1] - mdp.rewards[0, 0], stepped[0].index),
        (hosted - mdp.rewards[0, 0], following),
    ]:
        assert stats.kstest(np.ravel(noise) / 2, "norm").pvalue > 1e-3
        assert stats.pearsonr(np.ravel(noise), np.ravel(landed)).pvalue > 1e-3


def _played(key, mdp, lengths):
    return sampling.play_counts(key, mdp, sampling.alias_tables(mdp, UNIFORM), lengths, 16)


def _listed(key, mdp, lengths):
    return sampling.play_visits(key, mdp, sampling.alias_tables(mdp, UNIFORM), lengths, 16)


def _drawn(key, mdp, lengths):
    return count_sampling.draw_counts(key, mdp, UNIFORM, lengths)


@pytest.mark.parametrize("draw", [pytest.param(_played, marks=pytest.mark.slow), _listed, _drawn])
def test_each_sampler_gives_the_targets_of_episodes_played_in_numpy(draw):
    values, seeds, episodes = np.array([0.0, 1, -1, 2]), 3000, 10

    def summary(key, mdp):
        fold = draw(key, mdp, np.array([episodes])).fold(0)
        totals = fold.total(jax.numpy.asarray(values))
        return (
            totals[0],
            totals.sum(),
            fold.targets(jax.numpy.asarray(values)).powers(totals.sum() / 30, 2),
        )

    with enable_x64(True):
        ours = jax.device_get(jax.jit(jax.vmap(summary, (0, None)))(keys(seeds), TABLE))
    rng, targets, first = np.random.default_rng(1), [], []
    states = rng.integers(S, size=(seeds, episodes))
    for _ in range(H):
        actions = rng.integers(A, size=states.shape)
        place = states, actions, (rng.random(states.shape) > P[states, actions, 0]).astype(int)
        first.append((states == 0) & (actions == 0))
        states = SUCCESSORS[place]
        targets.append(rng.normal(PAID[place], NOISE) + values[states])
    targets, first = np.hstack(targets), np.hstack(first)
    theirs = (targets * first).sum(axis=1), targets.sum(axis=1), 30 * targets.var(axis=1)
    for mine, other in zip(ours, theirs, strict=True):
        assert stats.ks_2samp(mine, other).pvalue > 1e-3


@pytest.mark.slow
def test_counts_of_1e15_steps_have_the_noise_of_so_many():
    with enable_x64(True):
        data = jax.device_get(jax.jit(_drawn)(keys(1)[0], TABLE, np.full(40, 10**15 // H)))
    means = np.moveaxis(PAID, -1, 0)[None]
    errors = (data.rewards - data.tallies * means) / np.sqrt(data.tallies)
    assert stats.kstest(errors.ravel() / NOISE, "norm").pvalue > 1e-3
    shares = data.tallies[0] / data.tallies[0].sum()
    variance = (shares * means[0] ** 2).sum() - (shares * means[0]).sum() ** 2 + NOISE**2
    assert data.reward_squares[0] / 1e15 == pytest.approx(variance, rel=1e-6)


def test_folds_of_any_kind_add_up_to_all_their_steps():
    x, a, following = (RNG.integers(size, size=20) for size in (S, A, S))
    rewards, values = RNG.normal(1e3, 1, 20), RNG.normal(size=S)
    with enable_x64(True):
        halves = [
            jsr.Transitions(x[part], a[part], following[part], rewards=rewards[part])
            for part in (slice(5), slice(5, None))
        ]
        both = halves[0].tally(S, A) + halves[1].aligned(TABLE.known.actions)
        totals, squares = np.asarray(both.total(values)), float(both.squares(values, 1001.0))
    targets = rewards + values[following]
    np.testing.assert_allclose(totals, np.bincount(x * A + a, targets, S * A))
    assert squares == pytest.approx(np.square(targets - 1001).sum(), rel=1e-9)


@pytest.mark.parametrize("lam", [0.05, None])
def test_the_backward_pass_agrees_with_scikit_learn(lam):
    episodes = jax.device_get(rollouts(SPARSE, 100 * H))
    learned, values = jsr.fitted_q(SPARSE.known, episodes, lam), np.zeros(4)
    for h in reversed(range(H)):
        states, actions, rewards = (part[100 * h : 100 * (h + 1)] for part in episodes[:3])
        rows = SPARSE.features[states[:, :-1], actions].reshape(100 * H, -1)
        targets = (rewards + np.clip(values, 0, H)[states[:, 1:]]).ravel()
        penalty = lam or 1.4 * targets.std() * np.sqrt(2 * np.log(2 * 12) / len(rows))
        fit = linear_model.Lasso(penalty / 2, fit_intercept=False, tol=1e-10).fit(rows, targets)
        np.testing.assert_allclose(learned.weights[h], fit.coef_, atol=2e-3)
        values = (SPARSE.features @ fit.coef_).max(axis=1)
        np.testing.assert_allclose(learned.values[h], values, atol=5e-3)


def test_expected_counts_give_the_optimal_values_in_the_users_units():
    learned = jsr.fitted_q(TABLE, Counts.from_dense(TABLE.transitions, TABLE.rewards))
    assert START @ learned.values[0] == pytest.approx(float(jsr.optimal_value(KNOWN)), rel=1e-5)
    np.testing.assert_allclose(learned.weights[-1], TABLE.rewards.ravel(), rtol=1e-5)
    with pytest.raises(ValueError, match="the data must hold them"):
        jsr.fitted_q(TABLE, TABLE.transitions)


def test_linear_rewards_are_the_same_rewards_on_two_more_active_features():
    plain, rows = jsr.envs.random_sparse(4, 8, 12, 3, H), SPARSE.features.reshape(32, 12)
    np.testing.assert_array_equal(SPARSE.rewards, plain.rewards)
    np.testing.assert_allclose(
        rows[:, [0, -2, -1]] @ [0.5, 0.4, 0.1], plain.rewards.ravel(), atol=1e-12
    )
    assert SPARSE.support.sum() == 5 and SPARSE.support[[0, -2, -1]].all()
    assert np.count_nonzero(SPARSE.psi.any(axis=1)) == 3


def test_lasso_fqi_finds_the_weights_from_1e15_episodes():
    record = ["gap", "weight_error", "missed_features"]
    result = jsr.estimate_regret(SPARSE, jsr.agents.LassoFQI(), 1e15, 2, record=record)
    assert result.records["gap"].max() < 1e-12 and not result.records["missed_features"].any()
    assert 0 < result.records["weight_error"].min() < result.records["weight_error"].max() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "agent", "episodes"),
    [
        (SPARSE, jsr.agents.RidgeFQI(), 10**5),
        (SPARSE, jsr.agents.OracleFQI(), 10**5),
        (TABLE, jsr.agents.AnytimeLassoFQI(), 10**5),
        (
            jsr.envs.from_arrays(P, PAID, 1, None, START, successors=SUCCESSORS),
            jsr.agents.LassoFQI(),
            10**5,
        ),
        (jsr.envs.hard_family(8, 2, 3, eps=0.5), jsr.agents.GateSearch(3000), 10**5),
        (
            lambda key: jsr.envs.random_sparse(4, 8, 12, 3, H, seed=key, linear_rewards=True),
            jsr.agents.LassoFQI(),
            10**5,
        ),
    ],
    ids=["ridge", "oracle", "anytime", "one stage", "structured family", "family"],
)
def test_the_variants_learn(env, agent, episodes):
    env = with_unknown_rewards(env, NOISE)
    learned, uniform = (
        jsr.estimate_regret(env, x, episodes, 8) for x in (agent, jsr.agents.Uniform())
    )
    assert learned.mean < 0.15 * uniform.mean


@pytest.mark.slow
def test_the_search_for_the_gate_is_measured_without_the_rewards():
    mdp, agent = jsr.envs.hard(8, 2, 3), jsr.agents.LassoFQI(30, explore="uniform", pool=True)
    times = [
        jsr.estimate_regret(env, agent, 40, 16, record="stopping_time").records["stopping_time"]
        for env in (mdp, with_unknown_rewards(mdp, 5))
    ]
    assert times[0].min() < 30
    np.testing.assert_array_equal(*(np.minimum(x, 30) for x in times))


def test_check_agent_names_an_agent_that_reads_the_rewards():
    class Peeking(jsr.agents.Uniform):
        def plan(self, key, known):
            return jax.nn.softmax(known.rewards), 0

    with pytest.raises(ValueError, match=r"Peeking\.plan: this MDP's rewards are unknown"):
        jsr.check_agent(Peeking(), TABLE)


def test_files_and_wrappers_keep_the_rewards_unknown(tmp_path):
    stated = with_unknown_rewards(KNOWN, NOISE, reward_range=(0, 10))
    jsr.envs.save(tmp_path / "mdp.npz", stated)
    hard = with_unknown_rewards(jsr.envs.hard(3, 2), NOISE, reward_range=(0, 10))
    for source, made in [
        (stated, jsr.envs.load(tmp_path / "mdp.npz")),
        (stated, jsr.envs.with_irrelevant_features(stated, 2)),
        (hard, jsr.envs.to_table(hard)),
    ]:
        np.testing.assert_allclose(
            made.known.actions.reward_bounds, source.known.actions.reward_bounds
        )
        assert made.hidden_rewards.noise == NOISE and not made.known.actions.rewards.any()
        assert made.rewards.max() == pytest.approx(source.actions.reward_range()[1])


def test_the_command_line_takes_reward_noise():
    shown = CliRunner().invoke(main, "inspect chain -e reward_noise=0.25 -e irrelevant_features=2")
    assert "with_unknown_rewards(with_irrelevant_features(chain" in shown.output
    assert "noise=0.25" in shown.output and "the rewards are unknown" in shown.output
    refused = CliRunner().invoke(main, "inspect gaussian-bandit -e reward_noise=0.25")
    assert "reward_noise needs an MDP" in refused.output


@pytest.mark.slow
def test_reward_noise_is_an_axis_of_a_study():
    study = {
        "environment": {"name": "chain", "states": 3, "horizon": 4, "reward_noise": [0, 2]},
        "agents": ["ucbvi"],
        "episodes": 300,
        "num_seeds": 8,
    }
    quiet, loud = jsr.sweep(study).dataset.regret.mean("seed").values.ravel()
    assert 0 < 2 * quiet < loud


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: with_unknown_rewards(KNOWN, -1), "noise must be at least 0"),
        (lambda: with_unknown_rewards(KNOWN, reward_range=(0, 1)), "must hold the mean rewards"),
        (lambda: with_unknown_rewards(KNOWN, reward_range=(9, 0)), "must hold the mean rewards"),
        (lambda: with_unknown_rewards(KNOWN, reward_range=9), r"\[lowest, highest\]"),
        (lambda: with_unknown_rewards(jsr.envs.gaussian_bandit()), "expected an MDP"),
        (lambda: jsr.envs.random_sparse(4, 4, 6, 5, linear_rewards=True), "less the 2 features"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
