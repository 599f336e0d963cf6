"""The cited learners against NumPy on the same transitions, and their guards."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jsparserl as jsr
from benchmarks import rivals_numpy as plain
from jsparserl.agents import LSVIUCB, PSRL, RLSVI, UCBVI, QLearningUCB
from jsparserl.common import bits, gamma
from jsparserl.common.pytree import enable_x64
from jsparserl.core.data.counts import Counts
from jsparserl.core.data.transitions import Episodes
from jsparserl.runs.job import Job

S, A, H, D = 4, 3, 3, 5
PLANS = 3000
LEARNERS = [LSVIUCB, RLSVI, UCBVI, QLearningUCB, PSRL]
RNG = np.random.default_rng(0)
P, R = RNG.dirichlet(np.ones(S), (S, A)), RNG.random((S, A)) ** 2
R = (R - R.min()) / np.ptp(R)
PHI = RNG.dirichlet(np.ones(D), (S, A)) - 0.05
TABULAR, LINEAR = jsr.envs.from_arrays(P, R, H), jsr.envs.from_arrays(P, R, H, PHI)


@pytest.fixture(autouse=True)
def float64():
    with enable_x64(True):
        yield


def walks(episodes):
    """Any transitions will do. One pair is never tried."""
    rng = np.random.default_rng(1)
    states, actions = rng.integers(S, size=(episodes, H + 1)), rng.integers(A, size=(episodes, H))
    return states, np.where(states[:, :-1] == 0, actions % 2, actions)


def taught(learner, states, actions):
    seeds = learner.q(np.random.default_rng(0)).shape[-1]
    for episode in zip(states, actions, strict=True):
        learner.learn(*(np.repeat(part[:, None], seeds, axis=1) for part in episode))
    return learner


@jax.jit
def _replay(agent, known, data, keys):
    state = agent.init(keys[0], known, {}, 100)
    state = jax.lax.scan(lambda state, one: (agent.update(keys[0], state, one), None), state, data)[
        0
    ]
    policies = jax.vmap(lambda key: agent.plan(key, state)[0])(keys)
    return state, policies, agent.report(state)


def replay(agent, mdp, states, actions, plans=1):
    """The state, the next policies and the report after these episodes, told that N = 100."""
    if getattr(agent, "schedule", None):
        counts = np.zeros((len(states), 1, S, A, S), int)
        np.add.at(
            counts, (np.arange(len(states))[:, None], 0, states[:, :-1], actions, states[:, 1:]), 1
        )
        data = Counts(np.moveaxis(counts, -1, -3))
    else:
        parts = states, actions, np.zeros(actions.shape), None, np.ones(len(states), bool)
        data = Episodes(*jax.tree.map(lambda x: x[:, None, None], parts), rewards_known=True)
    parameters = agent.prepare(mdp.known, {}, 100)
    return jax.device_get(
        _replay(parameters, mdp.known, data, jax.random.split(jax.random.key(0), plans))
    )


@pytest.mark.parametrize(
    ("agent", "mdp", "learner"),
    [
        (UCBVI(0.4), TABULAR, plain.UCBVI(R, H, 0.4)),
        (QLearningUCB(0.4), TABULAR, plain.QLearningUCB(R, H, 0.4)),
        (LSVIUCB(0.4), TABULAR, plain.LSVIUCB(R, H, 0.4, 0.16)),
        (LSVIUCB(0.4, ridge=0.7), LINEAR, plain.LSVIUCB(R, H, 0.4, 0.7, PHI)),
        (LSVIUCB(0.4, ridge=0.7, schedule="doubling"), LINEAR, plain.LSVIUCB(R, H, 0.4, 0.7, PHI)),
    ],
    ids=["ucbvi", "q-learning", "lsvi one-hot", "lsvi rank-one", "lsvi refit"],
)
def test_values_and_policies_match_numpy(agent, mdp, learner):
    _, policies, report = replay(agent, mdp, *walks(40))
    q = taught(learner, *walks(40)).q()
    bounds = np.arange(H, 0, -1)[:, None]
    assert (q[:, 1:] < bounds[..., None, None]).mean() > 0.5, "clipping hides the rest"
    values = np.minimum(q[..., 0].max(axis=2), bounds)
    np.testing.assert_allclose(report["values"], values, atol=1e-10)
    np.testing.assert_allclose(policies[0], plain.greedy(q)[..., 0], atol=1e-12)


@pytest.mark.parametrize("dim", [None, 6, 30])
def test_seeds_side_by_side_on_a_larger_table_match_numpy(dim):
    """Sizes decide how the seeds are laid out, in our products and in the benchmark's peers."""
    rng, shape, seeds = np.random.default_rng(0), (18, 3), 3
    rewards, features = np.linspace(0, 1, 54).reshape(shape), rng.normal(size=(*shape, dim or 1))
    mdp = jsr.envs.from_arrays(np.full((*shape, 18), 1 / 18), rewards, H, dim and features)
    states, actions = (
        rng.integers(18, size=(seeds, 30, H + 1)),
        rng.integers(3, size=(seeds, 30, H)),
    )
    parts = states, actions, np.zeros(actions.shape), None, np.ones((seeds, 30), bool)
    data = Episodes(*jax.tree.map(lambda x: x[:, :, None, None], parts), rewards_known=True)
    agent = LSVIUCB(0.1, ridge=0.7).prepare(mdp.known, {}, 100)
    keys = jax.random.split(jax.random.key(0), 1)
    report = jax.jit(jax.vmap(lambda own: _replay(agent, mdp.known, own, keys)[2]))(data)

    arguments = rewards, H, 0.1, 0.7, dim and features
    other = plain.RecursiveLSVIUCB if dim else partial(plain.LSVIUCB, apart=True)
    for learner in (kind(*arguments, seeds=seeds) for kind in (plain.LSVIUCB, other)):
        for episode in zip(states.transpose(1, 2, 0), actions.transpose(1, 2, 0), strict=True):
            learner.learn(*episode)
        values = learner.q().max(axis=2).transpose(2, 0, 1)
        np.testing.assert_allclose(report["values"], values, atol=1e-9)


def test_q_learning_acts_on_q_above_its_bound():
    states, actions = walks(1)
    _, policies, report = replay(QLearningUCB(5.0), TABULAR, states, actions)
    assert policies[0, 0, states[0, 0], actions[0, 0]] == 1  # line 5 of Jin et al.'s Algorithm 1
    assert report["values"][0, states[0, 0]] == H  # and line 8


def test_lsvi_weights_are_a_ridge_regression_on_the_stored_steps():
    states, actions = walks(40)
    report = replay(LSVIUCB(0.4, ridge=0.7), LINEAR, states, actions)[2]
    rows, targets = PHI[states[:, :-1], actions].reshape(-1, D), report["values"][1, states[:, 1:]]
    weights = np.linalg.solve(0.7 * np.eye(D) + rows.T @ rows, rows.T @ targets.reshape(-1))
    np.testing.assert_allclose(report["weights"][0], weights, atol=1e-10)


@pytest.mark.parametrize(
    ("agent", "mdp", "learner"),
    [
        (RLSVI(1.0, ridge=0.1), LINEAR, plain.RLSVI(R, H, 1.0, 0.1, PHI, seeds=PLANS)),
        pytest.param(
            RLSVI(0.5), TABULAR, plain.RLSVI(R, H, 0.5, 0.25, seeds=PLANS), marks=pytest.mark.slow
        ),
        (PSRL(0.5), TABULAR, plain.PSRL(R, H, 0.5, seeds=PLANS)),
    ],
    ids=["rlsvi", "rlsvi one-hot", "psrl"],
)
def test_random_policies_have_numpys_distribution(agent, mdp, learner):
    rng, learner = np.random.default_rng(0), taught(learner, *walks(6))
    ours = replay(agent, mdp, *walks(6), PLANS)[1].mean(axis=0)
    theirs = plain.greedy(learner.q(rng)).mean(axis=-1)
    assert ((theirs > 0.05) & (theirs < 0.95)).sum() >= 6
    mean = (ours + theirs) / 2
    deviation = np.sqrt(2 * (mean * (1 - mean) + 1e-3) / PLANS)
    assert np.abs((ours - theirs) / deviation).max() < stats.norm.isf(1e-5)


def test_normal_and_gamma_draws_have_their_distributions_in_float32():
    shapes, key = np.array([0.002, 0.3, 1, 4.5, 1e6]), np.array([0, 1], np.uint32)
    with enable_x64(False):
        logs = np.asarray(jax.jit(gamma.log_gammas)(key, np.tile(shapes[:, None], 50_000)), float)
        normals = jax.jit(bits.normals, static_argnums=1)(key, (49_999,))
        faster = jax.jit(gamma.normals, static_argnums=1)(key, (49_999,))
        shares = jax.jit(gamma.dirichlets)(key, np.tile(shapes[1:4, None], 20_001))
    assert np.allclose(faster, normals, atol=1e-5)
    assert stats.kstest(shares[1], stats.beta(1, 4.8).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(logs[2, :-1], logs[2, 1:])[0, 1]) < 0.02
    assert stats.kstest(normals, "norm").pvalue > 1e-3
    for shape, row in zip(shapes, logs, strict=True):
        assert stats.kstest(row, stats.loggamma(shape).cdf).pvalue > 1e-3


def test_rank_one_updates_stay_accurate_over_100_000_episodes():
    features = PHI * np.array([1, 1e-2, 1, 1e2, 1])
    features[..., 4] = features[..., 0]  # Λ stays at λ in one direction
    states, actions = walks(100_000)
    mdp = jsr.envs.from_arrays(P, R, H, features)
    fit = replay(LSVIUCB(ridge=0.01), mdp, states, actions)[0].steps.fitted.fit
    learner = plain.LSVIUCB(R, H, 1.0, 0.01, features)
    np.add.at(learner.counts, (states[:, 1:], states[:, :-1] * A + actions), 1)
    model, widths = (part[..., 0].T for part in learner.fit())
    np.testing.assert_allclose(learner.features @ fit.psi.T, model, atol=1e-8)
    np.testing.assert_allclose(np.sqrt(fit.leverage), widths, rtol=1e-3)


@pytest.mark.parametrize("agent", [UCBVI(0.4), QLearningUCB(0.4), LSVIUCB(0.4)], ids=repr)
def test_each_stage_has_its_own_bound_in_the_rewards_units(agent):
    ones = jsr.envs.from_arrays(P, np.ones((S, A)), H)
    _, policies, report = replay(agent, ones, *walks(40))
    np.testing.assert_allclose(report["values"][:, 0], [3, 2, 1])
    assert (report["values"] <= np.array([[3], [2], [1]])).all()
    np.testing.assert_allclose(policies[0, -1], 1 / A)

    signed = 2 * (R - R.min()) / np.ptp(R) - 1
    small, large = (
        replay(agent, jsr.envs.from_arrays(P, unit * signed, H), *walks(40)) for unit in (1, 50)
    )
    np.testing.assert_allclose(large[2]["values"], 50 * small[2]["values"], atol=1e-9)
    np.testing.assert_allclose(large[2]["values"][-1, 1:], 50 * signed.max(axis=1)[1:])
    np.testing.assert_allclose(large[1], small[1])


@pytest.mark.parametrize("agent", [UCBVI(0.4), QLearningUCB(0.4)], ids=repr)
def test_unavailable_actions_get_no_weight_and_no_value(agent):
    available = np.ones((S, A), bool)
    available[0, 2] = False
    mdp = jsr.envs.from_arrays(P, -R, H, available=available)
    _, policies, report = replay(agent, mdp, *walks(40))
    assert not policies[..., 0, 2].any()
    np.testing.assert_allclose(policies.sum(axis=-1), 1)
    assert report["values"][-1, 0] == pytest.approx(-R[0, :2].min())


def test_the_papers_constants():
    lsvi, rlsvi = (kind("paper").prepare(LINEAR.known, {}, 100) for kind in (LSVIUCB, RLSVI))
    np.testing.assert_allclose(lsvi.scales, 15 * math.sqrt(math.log(2 * 5 * 300 / 0.05)))
    np.testing.assert_allclose(rlsvi.scales**2, 4 * 27 * math.log(2 * 3 * 12 * 100) / 2)
    assert lsvi.ridge == pytest.approx(np.square(PHI).sum(axis=2).max())

    agent, key = UCBVI("paper"), jax.random.key(0)
    state = agent.init(key, TABULAR.known, {}, 100)._replace(counts=jnp.full((S, S * A), 10**6))
    bonus = 7 * 3 * math.log(5 * 12 * 300 / 0.05) / math.sqrt(4e6)
    values = jax.jit(agent.report)(state)["values"]
    np.testing.assert_allclose(values[-1], np.minimum(R.max(axis=1) + bonus, 1))

    states, actions = walks(1)
    q = replay(QLearningUCB("paper"), TABULAR, states, actions)[0].q
    place = states[0, -2], actions[0, -1]
    assert q[-1][place] == pytest.approx(R[place] + math.sqrt(27 * math.log(12 * 300 / 0.05)))


def test_q_learning_asks_for_float64_before_its_steps_are_lost_to_rounding():
    assert not QLearningUCB(1.0).needs(TABULAR.known, 5000).float64
    assert QLearningUCB(1.0).needs(TABULAR.known, 20_000).float64
    assert QLearningUCB(0.01).needs(TABULAR.known, 5000).float64


@pytest.mark.parametrize(("schedule", "phases"), [("doubling", 41), (1.5, 68)])
def test_schedules_grow_and_cover_every_episode(schedule, phases):
    agent = RLSVI(schedule=schedule).prepare(LINEAR.known, {}, 10**12)
    assert agent.lengths[:3].tolist() == ([1, 1, 2] if schedule == "doubling" else [1, 1, 1])
    assert agent.lengths.sum() == 10**12
    assert agent.needs(LINEAR.known, 10**12).phases == phases


@pytest.mark.parametrize(
    ("agent", "episodes"),
    [
        (LSVIUCB(schedule="doubling"), 2),
        pytest.param(LSVIUCB(schedule="doubling"), 1, marks=pytest.mark.slow),
        pytest.param(RLSVI(schedule=100), 50, marks=pytest.mark.slow),
    ],
    ids=repr,
)
def test_a_schedule_of_one_or_two_phases_runs(agent, episodes):
    mdp = jsr.envs.random_sparse(8, 16, 8, 3, 3)  # its one update gets a list of visits
    result = jsr.estimate_regret(mdp, agent, episodes, 2)
    assert np.all((result.final > 0) & (result.final < 3 * episodes))


@pytest.mark.parametrize("kind", LEARNERS)
def test_structured_actions_are_refused_with_the_reason(kind):
    with pytest.raises(ValueError, match="needs tabular actions, because"):
        jsr.estimate_regret(jsr.envs.hard(gates=4, sparsity=2), kind(), 10, 2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: UCBVI(bonus=-1), "bonus must be at least 0"),
        (lambda: UCBVI(bonus="papr"), "Did you mean 'paper'"),
        (lambda: QLearningUCB(delta=1), "delta must be"),
        (lambda: LSVIUCB(ridge=0), "ridge must be above 0"),
        (lambda: RLSVI(schedule=1), "schedule must be at least"),
        (lambda: RLSVI(noise=math.nan), "noise must be a finite number"),
        (lambda: PSRL(prior=0), "prior must be above 0"),
    ],
)
def test_bad_parameters_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_dense_least_squares_refuses_float32():
    with (
        pytest.warns(UserWarning, match="float32"),
        pytest.raises(ValueError, match="needs float64"),
    ):
        jsr.estimate_regret(LINEAR, RLSVI(), 9, 2, precision="float32")


def test_large_matrices_shrink_the_batch_or_are_refused_with_their_size():
    def wide(dim):
        return jsr.envs.from_arrays(P, R, H, np.ones((S, A, dim)))

    assert Job.create(wide(1024), LSVIUCB(), 100, num_seeds=4096).batch_size <= 8
    with pytest.raises(ValueError, match=r"d = 500,000, would need about 6\.0 TB"):
        jsr.estimate_regret(wide(500_000), LSVIUCB(), 100, 2, batch_size=1)
