"""SparseQ, and the policies that runs give away."""

import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import jsparserl as jsr
from jsparserl.agents import LassoFQI, SparseQ, Uniform
from jsparserl.agents.sparse_q.memory import Memory
from jsparserl.cli import main


def walk(**options):
    """A point is paid for being near 0. Uniform play earns about 2.5, and the best about 4.2."""

    def step(key, x, action):
        x = (x + 0.4 * action - 0.2 + 0.05 * jax.random.normal(key)).clip(-1, 1)
        return x, 1 - abs(x), False

    def reset(key):
        return jax.random.uniform(key, minval=-1, maxval=1)

    return jsr.envs.from_functions(reset, step, num_actions=2, horizon=5, **options)


@pytest.fixture(scope="module")
def pole():
    pytest.importorskip("gymnax")
    env = jsr.envs.with_distractors(jsr.envs.from_gymnax("CartPole-v1", horizon=200), 100)
    return jsr.estimate_return(env, SparseQ(), 100, 3, record=["policy", "selected"], rollouts=16)


def test_it_balances_the_pole_and_names_the_columns_that_matter(pole):
    # Over 16 seeds the last policy earns 189, and a single one as little as 156.
    assert pole.per_episode[:, 0].mean() < 40 and pole.per_episode[:, -1].mean() > 170
    assert sorted(pole.policy(0).selected) == [f"observation[{i}]" for i in range(4)]
    assert np.flatnonzero(pole.records["selected"][0]).tolist() == [0, 1, 2, 3]


def test_its_saved_policy_plays_the_real_gymnasium(pole, tmp_path):
    pole.save(tmp_path / "run.nc")
    jsr.load_result(tmp_path / "run.nc").policy(pole.per_episode[:, -1].argmax()).save(
        tmp_path / "pole.nc"
    )
    policy, rng = jsr.offline.load_fit(tmp_path / "pole.nc"), np.random.default_rng(0)
    env, total = gymnasium.make("CartPole-v1", max_episode_steps=200), 0
    for seed in range(5):
        seen, over = env.reset(seed=seed)[0], False
        while not over:
            (action,) = policy.act(np.append(seen, rng.normal(size=100)))
            seen, reward, *ends, _ = env.step(action)
            total, over = total + reward, any(ends)
    assert total / 5 > 170
    # A table needs only the selected columns. Upright, Q is nearly 1/(1 − γ).
    q = policy.q_values(pd.DataFrame(np.zeros((1, 4)), columns=policy.selected))
    assert q.max() == pytest.approx(1 / 0.015, rel=0.1)
    assert "4 of 104 features" in repr(policy) and policy.plot() is not None


def test_the_memory_keeps_rare_rewards_and_unbiased_totals():
    @jax.jit
    def fill(key):
        def add(memory, given):
            key, times = given
            steps = times[:, None], 0 * times, times % 500 == 7, times[:, None], times < 0
            steps = *steps[:2], steps[2] * 1.0, *steps[3:], jnp.ones((1000, 2))
            return memory.including(key, steps, times % 10 != 9), None

        given = jax.random.split(key, 5), jnp.arange(5000).reshape(5, -1)
        return jax.lax.scan(add, Memory.empty(500, 1, 2), given)[0]

    memories = [fill(jax.random.key(seed)) for seed in range(20)]
    assert np.mean([x.weights.sum() for x in memories]) == pytest.approx(4500, rel=0.03)
    for memory in memories:
        assert memory.rewards.sum() == memory.rewards @ memory.weights == 10
        assert (np.diff(memory.states[:, 0]) > 0).all() and (memory.states % 10 != 9).all()


def bumps(x):
    return jnp.exp(-((x - jnp.linspace(-1, 1, 7)) ** 2) / 0.2)


def paired(x, action):
    return jnp.outer(jnp.arange(2) == action, bumps(x)).ravel()


@pytest.mark.parametrize(
    "given",
    [
        pytest.param({}, id="raw", marks=pytest.mark.slow),
        pytest.param({"state_features": bumps}, id="state"),
        pytest.param({"features": paired}, id="pair", marks=pytest.mark.slow),
    ],
)
def test_an_fqi_learners_policy_is_the_one_that_it_played(given, tmp_path):
    env, states = walk(**given), np.linspace(-1, 1, 20)
    result = jsr.estimate_return(env, LassoFQI(500), 600, 2, record=["policy", "weights"])
    result.policy(1).save(tmp_path / "fit.nc")
    result.save(tmp_path / "run.nc")
    function, stored = next(iter(given.values()), None), jsr.load_result(tmp_path / "run.nc")
    loaded = jsr.offline.load_fit(tmp_path / "fit.nc", features=function)
    played = jax.vmap(jsr.policies.greedy(env, result.records["weights"][1]), (None, 0))(2, states)
    for policy in result.policy(1), loaded, stored.policy(1, function):
        rows = states if given else states[:, None]
        np.testing.assert_array_equal(policy.probabilities(rows, stage=2), played)
        assert policy.act(rows[3]) == [1] and policy.selected[0] in repr(policy)
    if given:
        for load in stored.policy, lambda: jsr.offline.load_fit(tmp_path / "fit.nc"):
            with pytest.raises(ValueError, match="needs its feature function"):
                load()


@pytest.mark.slow
def test_a_policy_on_gymnax_features_takes_observations():
    pytest.importorskip("gymnax")
    env = jsr.envs.from_gymnax("CartPole-v1", state_features=lambda x: x[2:] ** 3, horizon=30)
    policy = jsr.estimate_return(env, SparseQ(columns="all"), 30, 1, record="policy").policy(0)
    seen = np.array([[0, 0, 0.1, 1], [0, 0, -0.1, -1]])
    expected = dataclasses.replace(policy, function=None).q_values(seen[:, 2:] ** 3)
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(policy.q_values(seen.tolist()), expected, rtol=1e-4)
    np.testing.assert_allclose(policy.q_values(seen[0]), expected[:1], rtol=1e-4)


@pytest.mark.slow
def test_it_explores_while_no_column_stands_out_and_warns_when_too_many_do():
    def env(weight):
        def step(key, x, action):
            return jax.random.normal(key, (8,)), action + weight * x[:5].sum(), False

        reset = jax.tree_util.Partial(lambda key: jax.random.normal(key, (8,)))
        return jsr.envs.from_functions(reset, step, num_actions=2, horizon=10)

    result = jsr.estimate_return(env(0), SparseQ(max_columns=3), 50, 1, record="policy")
    assert result.per_episode[0, result.checkpoints <= 44] == pytest.approx(5, abs=0.5)
    assert result.per_episode[0, -1] == pytest.approx(10) and result.policy(0).selected == []
    assert result.policy(0).act(np.zeros(8)) == [1]
    with pytest.warns(UserWarning, match="more columns matter than the learner can hold"):
        jsr.estimate_return(env(1), SparseQ(max_columns=3), 50, 1)


@pytest.mark.slow
def test_the_scale_of_rewards_and_a_last_state_of_nan_do_not_matter():
    def step(scale, last, key, x, action):
        x = x + 0.4 * action - 0.2 + 0.05 * jax.random.normal(key)
        return jnp.where(abs(x) > 1, last, x), scale * (1 - abs(x)), abs(x) > 1

    def curve(*numbers):
        transition = jax.tree_util.Partial(step, *map(jnp.float32, numbers))
        env = jsr.envs.from_functions(walk().first_state, transition, num_actions=2, horizon=5)
        return jsr.estimate_return(env, SparseQ(columns="all"), 60, 1).per_episode[0]

    plain = curve(1, 0)
    assert plain[-1] > 4
    for scale in 1e-6, 1e6:
        np.testing.assert_allclose(curve(scale, np.nan) / scale, plain, rtol=0.02)


@pytest.mark.slow
def test_regret_function_gives_the_same_runs_and_lowers_for_gpus():
    env = jsr.envs.with_distractors(walk(optimal_value=4.3), 5)
    run, root = jsr.regret_function(env, SparseQ(), 60), jax.random.key(0)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(root, jnp.arange(2))
    result = jsr.estimate_regret(env, SparseQ(), 60, 2)
    np.testing.assert_allclose(jax.vmap(run)(keys).final, result.final, rtol=0.05)
    assert result.per_episode[:, -1].max() < 0.3
    code = jax.jit(jax.vmap(run)).trace(keys).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in code.splitlines() if "dot_general" in line]
    assert "callback" not in code and products and all("HIGHEST" in line for line in products)


@pytest.mark.slow
def test_the_command_line_records_a_policy(tmp_path):
    words = "run --env noisy-chain -e noise_features=0 -e distractors=20 --agent sparse-q"
    words += " --episodes 200 --num-seeds 2 --record policy --no-plot --out"
    outcome = CliRunner().invoke(main, [*words.split(), str(tmp_path / "run.nc")])
    assert outcome.exit_code == 0, outcome.output
    result = jsr.load_result(tmp_path / "run.nc")
    assert result.per_episode[:, -1].max() < 1.5  # uniform play loses 10.9
    assert {name.split()[0] for name in result.policy(1).selected} == {"bump"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SparseQ(discount=1), "discount"),
        (lambda: SparseQ(columns=[]), "at least one column"),
        (lambda: jsr.estimate_return(walk(), SparseQ(columns="stat")), "state"),
        (lambda: jsr.estimate_return(walk(), SparseQ(columns=[1])), "a column's place"),
        (lambda: jsr.estimate_regret(jsr.envs.chain(), SparseQ()), "use LassoFQI"),
        (lambda: jsr.estimate_return(walk(), Uniform(), 2, 1).policy(), "record='policy'"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
