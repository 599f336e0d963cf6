"""Simulators as people have them: without features, with legal actions, and with distractors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparserl as jsr
from jsparserl import agents
from jsparserl.features.selection import select_state


def lure(**options):
    """From 0, action 0 leads to 1 and action 1 to 2, which then pay 1 and 0.5 for action 0.

    Action 2 would pay 10. It is legal only in 2, where it pays 0, so a linear Q overrates it in 1,
    and in 0. The best return is 1.
    """

    def step(key, state, action):
        place = state.argmax()
        pays = jnp.array([[0, 0, 10], [1, 0, 10], [0.5, 0, 0]])[place, action]
        return jnp.eye(3)[jnp.where(place == 0, 1 + action, place)], pays, False

    def optimal_q(stage, state):
        first = jnp.array([[1, 0.5, 99], [2, 1, 99], [1, 0.5, 0.5]])
        return state @ jnp.where(
            stage == 0, first, jnp.array([[0, 0, 99], [1, 0, 99], [0.5, 0, 0]])
        )

    options = {"available": lambda x: jnp.array([True, True, x[2] > 0])} | options
    return jsr.envs.from_functions(
        lambda key: jnp.eye(3)[0], step, num_actions=3, horizon=2, optimal_q=optimal_q, **options
    )


@pytest.mark.parametrize(
    "agent",
    [
        pytest.param(agents.LassoFQI(200, pool=True), marks=pytest.mark.slow),
        pytest.param(agents.RidgeFQI(200), marks=pytest.mark.slow),
        pytest.param(agents.AnytimeLassoFQI(), marks=pytest.mark.slow),
        agents.LSVIUCB(),
        pytest.param(agents.RLSVI(), marks=pytest.mark.slow),
        agents.SparseQ(columns="all", basis_size=8, memory=256),
    ],
    ids=lambda agent: type(agent).__name__,
)
def test_learners_find_the_best_legal_policy(agent):
    result = jsr.estimate_regret(lure(), agent, 300, 1, record="gap")
    assert result.optimal_value == 1 and result.records["gap"][0] == 0 and result.mean > 0


def test_a_simulators_log_and_its_fit_keep_to_the_legal_actions():
    env = lure()
    log = jsr.offline.collect(env, 200)
    np.testing.assert_array_equal(log.available[:, 2], log.states[:, 2] > 0)
    # This fit has seen action 2 pay 10, as it would where it is not legal.
    free = jsr.offline.collect(lure(available=None), 200)
    fit = jsr.offline.fitted_q(free, horizon=2, basis="linear", resamples=0)
    assert fit.act(np.eye(3)[1], stage=1) == [2]
    policy = jsr.offline.as_policy(fit, env)
    np.testing.assert_array_equal(policy(1, jnp.eye(3)[1]), [1, 0, 0])


def test_an_unavailable_action_is_never_a_next_states_value():
    """Action 1 pays the position. Positions above 1 would pay most, and there it is illegal."""
    env = jsr.envs.from_functions(
        lambda key: jax.random.uniform(key),
        lambda key, x, action: (x * 0 + 5, action * x, False),
        num_actions=2,
        horizon=2,
        available=lambda x: jnp.array([True, x <= 1]),
    )
    for pool in True, False:
        agent = agents.FQI(400, pool=pool, regressor="least-squares")
        fit = jsr.estimate_return(env, agent, 500, 1, record="policy").policy(0)
        np.testing.assert_allclose(fit.q_values([[0.5]]), [[0, 0.5]], atol=0.01)
    assert fit.act([[5.0]], available=[[True, False]]) == [0]
    with pytest.raises(ValueError, match="give `available`"):
        fit.act([[5.0]])


def test_every_policy_is_restricted():
    env, start, key = lure(), jnp.eye(3)[0], jax.random.key(0)
    np.testing.assert_allclose(jsr.policies.uniform(env)(0, start), [0.5, 0.5, 0])
    np.testing.assert_allclose(jsr.policies.optimal(env)(0, start), [1, 0, 0])
    mixed = jsr.policies.mix(
        env, 0.5, lambda *_: jnp.array([0, 0.1, 0.9]), jsr.policies.optimal(env)
    )
    np.testing.assert_allclose(mixed(0, start), [0.5, 0.5, 0])
    assert jsr.rollout(key, env, lambda *_: jnp.array([0.01, 0, 0.99])).actions.tolist() == [0, 0]
    assert np.isnan(jsr.rollout(key, env, lambda *_: 2).rewards[0])
    state, reward, _ = jsr.step(key, env, jsr.reset(key, env), 2)
    assert np.isnan(reward) and state.state[0] == 1


def test_a_state_with_no_legal_action_ends_the_episode():
    env = lure(available=lambda x: jnp.array([True, False, False]) & (x[0] > 0))
    episode = jsr.rollout(jax.random.key(0), env, jsr.policies.uniform(env))
    assert episode.terminated.tolist() == [True, True] and episode.rewards.tolist() == [0, 0]
    with pytest.raises(ValueError, match="available must return shape"):
        lure(available=lambda x: x[:2] > 0)
    with pytest.raises(ValueError, match="available must return booleans"):
        lure(available=lambda x: jnp.array([0, 1, 2]))


def test_the_gymnasium_adapter_shows_the_mask_and_replaces_illegal_actions():
    env = jsr.interop.to_gymnasium(lure())
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [1, 1, 0]
    seen, reward, *_ = env.step(2)
    assert reward == 0 and seen[0] == 0


def test_without_features_the_learner_sees_the_states_numbers_by_name():
    def reset(key):
        return {"key": key, "board": jnp.arange(4).reshape(2, 2), "on": True, "speed": 0.5}

    env = jsr.envs.from_functions(reset, lambda k, x, a: (x, 0.0, False), num_actions=2, horizon=2)
    state = jsr.reset(jax.random.key(0), env).state
    seen = dict(zip(env.actions.column_names, env.actions.columns(state).tolist(), strict=True))
    board = {"board[0,0]": 0, "board[0,1]": 1, "board[1,0]": 2, "board[1,1]": 3}
    assert seen == board | {"on": 1, "speed": 0.5}


def test_distractors_that_are_added_twice_are_no_copies():
    env = jsr.envs.with_distractors(jsr.envs.with_distractors(lure(), 200), 200)
    states = jsr.rollout(jax.random.key(0), env, env.exploratory).states
    for first, second in zip(states.inner.distractors, states.distractors, strict=True):
        assert abs(np.corrcoef(first, second)[0, 1]) < 0.25


def test_distractors_drift_and_change_nothing_else():
    plain = jsr.envs.noisy_chain(horizon=30, noise_features=0)
    env, key = jsr.envs.with_distractors(plain, 500, 0.8, disguise=True), jax.random.key(0)
    before, after = (jsr.rollout(key, x, jsr.policies.optimal(x)) for x in (plain, env))
    np.testing.assert_array_equal(before.states.position, after.states.inner.position)
    np.testing.assert_array_equal(before.rewards, after.rewards)
    drift = np.asarray(after.states.distractors)
    assert drift[[0, -1]].std(axis=1) == pytest.approx(1, abs=0.1)
    assert np.corrcoef(drift[1:].ravel(), drift[:-1].ravel())[0, 1] == pytest.approx(0.8, abs=0.02)
    shown = np.asarray(jax.vmap(env.actions.columns)(after.states))
    place = env.actions.column_names.index("distractor 7")
    assert place != 12 and np.corrcoef(shown[:, place], drift[:, 7])[0, 1] > 0.9999
    assert shown.std(axis=0).max() > 100
    with pytest.raises(ValueError, match="with_irrelevant_features"):
        jsr.envs.with_distractors(jsr.envs.chain(), 3)


def sometimes_over():
    """Half of the episodes start at 0, with no legal action. The others pay 3 − x, once."""
    return jsr.envs.from_functions(
        lambda key: jnp.array([0.0, 0, 1, 2])[jax.random.randint(key, (), 0, 4)],
        lambda key, x, action: (x, 3 - x, False),
        num_actions=1,
        horizon=1,
        available=lambda x: (x > 0)[None],
    )


def test_an_episode_that_starts_with_no_legal_action_gives_no_data():
    env, keys = sometimes_over(), jax.random.split(jax.random.key(0), 40)
    agent = agents.FQI(40, regressor="least-squares")
    online = jsr.estimate_return(env, agent, 50, 1, record="weights").records["weights"][0]
    rollouts = jax.vmap(lambda key: jsr.rollout(key, env, env.exploratory))(keys)
    for weights in online, jsr.fitted_q(env.known, rollouts, regressor="least-squares").weights:
        np.testing.assert_allclose(weights, [[3, -1]], atol=1e-3)
    log = jsr.offline.collect(env, 40)
    np.testing.assert_array_equal(log.rewards, 3 - log.states[:, 0])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_environment_ends_an_episode_that_starts_with_no_legal_action(mode):
    env = jsr.interop.to_gymnasium_vector(sometimes_over(), 16, autoreset_mode=mode)
    first = env.reset(seed=0)[0][:, 0]
    _, rewards, terminated, truncated, _ = env.step(np.zeros(16, int))
    assert (
        terminated.any() and (terminated == (first == 0)).all() and (truncated ^ terminated).all()
    )
    np.testing.assert_array_equal(rewards, np.where(first > 0, 3 - first, 0))


@pytest.mark.parametrize("options", [{}, {"available": None}])
def test_a_policy_that_gives_an_action_can_be_mixed(options):
    env = lure(**options)
    mixed = jsr.policies.mix(env, 0.25, lambda *_: 0, lambda *_: jnp.int32(1))
    np.testing.assert_allclose(mixed(0, jnp.eye(3)[0]), [0.25, 0.75, 0])


@pytest.mark.slow
def test_a_column_that_only_makes_an_action_legal_is_selected():
    """Action 1 orders what action 2 sells for 1, two steps later. Action 0 pays 0.1 at once."""
    env = jsr.envs.from_functions(
        lambda key: jnp.zeros(2),
        lambda key, x, a: (jnp.array([a == 1, x[0]], float), jnp.array([0.1, 0, 1])[a], False),
        num_actions=3,
        horizon=20,
        available=lambda x: jnp.array([True, True, x[1] > 0]),
    )
    env, agent = jsr.envs.with_distractors(env, 4), agents.SparseQ(basis_size=32, max_columns=4)
    result = jsr.estimate_return(env, agent, 100, 1, record="selected")
    assert result.records["selected"][0, 0] and result.per_episode[0, -1] == pytest.approx(10, 0.01)
    log = jsr.offline.collect(env, 200)
    policy = jsr.offline.as_policy(jsr.offline.fitted_q(log, discount=0.9, resamples=0), env)
    assert jsr.rollout(jax.random.key(0), env, policy).rewards.sum() == pytest.approx(10, 0.01)


class Point(NamedTuple):
    x: float
    y: float


def test_a_fit_reads_a_named_tuple_by_its_names_and_explains_a_whole_state():
    env = jsr.envs.from_functions(
        lambda key: Point(*jax.random.normal(key, (2,))),
        lambda key, at, action: (at, at.x + 10 * at.y, False),
        num_actions=1,
        horizon=1,
    )
    fit = jsr.offline.fitted_q(
        jsr.offline.collect(env, 50), horizon=1, lam=0, basis="linear", resamples=0
    )
    two = Point(np.array([1.0, 2]), np.array([3.0, 4]))
    np.testing.assert_allclose(fit.q_values(two), [[31], [42]], rtol=1e-3)
    with pytest.raises(ValueError, match=r"pass its `\.state`"):
        fit.act(jsr.reset(jax.random.key(0), env))


def test_columns_that_predict_the_reward_get_slots_before_those_of_the_legal_actions():
    rng, n = np.random.default_rng(0), 1000
    states, following = rng.normal(size=(2, n, 8))
    rewards, zeros = 0.3 * states[:, 7] + rng.normal(size=n), np.zeros(n, int)
    steps = states, rng.integers(6, size=n), rewards, following, zeros > 0, zeros + 1.0, zeros
    found = select_state(*steps, num_actions=6, capacity=3, next_available=states[:, :6] > 0)
    assert 7 in found.columns.tolist() and found.columns.min() >= 0 and found.overflow
