"""`from_gymnasium` honours a wrapper that changes the problem, or refuses it by name."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv

from jsparserl.core.planning import exact_optimum
from jsparserl.envs import from_gymnasium


def lake(**options):
    return gymnasium.make("FrozenLake-v1", **options)


def assert_plays_like(mdp, env):
    """Random episodes of a deterministic environment, step by step."""
    rng, moves = np.random.default_rng(0), mdp.transitions.argmax(axis=-1)
    for _ in range(30):
        env.reset(seed=0)
        state, steps, terminated, truncated = 0, 0, False, False
        while not (terminated or truncated):
            action = rng.choice([0, 1, 1, 2, 2, 3])
            _, reward, terminated, truncated, _ = env.step(action)
            assert mdp.rewards[state, action] == pytest.approx(reward)
            state, steps = moves[state, action], steps + 1
        assert state == 16 if terminated else steps == mdp.horizon


def test_reward_wrappers_apply_from_the_inside_out():
    env = lake(desc=["SFFF", "FFGF", "FHFF", "FFFF"], is_slippery=False)
    inner = wrappers.TransformReward(env, lambda r: 10 * r - 1)
    env = wrappers.TimeLimit(wrappers.ClipReward(inner, -0.5, 4), 6)
    mdp = from_gymnasium(env)
    assert not hasattr(env.unwrapped, "s")
    assert mdp.name == "ClipReward(TransformReward(FrozenLake-v1))"
    assert exact_optimum(mdp).value == pytest.approx(4 - 2 * 0.5)
    assert_plays_like(mdp, env)


@pytest.mark.parametrize(
    ("env", "horizon"),
    [
        (wrappers.TimeLimit(lake(), 300), 100),
        (wrappers.TimeLimit(lake(), 7), 7),
        (wrappers.TimeLimit(FrozenLakeEnv(), 15), 15),
        (lake(max_episode_steps=300), 300),
    ],
)
def test_the_shortest_time_limit_is_the_horizon(env, horizon):
    assert from_gymnasium(env).horizon == horizon
    env.reset(seed=0)
    ends = [env.step(3)[3] for _ in range(horizon)]  # going up never leaves the top row
    assert ends == [False] * (horizon - 1) + [True]


class OneHot(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return np.eye(16)[observation]


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.RecordEpisodeStatistics,
        wrappers.Autoreset,
        wrappers.FlattenObservation,
        wrappers.TimeAwareObservation,
        gymnasium.Wrapper,
        OneHot,
    ],
)
def test_wrappers_that_leave_the_problem_alone(wrap):
    mdp, bare = from_gymnasium(wrap(lake())), from_gymnasium("FrozenLake-v1")
    assert (mdp.name, mdp.horizon) == (bare.name, bare.horizon)
    np.testing.assert_array_equal(mdp.rewards, bare.rewards)


class StepCost(gymnasium.Wrapper):
    def step(self, action):
        seen, reward, *rest = self.env.step(action)
        return seen, reward - 1, *rest


class OtherStart(gymnasium.Wrapper):
    def reset(self, **options):
        self.env.reset(**options)
        self.unwrapped.s = 1
        return 1, {}


class ActionCost(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward - (self.unwrapped.lastaction == 0)


@pytest.mark.parametrize(
    "wrap",
    [
        StepCost,
        OtherStart,
        ActionCost,
        wrappers.NormalizeReward,
        lambda env: wrappers.StickyAction(env, 0.5),
        lambda env: wrappers.TransformAction(env, lambda a: 3 - a, None),
        lambda env: wrappers.TransformObservation(env, lambda x: x // 4, None),
        lambda env: wrappers.DelayObservation(env, 1),
        lambda env: wrappers.TransformReward(env, lambda r: r + env.np_random.normal()),
        lambda env: wrappers.TransformReward(env, lambda r: r - (env.unwrapped.s == 5)),
    ],
)
def test_other_wrappers_are_refused_by_name(wrap):
    env = wrap(lake())
    with pytest.raises(ValueError, match=f"the wrapper {type(env).__name__} "):
        from_gymnasium(wrappers.RecordEpisodeStatistics(env))


class StepCostWithTable(StepCost):
    def __init__(self, env):
        super().__init__(env)
        self.P = copy.deepcopy(env.unwrapped.P)
        for x, a in np.ndindex(16, 4):
            self.P[x][a] = [(p, y, r - 1, end) for p, y, r, end in self.P[x][a]]


def test_a_wrappers_own_table_comes_first():
    env = wrappers.TransformReward(StepCostWithTable(lake(is_slippery=False)), lambda r: 2 * r)
    assert_plays_like(from_gymnasium(env), env)


def test_a_table_only_on_a_wrapper_is_found():
    env = StepCostWithTable(lake())
    del env.unwrapped.P
    assert from_gymnasium(env).rewards[0, 0] == pytest.approx(-1)


def test_passing_on_the_inner_table_does_not_excuse_a_wrapper():
    env = StepCost(lake())
    env.P = env.unwrapped.P
    with pytest.raises(ValueError, match="the wrapper StepCost "):
        from_gymnasium(env)


def test_a_subclass_with_its_own_step_is_pointed_out():
    class Costly(FrozenLakeEnv):
        def step(self, action):
            seen, reward, *rest = super().step(action)
            return seen, reward - 1, *rest

    with pytest.warns(UserWarning, match="Costly replaces step"):
        from_gymnasium(Costly(), 5)
