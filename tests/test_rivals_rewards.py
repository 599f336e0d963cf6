"""The cited learners where rewards are unknown, against NumPy on the same steps."""

import jax
import numpy as np
import pytest
from scipy import stats

import jsparserl as jsr
from jsparserl.agents import LSVIUCB, PSRL, RLSVI, UCBVI, QLearningUCB
from jsparserl.common.pytree import enable_x64
from jsparserl.core.data.transitions import Episodes
from tests.test_rivals import LINEAR, PHI, TABULAR, A, H, R, S, _replay, walks

NOISE, BONUS, RIDGE, PLANS = 0.25, 0.3, 0.7, 3000
WIDTH = 1 + 2 * NOISE  # ρ
ONE_HOT = np.eye(S * A).reshape(S, A, -1)


def experience(episodes):
    states, actions = walks(episodes)
    return states, actions, np.random.default_rng(2).normal(R[states[:, :-1], actions], NOISE)


def replay(agent, mdp, episodes, plans=1):
    """The next policies and the report."""
    known = jsr.envs.with_unknown_rewards(mdp, NOISE).known
    parts = *experience(episodes), None, np.ones(episodes, bool)
    data = Episodes(*jax.tree.map(lambda x: x[:, None, None], parts))
    with enable_x64(True):
        if getattr(agent, "schedule", None):
            data = jax.vmap(jax.vmap(lambda steps: steps.tally(S, A)))(
                jax.vmap(Episodes.transitions)(data)
            )
        parameters, keys = (
            (agent.prepare(known, {}, 100)),
            jax.random.split(jax.random.key(0), plans),
        )
        return jax.device_get(_replay(parameters, known, data, keys)[1:])


def steps(episodes):
    states, actions, rewards = experience(episodes)
    return states[:, :-1].ravel(), actions.ravel(), rewards.ravel(), states[:, 1:].ravel()


def backwards(stage):
    """Q[H, S, A], from `stage(H − h, V_{h+1})`."""
    q = [np.zeros((S, A))]
    for after in range(H):
        q.insert(0, np.clip(stage(after, q[0].max(axis=1)), 0, after + 1))
    return np.stack(q[:-1])


def ucbvi(episodes):
    x, a, r, following = steps(episodes)

    def stage(after, values):
        q = np.full((S, A), np.inf)
        for pair in set(zip(x, a, strict=True)):
            y = (r + values[following])[(x == pair[0]) & (a == pair[1])]
            q[pair] = y.mean() + BONUS * (WIDTH / len(y) ** 0.5 + (after + WIDTH) / len(y))
        return q

    return backwards(stage)


def bernstein_ucbvi(episodes):
    (x, a, r, following), level = steps(episodes), np.log(3 + episodes) / 6

    def stage(after, values):
        q = np.full((S, A), np.inf)
        for pair in set(zip(x, a, strict=True)):
            paid, ahead = (y[(x == pair[0]) & (a == pair[1])] for y in (r, values[following]))
            shortfall = values.max() - ahead.mean() + max(1 - paid.mean(), 0)
            spread = np.sqrt(level * (NOISE**2 + ahead.var()) / len(paid))
            q[pair] = paid.mean() + ahead.mean() + spread + level * shortfall / (len(paid) + 1)
        return q

    return backwards(stage)


def q_learning(episodes):
    q, visits = np.arange(H, -1, -1.0)[:, None, None] + np.zeros((1, S, A)), np.zeros((H, S, A))
    for states, actions, rewards in zip(*experience(episodes), strict=True):
        for h in range(H):
            place, after = (h, states[h], actions[h]), H - h - 1
            t = visits[place] = visits[place] + 1
            y = rewards[h] + min(q[h + 1, states[h + 1]].max(), after)
            y += BONUS * (WIDTH / t**0.5 + (after + WIDTH) / t)
            q[place] += (H + 1) / (H + t) * (y - q[place])
    return q[:-1]


def lsvi(episodes, features, rng=None, ridge=RIDGE):
    x, a, r, following = steps(episodes)
    rows = features[x, a]
    inverse = np.linalg.inv(ridge * np.eye(rows.shape[1]) + rows.T @ rows)
    widths, root = np.sqrt((features @ inverse * features).sum(axis=2)), np.linalg.cholesky(inverse)

    def stage(after, values):
        extra = widths if rng is None else features @ root @ rng.normal(size=len(root))
        return (
            features @ inverse @ rows.T @ (r + values[following]) + BONUS * (after + WIDTH) * extra
        )

    return backwards(stage)


def psrl(episodes, rng):
    """The normal-gamma posterior, updated by one reward at a time."""
    mean, weight, shape, rate = (np.full((S, A), x) for x in (0.5, 1.0, 1.0, (0.5 + NOISE) ** 2))
    counts = np.full((S, A, S), 1 / S)
    for x, a, r, following in zip(*steps(episodes), strict=True):
        rate[x, a] += weight[x, a] * (r - mean[x, a]) ** 2 / (2 * weight[x, a] + 2)
        weight[x, a], shape[x, a] = weight[x, a] + 1, shape[x, a] + 0.5
        mean[x, a] += (r - mean[x, a]) / weight[x, a]
        counts[x, a, following] += 1
    rewards, mass = (
        rng.normal(mean, (weight * rng.gamma(shape, 1 / rate)) ** -0.5),
        rng.gamma(counts),
    )
    return backwards(lambda _, values: rewards + mass @ values / mass.sum(axis=2))


def greedy(q):
    best = q >= q.max(axis=-1, keepdims=True) - 1e-12
    return best / best.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize(
    ("agent", "mdp", "reference"),
    [
        (UCBVI(BONUS), TABULAR, ucbvi),
        (UCBVI(), TABULAR, bernstein_ucbvi),
        (QLearningUCB(BONUS), TABULAR, q_learning),
        (LSVIUCB(BONUS, ridge=RIDGE), TABULAR, lambda n: lsvi(n, ONE_HOT)),
        (LSVIUCB(BONUS, ridge=RIDGE), LINEAR, lambda n: lsvi(n, PHI)),
        (LSVIUCB(BONUS, ridge=RIDGE, schedule=2), LINEAR, lambda n: lsvi(n, PHI)),
    ],
    ids=["ucbvi", "bernstein", "q-learning", "lsvi one-hot", "lsvi rank-one", "lsvi refit"],
)
def test_values_and_policies_match_numpy(agent, mdp, reference):
    (policies, report), q = replay(agent, mdp, 80), reference(80)
    bounds = np.arange(H, 0, -1)[:, None]
    assert (q < bounds[..., None]).mean() > 0.5, "clipping hides the rest"
    np.testing.assert_allclose(report["values"], np.minimum(q.max(axis=2), bounds), atol=1e-10)
    np.testing.assert_allclose(policies[0], greedy(q), atol=1e-12)
    if mdp is LINEAR:
        x, a, r, _ = steps(80)
        last = np.linalg.solve(RIDGE * np.eye(5) + PHI[x, a].T @ PHI[x, a], r @ PHI[x, a])
        np.testing.assert_allclose(report["weights"][-1], last, atol=1e-10)


def test_lsvi_ucbs_default_ridge_is_free_of_the_units_of_the_features():
    columns = (PHI + np.array([3, -50, 0, 1, 8])) * [1e-3, 1, 1e3, 7, -0.1]
    moved = jsr.envs.from_arrays(TABULAR.transitions, R, H, columns)
    (policies, report), (same, other) = (replay(LSVIUCB(BONUS), x, 80) for x in (LINEAR, moved))
    np.testing.assert_allclose(same, policies)
    standard = (PHI - PHI.mean(axis=(0, 1))) / PHI.std(axis=(0, 1))
    q = lsvi(80, np.dstack([standard, np.ones((S, A))]), ridge=BONUS**2)
    np.testing.assert_allclose(other["values"], q.max(axis=2), atol=1e-8)
    fitted = PHI @ report["weights"].T + report["intercepts"]
    np.testing.assert_allclose(
        columns @ other["weights"].T + other["intercepts"], fitted, atol=1e-6
    )


@pytest.mark.parametrize("agent", [UCBVI(BONUS), LSVIUCB(BONUS, ridge=0.09)], ids=repr)
def test_an_untried_pair_is_worth_the_bound_at_every_stage(agent):
    policies, report = replay(agent, TABULAR, 80)
    assert np.all(policies[0, :, 0, 2] > 0)
    np.testing.assert_allclose(report["values"][:, 0], [3, 2, 1])


@pytest.mark.parametrize(
    ("agent", "mdp", "reference"),
    [
        (RLSVI(BONUS, ridge=RIDGE), LINEAR, lambda n, rng: lsvi(n, PHI, rng)),
        pytest.param(PSRL(), TABULAR, psrl, marks=pytest.mark.slow),
    ],
    ids=["rlsvi", "psrl"],
)
def test_random_policies_have_numpys_distribution(agent, mdp, reference):
    rng, ours = np.random.default_rng(0), replay(agent, mdp, 6, PLANS)[0].mean(axis=0)
    theirs = np.mean([greedy(reference(6, rng)) for _ in range(PLANS)], axis=0)
    assert ((theirs[-1] > 0.05) & (theirs[-1] < 0.95)).sum() >= 6, "the last stage is random too"
    mean = (ours + theirs) / 2
    deviation = np.sqrt(2 * (mean * (1 - mean) + 1e-3) / PLANS)
    assert np.abs((ours - theirs) / deviation).max() < stats.norm.isf(1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("agent", [UCBVI(), QLearningUCB(), PSRL(), LSVIUCB(), RLSVI()], ids=repr)
def test_the_defaults_learn_a_noisy_chain(agent):
    mdp = jsr.envs.with_unknown_rewards(jsr.envs.chain(3, 5), 0.5)
    uniform = float(jsr.optimal_value(mdp) - jsr.policy_value(mdp, jsr.policies.uniform(mdp)))
    curve = jsr.estimate_regret(mdp, agent, 4000, 16, checkpoints=[2000, 4000]).curve
    assert np.diff(curve).max() < 0.1 * 2000 * uniform


@pytest.mark.slow
def test_lsvi_ucb_seldom_gives_up_on_the_best_state():
    mdp = jsr.envs.with_unknown_rewards(jsr.envs.chain(3, 5), 1.0)
    gaps = jsr.estimate_regret(mdp, LSVIUCB(), 600, 2048, record="gap").records["gap"]
    assert (gaps > 0.5).mean() <= 0.002
