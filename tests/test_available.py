"""Simulators as people have them: without features, with legal actions, and with distractors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparserl as jsr
from jsparserl import agents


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
