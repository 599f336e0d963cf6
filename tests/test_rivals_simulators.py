"""LSVI-UCB and RLSVI on simulators, against NumPy on the same steps."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jsparserl as jsr
from jsparserl.agents import LSVIUCB, PSRL, RLSVI, UCBVI, OracleFQI, QLearningUCB
from jsparserl.common import checks
from jsparserl.common.pytree import enable_x64
from jsparserl.core.data.transitions import Episodes
from jsparserl.runs.job import Job

A, H, SCALE, RIDGE, PLANS = 3, 4, 0.2, 0.5, 2000
PROBES = np.linspace(-0.9, 0.9, 15)


def state_features(x, xp=jnp):
    return xp.stack([x, xp.cos(3 * x)], axis=-1)


def features(x, action, xp=jnp):
    return xp.stack([xp.ones_like(x * action), x * (action - 1), xp.cos(2 * x + action)], axis=-1)


def walk(scale=1.0, **options):
    """Step left, stay or step right. Going right pays, until the walker falls off at 1."""

    def step(key, x, action):
        move, noise = jax.random.normal(key, (2,))
        x = x + 0.4 * (action - 1) + 0.1 * move
        return x, scale * (3 * x + 1 + 0.2 * noise), jnp.abs(x) > 1

    def reset(key):
        return jax.random.uniform(key, minval=-1, maxval=1)

    return jsr.envs.from_functions(reset, step, num_actions=A, horizon=H, **options)


def pair_rows(x):
    return np.stack([features(x, action, np) for action in range(A)], axis=1)


def block_rows(x):
    own = np.column_stack([np.ones_like(x), state_features(x, np)])
    return np.einsum("ab,np->nabp", np.eye(A), own).reshape(len(x), A, -1)


def experience(episodes):
    """Any steps will do. What follows a termination is nonsense, which must not be read."""
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (episodes, H + 1)), rng.integers(A, size=(episodes, H))
    rewards = rng.normal(3 * states[:, :-1] * (actions - 1) + 1, 0.2)
    ended = np.cumsum(rng.random((episodes, H)) < 0.2, axis=1) > 0
    over = np.pad(ended[:, :-1], ((0, 0), (1, 0)))
    return states, actions, np.where(over, 1e3, rewards), ended, over


def numpy_lsvi(rows_of, episodes, stated=None, rng=None):
    """The weights [H, d], and Q at the probes [H, n, A]."""
    states, actions, rewards, ended, over = experience(episodes)
    x, a, r, ended, following = (
        y[~over] for y in (states[:, :-1], actions, rewards, ended, states[:, 1:])
    )
    rows, (lowest, highest) = rows_of(x)[np.arange(len(x)), a], stated or (r.min(), r.max())
    span, inverse = highest - lowest, np.linalg.inv(RIDGE * np.eye(rows.shape[1]) + rows.T @ rows)

    def q(points, weights, after):
        table, size = rows_of(points), SCALE * (after * span + max(span, np.ptp(r)))
        bonus = size * np.sqrt((table @ inverse * table).sum(axis=2)) if rng is None else 0
        return np.clip(table @ weights + bonus, (after + 1) * lowest, (after + 1) * highest)

    values, kept = np.zeros(len(x)), []
    for after in range(H):
        weights = inverse @ rows.T @ (r + values * ~ended)
        if rng is not None:
            root = np.linalg.cholesky(inverse)
            weights += SCALE * (after + 1) * span * root @ rng.normal(size=len(root))
        values = q(following, weights, after).max(axis=1)
        kept.insert(0, (weights, q(PROBES, weights, after)))
    return map(np.stack, zip(*kept, strict=True))


@jax.jit
def _replay(agent, known, data, keys):
    state = agent.init(keys[0], known, {}, 100)
    state = jax.lax.scan(lambda old, one: (agent.update(keys[0], old, one), None), state, data)[0]

    def rules(key):
        policy = agent.plan(key, state)[0]
        return jax.vmap(jax.vmap(policy, (None, 0)), (0, None))(jnp.arange(H), jnp.array(PROBES))

    return jax.vmap(rules)(keys), agent.report(state)["weights"]


def replay(agent, env, episodes, plans=1):
    """The next policies at the probes, and the weights."""
    agent = agent.prepare(env.known, {}, episodes + 1)
    lengths = np.ones(episodes, int) if agent.lengths is None else agent.lengths[:-1]
    assert lengths.sum() == episodes
    played = np.arange(lengths.max()) < lengths[:, None]
    numbers = np.cumsum(played).reshape(played.shape) - 1  # the padding repeats an episode
    parts = *(part[numbers] for part in experience(episodes)[:4]), played
    data = Episodes(*(part[:, None] for part in parts))
    with enable_x64(True):
        parameters = agent
        keys = jax.random.split(jax.random.key(0), plans)
        return jax.device_get(_replay(parameters, env.known, data, keys))


def greedy(q):
    best = q >= q.max(axis=-1, keepdims=True) - 1e-12
    return best / best.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize(
    ("schedule", "options", "rows_of"),
    [
        ("episode", {"state_features": state_features}, block_rows),
        ("doubling", {"features": features, "reward_range": (-2, 3)}, pair_rows),
    ],
    ids=["each episode, seen range", "doubling, stated range"],
)
def test_lsvi_ucb_matches_numpy(schedule, options, rows_of):
    policies, weights = replay(LSVIUCB(SCALE, ridge=RIDGE, schedule=schedule), walk(**options), 32)
    expected, q = numpy_lsvi(rows_of, 32, options.get("reward_range"))
    np.testing.assert_allclose(weights, expected, atol=1e-9)
    np.testing.assert_allclose(policies[0], greedy(q), atol=1e-12)


@pytest.mark.slow
def test_rlsvis_policies_have_numpys_distribution():
    ours = replay(RLSVI(SCALE, ridge=RIDGE, schedule="episode"), walk(features=features), 8, PLANS)[
        0
    ].mean(axis=0)
    rng = np.random.default_rng(1)
    theirs = np.mean(
        [greedy([*numpy_lsvi(pair_rows, 8, rng=rng)][1]) for _ in range(PLANS)], axis=0
    )
    assert ((theirs > 0.05) & (theirs < 0.95)).sum() >= 30
    mean = (ours + theirs) / 2
    deviation = np.sqrt(2 * (mean * (1 - mean) + 1e-3) / PLANS)
    assert np.abs((ours - theirs) / deviation).max() < stats.norm.isf(1e-5)


@pytest.mark.parametrize(
    "agent",
    [
        RLSVI(schedule=1.2),
        pytest.param(LSVIUCB(), marks=pytest.mark.slow),
        pytest.param(RLSVI(), marks=pytest.mark.slow),
    ],
    ids=repr,
)
def test_the_defaults_learn_the_continuous_family(agent):
    env = jsr.envs.continuous_sparse(actions=4, dim=8, sparsity=2, horizon=3)
    result = jsr.estimate_regret(env, agent, 600, 4, checkpoints=[1, 300, 600], record="weights")
    first, half, whole = result.curve.mean(axis=0)
    assert whole - half < 0.15 * 300 * first
    assert result.records["weights"].shape == (4, 3, 8)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [LSVIUCB, RLSVI])
def test_the_return_follows_the_scale_of_the_rewards(kind):
    small, large = (
        jsr.estimate_return(walk(scale, state_features=state_features), kind(), 60, 4).curve
        for scale in (2.0**-10, 2.0**10)
    )
    np.testing.assert_allclose(large, 2.0**20 * small, rtol=1e-6)


@pytest.mark.parametrize("kind", [LSVIUCB, pytest.param(RLSVI, marks=pytest.mark.slow)])
def test_units_do_not_matter_where_episodes_never_end(kind):
    def earned(shift, size):
        def step(key, x, action):
            x = (x + 0.4 * action - 0.2 + 0.05 * jax.random.normal(key)).clip(-1, 1)
            return x, size * (1 - abs(x) + shift), False

        env = jsr.envs.from_functions(
            lambda key: jax.random.uniform(key, minval=-1),
            step,
            state_features=lambda x: jnp.stack([x + shift, x**2 / size, size * jnp.sin(40 * x)]),
            num_actions=2,
            horizon=5,
        )
        return jsr.estimate_return(env, kind(), 100, 4).final / (100 * size) - 5 * shift

    plain = earned(0, 1)
    assert plain.mean() > 3.7  # uniform play earns 2.4
    np.testing.assert_allclose(earned(-100, 1000), plain, atol=0.02)


@pytest.mark.parametrize(
    "agent", [UCBVI(), PSRL(), QLearningUCB(), OracleFQI(), RLSVI("paper")], ids=repr
)
def test_a_learner_that_needs_a_table_is_refused_by_name(agent):
    with pytest.raises(ValueError, match=f"{type(agent).__name__}.*simulator"):
        jsr.estimate_return(walk(features=features), agent, 100, 2)


@pytest.mark.parametrize("schedule", ["episode", "doubling"])
def test_too_many_steps_are_refused_with_a_number_that_fits(schedule, monkeypatch):
    monkeypatch.setattr(checks, "free_memory", lambda: 5e7)
    env, agent = jsr.envs.continuous_sparse(4, 8, 2, 3), LSVIUCB(schedule=schedule)
    with pytest.raises(ValueError, match="Use at most") as refusal:
        jsr.estimate_regret(env, agent, 10**8, 2)
    most = int(re.search(r"at most ([\d,]+) episodes", str(refusal.value))[1].replace(",", ""))
    assert 5e6 < Job.create(env, agent, most, num_seeds=1).bytes_per_seed < 5e7


def test_a_long_run_that_plans_before_every_episode_is_warned_of():
    with pytest.warns(UserWarning, match="grown by 5%"):
        LSVIUCB(schedule="episode").prepare(
            jsr.envs.continuous_sparse(4, 8, 2, 3).known, {}, 20_000
        )
