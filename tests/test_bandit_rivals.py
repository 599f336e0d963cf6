"""Each learner that updates every round, against NumPy and scikit-learn on the same draws."""

from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

import jsparserl as jsr
from jsparserl.common.pytree import enable_x64
from jsparserl.core.bandit.model import Context
from tests.bandit_draws import draws, numpy_curves

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(200, 4))
ROWS[::2, 3] = 0
OFFERED = (RNG.random((200, 3)) < 0.7) | (np.arange(200)[:, None] % 3 == np.arange(3))
BANDITS = {
    "gaussian": jsr.envs.gaussian_bandit(3, 12, 3, correlation=0.5, max_norm=3.5, noise=0.5),
    # Not linear, and with unavailable arms.
    "table": jsr.envs.from_rewards(ROWS, np.tanh(2 * ROWS[:, :3]) + ROWS[:, 3:] ** 2 / 4, OFFERED),
    # So wide that the learners keep their rows, and no square matrix.
    "wide": jsr.envs.from_rewards(RNG.normal(size=(200, 100)) / 5, ROWS[:, :3] + 1, OFFERED),
}
LEARNERS = {
    "SALasso": {"lam0": 0.1},
    "DRLasso": {"explore": 0.7, "lam0": 0.1, "clip": 2.0},
    "LassoBandit": {"q": 2, "h": 1.0, "lam1": 0.1, "lam2": 0.05},
    "ThresholdedLasso": {"lam0": 0.02},
    "LinUCB": {"bonus": 0.7, "ridge": 2.0},
}
ROUNDS, SEEDS = 48, 4
QUICK = {(name, "gaussian") for name in LEARNERS} | {
    ("LassoBandit", "table"),
    ("ThresholdedLasso", "table"),
    ("LinUCB", "table"),
    ("LinUCB", "wide"),
}


@pytest.fixture(scope="module")
def seeds():
    with enable_x64(True):
        return {kind: draws(bandit, ROUNDS, SEEDS)[1] for kind, bandit in BANDITS.items()}


def run(bandit, agent, num_seeds=SEEDS, **options):
    return jsr.estimate_regret(bandit, agent, ROUNDS, num_seeds, checkpoints=ROUNDS, **options)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        pytest.param(name, kind, marks=() if (name, kind) in QUICK else pytest.mark.slow)
        for name in LEARNERS
        for kind in BANDITS
        # The mean of arms that share a row has equal columns, so its Lasso has no one solution.
        if name != "DRLasso" or kind == "gaussian"
    ],
)
def test_every_round_matches_numpy(seeds, name, kind):
    exact = {} if name == "LinUCB" else {"tol": 1e-7}
    agent = getattr(jsr.agents, name)(**LEARNERS[name], **exact)
    result = run(BANDITS[kind], agent, precision="float64")
    width = {"width": BANDITS[kind].known.blocks[1]} if name == "LassoBandit" else {}
    expected = numpy_curves(name, seeds[kind], **LEARNERS[name], **width)
    np.testing.assert_allclose(result.curve, expected, rtol=1e-6, atol=1e-6)
    assert not result.unconverged.any()


def test_lin_ts_has_the_regret_of_numpys():
    # The two draw different normal numbers, so they agree only in distribution.
    rng = np.random.default_rng(1)
    seeds = draws(BANDITS["gaussian"], ROUNDS, 256)[1]
    seeds = [seed._replace(normals=rng.normal(size=(ROUNDS, 12))) for seed in seeds]
    ours = run(BANDITS["gaussian"], jsr.agents.LinTS(2.0, ridge=3.0), 256).final
    same, narrower = (numpy_curves("LinTS", seeds, v=v, ridge=3.0)[:, -1] for v in (2.0, 1.5))
    assert stats.ttest_rel(ours, same).pvalue > 0.01
    assert stats.ttest_rel(ours, narrower).pvalue < 1e-4


@pytest.mark.parametrize("episodes", [100, 3], ids=["square matrices", "stored rows"])
def test_lin_ts_prefers_an_arm_as_often_as_the_posterior_does(episodes):
    rng, known = np.random.default_rng(2), jsr.envs.from_labels(np.eye(8)[:2], [0, 1]).known
    agent, key = jsr.agents.LinTS(0.7, ridge=0.5).prepare(known, episodes), jax.random.key(0)
    rows, rewards = rng.normal(size=(3, 8)), [1.0, -1.0, 2.0]
    X = np.array([np.kron(np.eye(2)[arm], row) for arm, row in zip([0, 1, 0], rows, strict=True)])
    shown = rows.sum(axis=0)

    @jax.jit
    def share(keys):
        state = agent.init(key, known)
        for features, reward in zip(X, rewards, strict=True):
            state = agent.update(key, state, features, reward)
        context = Context(np.tile(shown, (2, 1)), None, own_weights=True)
        return jax.vmap(lambda key: agent.act(key, state, context)[0])(keys).mean()

    inverse, contrast = np.linalg.inv(X.T @ X + 0.5 * np.eye(16)), np.kron([1, -1], shown)
    z = contrast @ inverse @ X.T @ rewards / (0.7 * np.sqrt(contrast @ inverse @ contrast))
    assert 0.3 < abs(z) < 1.7
    assert share(jax.random.split(key, 20_000)) == pytest.approx(stats.norm.cdf(z), abs=0.01)


def test_lin_ucbs_default_explores_enough_at_low_noise():
    def regret(agent):
        arms = [jsr.envs.linear_bandit(50, dim=10, noise=0.1, seed=seed) for seed in range(6)]
        return np.mean([jsr.estimate_regret(bandit, agent, 2000, 2).mean for bandit in arms])

    best = min(regret(jsr.agents.LinUCB(bonus)) for bonus in (0.1, 1.0, 2.0, 4.0))
    assert regret(jsr.agents.LinUCB()) < 2 * best


def test_dr_lasso_refuses_where_the_mean_of_the_arms_says_nothing():
    arms = RNG.normal(size=(20, 1, 4))
    for bandit in (
        BANDITS["table"],
        jsr.envs.linear_bandit(3, dim=5),
        jsr.envs.gaussian_bandit(2, correlation=-1),
        jsr.envs.contextual_bandit(np.concatenate([arms, 0.1 - arms], axis=1), np.ones(4)),
        jsr.envs.contextual_bandit(np.kron(np.eye(2)[None], arms), np.arange(8)),
    ):
        with pytest.raises(ValueError, match="cannot tell"):
            jsr.estimate_regret(bandit, jsr.agents.DRLasso())


def test_the_shipped_study_tunes_every_learner_equally():
    # A study with unequal numbers of candidates is refused.
    cells = jsr.studies.list_cells(Path(__file__).parents[1] / "examples" / "bandit_rivals.toml")
    assert set(cells["agent"]) == {*LEARNERS, "LinTS", "ESTC"}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*LEARNERS, "LinTS"])
def test_the_defaults_pass_check_agent_and_learn(name):
    agent, bandit = getattr(jsr.agents, name)(), BANDITS["gaussian"]
    jsr.check_agent(agent, bandit)
    ours, uniform = (jsr.estimate_regret(bandit, x, 500, 8) for x in (agent, jsr.agents.Uniform()))
    assert ours.mean < 0.5 * uniform.mean
    assert not ours.unconverged.any()
