import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jsparserl as jsr
from jsparserl.common.pytree import enable_x64
from jsparserl.interop import policy_table, to_gymnax
from tests import interop_cases as cases
from tests.interop_cases import HORIZON, VIEWS, ragged

pytest.importorskip("gymnax")
import gymnax
from gymnax.wrappers.purerl import LogWrapper

COPIES = 4000


@pytest.fixture(scope="module")
def runs():
    """Two episodes in each copy under gymnax's logger, for four settings at once."""
    env, params = to_gymnax(ragged(), with_time=True)
    logged = LogWrapper(env)

    def play(key, params, action):
        def advance(state, key):
            seen, state, *rest = logged.step(key, state, action, params)
            return state, (seen, *rest)

        keys = jax.random.split(key, 2 * HORIZON + 1)
        return jax.lax.scan(advance, logged.reset(keys[0], params)[1], keys[1:])[1]

    settings = {
        "plain": (params, 0),
        "doubled": (params.replace(mdp=ragged(scale=2)), 0),
        "cut short": (params.replace(max_steps_in_episode=2), 0),
        "no such action": (params, 3),
    }
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *settings.values())
    keys = np.random.default_rng(0).integers(2**32, size=(COPIES, 2), dtype=np.uint32)
    played = jax.jit(jax.vmap(jax.vmap(play, (0, None, None)), (None, 0, 0)))(keys, *stacked)
    played = jax.device_get(played)
    return {name: jax.tree.map(lambda x, i=i: x[i], played) for i, name in enumerate(settings)}


def test_logged_returns_have_the_exact_mean(runs):
    table = policy_table(ragged(), lambda state: 0, unavailable="uniform")
    returns = runs["plain"][4]["returned_episode_returns"][:, [HORIZON - 1, -1]]
    cases.assert_mean(returns.ravel(), cases.value(ragged(), table))


def test_episodes_terminate_at_the_horizon_and_start_again(runs):
    seen, _, terminated, truncated, info = runs["plain"]
    assert (terminated == [False, False, False, True] * 2).all() and not truncated.any()
    assert (info["discount"] == ~terminated).all()
    assert (seen[..., 1] == [1, 2, 3, 0] * 2).all()
    assert (info["final_observation"][..., 1] == [1, 2, 3, 4] * 2).all()
    np.testing.assert_allclose(np.eye(5)[seen[:, -1, 0]].mean(axis=0), cases.INITIAL, atol=0.03)


def test_the_parameters_are_data(runs):
    np.testing.assert_allclose(runs["doubled"][1], 2 * runs["plain"][1])
    _, _, terminated, truncated, _ = runs["cut short"]
    assert (truncated == [False, True] * 4).all() and not terminated.any()


def test_bad_actions_are_loud(runs):
    assert np.isnan(runs["no such action"][1]).all()
    env, params = to_gymnax(ragged())
    state = jax.eval_shape(env.reset, jax.random.key(0), params)[1]
    with pytest.raises(ValueError, match="action must be an integer"):
        jax.eval_shape(env.step, jax.random.key(0), state, 0.5, params)


@pytest.mark.parametrize("view", VIEWS, ids=str)
def test_observations_and_spaces(view):
    env, params = to_gymnax(ragged(), **view)
    first, state = jax.eval_shape(env.reset, jax.random.key(0), params)

    @jax.jit
    def look(state, params):
        seen, space = env.get_obs(state, params), env.observation_space(params)
        assert (space.shape, jnp.dtype(space.dtype)) == (first.shape, first.dtype)
        inside = space.contains(seen) & env.state_space(params).contains(state)
        return seen, inside, env.action_mask(state, params)

    for index, time in [(0, 0), (3, 1), (4, HORIZON)]:
        seen, inside, mask = look(state.replace(index=np.int32(index), time=np.int32(time)), params)
        np.testing.assert_allclose(seen, cases.expected_observation(index, time, **view), 1e-6)
        np.testing.assert_array_equal(mask, cases.AVAILABLE[index])
        assert inside
    assert env.action_space(params).n == env.num_actions == 3


@pytest.mark.parametrize("observation", ["index", "one-hot"])
def test_the_logger_scans_under_x64(observation):
    with enable_x64(True):
        env, params = to_gymnax(ragged(), observation=observation, with_time=True)
        logged = LogWrapper(env)

        def advance(carried, key):
            seen, state, reward, _, _, info = logged.step(key, carried[1], 0, params)
            return (seen, state), (reward, info["returned_episode_returns"])

        first, *keys = jax.random.split(jax.random.key(0), HORIZON + 1)
        _, (rewards, returns) = jax.lax.scan(advance, logged.reset(first, params), jnp.stack(keys))
        assert float(returns[-1]) == pytest.approx(float(rewards.sum()))
        assert rewards.any()


def assert_steps_as_gymnax_does(name, horizon, action):
    """Returns gymnax's terminated and truncated at the end of the first episode."""
    env, params = gymnax.make(name)
    params = params.replace(max_steps_in_episode=horizon)
    ours, key = jsr.envs.from_gymnax(name, params=params), jax.random.key(1)
    at, step = jsr.reset(key, ours), jax.jit(lambda key, at: jsr.step(key, ours, at, action))
    seen, state = env.reset(key, params)
    np.testing.assert_allclose(at.state.observation, seen, atol=1e-6)
    for key in jax.random.split(jax.random.key(2), horizon):
        _, state, reward, terminated, truncated, info = env.step(key, state, action, params)
        at, paid, done = step(jax.random.split(key)[0], at)
        np.testing.assert_allclose(at.state.observation, info["final_observation"], atol=1e-5)
        np.testing.assert_allclose(paid, reward, atol=1e-6)
        assert (at.terminated, done) == (terminated, terminated | truncated)
        if done:
            return bool(terminated), bool(truncated)


def test_from_gymnax_terminates_when_the_pole_falls_and_not_at_the_time_limit():
    assert assert_steps_as_gymnax_does("CartPole-v1", 30, 1) == (True, False)
    assert assert_steps_as_gymnax_does("MountainCar-v0", 5, 2) == (False, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["Acrobot-v1", "Catch-bsuite", "DeepSea-bsuite", "FourRooms-misc", "Breakout-MinAtar"]
)
def test_other_kinds_of_gymnax_environment(name):
    assert any(assert_steps_as_gymnax_does(name, 12, 1))


def test_exploring_starts_fill_their_ranges_and_features_see_the_observation():
    bumps = jsr.features.rbf([-1.2, -0.07], [0.6, 0.07], 2)
    env = jsr.envs.from_gymnax(
        "MountainCar-v0", state_features=bumps, starts={"velocity": (0, 0.07)}
    )
    keys = jax.random.split(jax.random.key(0), 500)
    first = jax.jit(jax.vmap(lambda key: jsr.reset(key, env).state))(keys)
    position, velocity = np.transpose(first.observation)
    np.testing.assert_array_equal(velocity, first.hidden.velocity)
    assert stats.kstest(velocity / 0.07, "uniform").pvalue > 0.01
    assert stats.kstest((position + 0.6) / 0.2, "uniform").pvalue > 0.01
    assert (env.horizon, env.feature_names[1]) == (200, "rbf2(-1.2, -0.07) | action 0")


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pendulum-v1", {}, "continuous actions"),
        ("CartPole-v0", {}, "Did you mean 'CartPole-v1'"),
        (LogWrapper(gymnax.make("CartPole-v1")[0]), {}, "without wrappers"),
        ("CartPole-v1", {"params": {"gravty": 1}}, "Did you mean 'gravity'"),
        ("CartPole-v1", {"starts": {"thet": (0, 1)}}, "Did you mean 'theta'"),
        ("CartPole-v1", {"starts": {"time": (0, 1)}}, "not a real number"),
        ("CartPole-v1", {"starts": {"x": (1, 0)}}, "at least 1"),
    ],
)
def test_from_gymnax_names_what_it_cannot_take(env, options, message):
    with pytest.raises(ValueError, match=message):
        jsr.envs.from_gymnax(env, **options)


@pytest.mark.parametrize(("horizon", "terminates"), [(3, True), (2, False)])
def test_a_simulator_in_gymnax(horizon, terminates):
    def count(key, x, action):
        return x + action, x, x == 2

    simulator = jsr.envs.from_functions(
        lambda key: 0.0,
        count,
        state_features=jsr.features.constant(),
        num_actions=2,
        horizon=horizon,
    )
    env, params = to_gymnax(simulator)
    logged, key = LogWrapper(env), jax.random.key(0)
    seen, state = logged.reset(key, params)
    for time in range(horizon):
        assert seen == time and env.observation_space(params).contains(seen)
        seen, state, _, terminated, truncated, info = logged.step(key, state, 1, params)
    assert (terminated, truncated) == (terminates, not terminates)
    assert (seen, info["final_observation"]) == (0, horizon)
    assert info["returned_episode_returns"] == sum(range(horizon))
