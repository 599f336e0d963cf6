import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Lasso

import jsparserl as jsr
from jsparserl.agents import ESTC, BanditAgent, LinUCB, ThresholdedLasso, Uniform
from jsparserl.runs.job import Job
from tests.bandit_draws import draws

GAUSSIAN = jsr.envs.gaussian_bandit(arms=3, dim=32, sparsity=3, correlation=0.5, max_norm=5)
FINITE = jsr.envs.contextual_bandit(3, probabilities=[0.2, 0.3, 0.5], arms=4, dim=5, sparsity=2)
ROUNDS, SEEDS = 48, 16


@pytest.fixture(scope="module")
def seeds():
    return draws(GAUSSIAN, ROUNDS, SEEDS)[1]


def run(bandit, agent, episodes=ROUNDS, num_seeds=SEEDS, **options):
    return jsr.estimate_regret(bandit, agent, episodes, num_seeds, checkpoints=ROUNDS, **options)


def replay(seed, scores_of):
    """The curve of a learner that maps the data so far and the arms to scores."""
    X, y, gaps = np.zeros((0, GAUSSIAN.dim)), np.zeros(0), []
    for arms, _, means, error, tie, _ in zip(*seed, strict=True):
        scores = scores_of(X, y, arms)
        best = np.flatnonzero(scores >= scores.max() - 1e-9)
        arm = best[int(tie * len(best))]
        X, y = np.vstack([X, arms[arm]]), np.append(y, means[arm] + error)
        gaps.append(means.max() - means[best].mean())
    return np.cumsum(gaps)


@pytest.mark.slow
def test_the_default_tolerance_does_not_move_the_regret():
    loose, tight = (
        run(GAUSSIAN, ThresholdedLasso(tol=tol), num_seeds=1024, batch_size=8)
        for tol in (0.01, 1e-4)
    )
    assert (loose.settings["precision"], tight.settings["precision"]) == ("float32", "float64")
    assert stats.ttest_rel(loose.final, tight.final).pvalue > 0.01


@pytest.mark.slow
def test_estc_finds_the_best_badly_conditioned_arm_with_its_defaults():
    bandit = jsr.envs.linear_bandit("badly-conditioned", theta=[0, 0, 2, 0, 0, 1, 0, 0, 0, 0])
    result = run(bandit, ESTC(), 10**8, record="support")
    np.testing.assert_allclose(result.curve[:, 0], result.final)
    assert result.records["support"][:, [2, 5]].all()


def test_the_optimal_value_follows_each_seeds_theta():
    result, thetas = run(GAUSSIAN, Uniform(), record="theta"), draws(GAUSSIAN, 1, SEEDS)[0]
    np.testing.assert_allclose(result.records["theta"], thetas)
    norms = np.linalg.norm(thetas, axis=1)
    assert result.optimal_value == pytest.approx(norms.mean() * GAUSSIAN.known.best_projection())


@pytest.mark.slow
def test_estc_matches_scikit_learn_on_the_same_draws(seeds):
    result = run(GAUSSIAN, ESTC(30, lam=0.5), record="weights")
    for seed, curve, weights in zip(seeds, result.curve, result.records["weights"], strict=True):
        fits = []

        def scores(X, y, arms, fits=fits, weights=weights):
            if len(y) == 30:
                fits.append(Lasso(0.25, fit_intercept=False, tol=1e-8).fit(X, y).coef_)
            return arms @ weights * len(fits)

        np.testing.assert_allclose(curve, replay(seed, scores), rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(weights, fits[0], atol=0.02)


@pytest.mark.slow
def test_estc_explores_with_the_design_and_commits_without_a_loop():
    design = jsr.theory.optimal_design(FINITE.features, FINITE.probabilities).weights
    result = run(FINITE, ESTC(10**13, lam=1e-6), 48 * 10**13, 512, record="weights", batch_size=256)
    explored = 1e13 * FINITE.probabilities @ (design * FINITE.gaps()).sum(axis=1)
    np.testing.assert_allclose(result.curve, explored, rtol=1e-5)
    np.testing.assert_allclose(
        result.records["weights"], np.tile(FINITE.theta, (512, 1)), atol=1e-4
    )
    assert result.settings["sampler"] == "counts"
    assert result.optimal_value == FINITE.optimal_value()


def test_sampled_counts_match_a_loop_in_numpy():
    design = jsr.theory.optimal_design(FINITE.features, FINITE.probabilities).weights
    rng, means, expected = np.random.default_rng(0), FINITE.features @ FINITE.theta, []
    gaps = means.max(axis=1, keepdims=True) - means
    for _ in range(512):
        shown = rng.choice(3, ROUNDS, p=FINITE.probabilities)
        cells = shown[:10], [rng.choice(4, p=design[context]) for context in shown[:10]]
        model = Lasso(0.1, fit_intercept=False, tol=1e-6, max_iter=10**5)
        coef = model.fit(FINITE.features[cells], means[cells] + rng.normal(size=10)).coef_
        scores = FINITE.features @ coef
        best = scores == scores.max(axis=1, keepdims=True)
        explore, commit = (design * gaps).sum(axis=1), (best * gaps).sum(axis=1) / best.sum(axis=1)
        curve = np.cumsum([*explore[shown[:10]], *commit[shown[10:]]])
        expected.append([*curve[[5, 10, -1]], coef @ FINITE.theta, coef @ coef])

    result = run(FINITE, ESTC(10, lam=0.2), num_seeds=512, record="weights", batch_size=256)
    weights = result.records["weights"]
    found = [*result.curve[:, [5, 10, -1]].T, weights @ FINITE.theta, (weights**2).sum(axis=1)]
    for ours, theirs in zip(found, np.transpose(expected), strict=True):
        assert stats.ks_2samp(ours.round(6), theirs.round(6), method="asymp").pvalue > 1e-3


@pytest.mark.slow
def test_both_samplers_agree():
    counts, episodes = (
        run(FINITE, ESTC(10, explore="uniform"), num_seeds=4096, sampler=sampler)
        for sampler in ("counts", "episodes")
    )
    assert episodes.settings["sampler"] == "episodes"
    for column in (5, 10, -1):
        pair = counts.curve[:, column].round(6), episodes.curve[:, column].round(6)
        assert stats.ks_2samp(*pair, method="asymp").pvalue > 1e-3


@pytest.mark.slow
def test_small_problems_learn_side_by_side():
    agent = ThresholdedLasso()
    result = run(FINITE, agent, 960, 64)
    assert result.mean < 0.2 * 960 * FINITE.probabilities @ FINITE.gaps().mean(axis=1)
    alone = run(FINITE, agent, 960, 1, first_seed=5)
    np.testing.assert_allclose(alone.curve[0], result.curve[5], atol=1e-8)


def test_uniform_pays_the_mean_gap_and_saves_like_any_result(tmp_path):
    bandit = jsr.envs.linear_bandit(np.eye(3), theta=[1, 0.5, -2])
    result = jsr.estimate_regret(bandit, Uniform(), 10**12, 2)
    np.testing.assert_allclose(result.curve[1], result.checkpoints * 3.5 / 3, rtol=1e-12)
    result.save(tmp_path / "run.nc")
    settings = jsr.load_result(tmp_path / "run.nc").settings
    assert (settings["agent"], settings["sizes"]["arms"]) == ("Uniform()", 3)
    assert {"environment", "fingerprint", "parameters", "oracles", "sampler"} < set(settings)


class Fixed(BanditAgent):
    def __init__(self, choice):
        self.choice = np.array(choice)

    def init(self, key, known):
        return 0.0

    def act(self, key, state, context):
        return self.choice

    def update(self, key, state, features, reward):
        return state + reward

    def report(self, state):
        return {"earned": state}


def test_a_users_agent_is_paid_scored_and_checked():
    bandit = jsr.envs.linear_bandit(np.eye(2), theta=[3, 1], noise=2)
    result = run(bandit, Fixed([0.25, 0.75]), num_seeds=2048, record="earned")
    np.testing.assert_allclose(result.final, 1.5 * ROUNDS)
    assert result.records["earned"].mean() == pytest.approx(1.5 * ROUNDS, abs=1.2)
    assert result.records["earned"].var() == pytest.approx((0.75 + 4) * ROUNDS, rel=0.12)
    with pytest.raises(ValueError, match="not a distribution"):
        run(bandit, Fixed([0.5, 0.75]), num_seeds=2048, record="earned")
    with pytest.raises(ValueError, match="a probability for each of the 2 arms"):
        run(bandit, Fixed(1.0))
    with pytest.raises(ValueError, match="Did you mean 'earned'"):
        run(bandit, Fixed([1.0, 0.0]), record="earnd")


def test_estc_warns_if_it_never_commits():
    with pytest.warns(UserWarning, match="explores throughout"):
        Job.create(GAUSSIAN, ESTC(100), 50, 1)


@pytest.mark.parametrize(
    ("env", "agent", "options", "message"),
    [
        (FINITE, jsr.agents.LassoFQI(), {}, "cannot run on a bandit: MDP agents know the rewards"),
        (jsr.envs.from_arrays([[[1]]], [0], 2), LinUCB(), {}, "cannot run on an MDP"),
        (GAUSSIAN, ESTC(explore="design"), {}, "needs fixed arms or finitely many contexts"),
        (jsr.envs.linear_bandit(3, dim=5), ESTC(explore="design"), {}, "span.*explore='uniform'"),
        (FINITE, LinUCB, {}, "not an instance of agents.BanditAgent"),
        (FINITE, LinUCB(ridge=1e-20), {}, "lost to rounding"),
        (FINITE, LinUCB(), {"sampler": "counts"}, "an agent that commits"),
        (FINITE, Uniform(), {"sampler": "counts", "precision": "float32"}, "wrong numbers"),
        (GAUSSIAN, Uniform(), {"episodes": 10**12}, "rounds one by one"),
        (jsr.envs.gaussian_bandit(dim=10**6), LinUCB(), {"episodes": 10**6}, "memory"),
        (FINITE, Uniform(), {"record": [len]}, "record takes names"),
    ],
)
def test_impossible_runs_say_why(env, agent, options, message):
    with pytest.raises(ValueError, match=message):
        jsr.estimate_regret(env, agent, **options)


@pytest.mark.parametrize(
    ("agent", "name", "value"),
    [
        (ThresholdedLasso, "lam0", 0),
        (LinUCB, "bonus", -1),
        (LinUCB, "ridge", 0),
        (jsr.agents.SALasso, "lam0", -1),
        (jsr.agents.DRLasso, "clip", 0),
        (jsr.agents.DRLasso, "explore", -1),
        (jsr.agents.LassoBandit, "q", 0),
        (jsr.agents.LassoBandit, "h", 0),
        (jsr.agents.LinTS, "v", -1),
        (ESTC, "explore_episodes", 0),
        (ESTC, "lam", np.nan),
        (ESTC, "explore", "greedy"),
    ],
)
def test_bad_parameters_are_refused(agent, name, value):
    with pytest.raises(ValueError, match=name):
        agent(**{name: value})
