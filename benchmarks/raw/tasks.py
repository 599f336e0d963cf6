"""Three classic tasks and five of our own.

SparseQ's defaults were chosen with the classic ones, `shop` and `door`. They were not chosen with
`wind`, `lander` or `catch`.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jsparserl as jsr


class Task(NamedTuple):
    build: Callable
    episodes: int
    best: Callable  # the mean return of the best policy known


def mean_return(env, policy, episodes=4096):
    keys = jax.random.split(jax.random.key(0), episodes)
    return jax.vmap(lambda key: jsr.rollout(key, env, policy).rewards.sum())(keys).mean()


def wind():
    """A drone with momentum follows a wandering target, in gusts almost as strong as its thrust."""

    def reset(key):
        position, target, gust = jax.random.normal(key, (3,))
        return {"position": position, "velocity": 0.0, "target": target, "wind": gust}

    def step(key, state, action):
        noise = jax.random.normal(key, (2,))
        velocity = 0.8 * state["velocity"] + 0.1 * (action - 1) + 0.04 * state["wind"]
        following = {
            "position": jnp.clip(state["position"] + velocity, -4, 4),
            "velocity": velocity,
            "target": 0.99 * state["target"] + 0.14 * noise[0],
            "wind": 0.9 * state["wind"] + 0.44 * noise[1],
        }
        return following, -jnp.abs(state["position"] - state["target"]), False

    return jsr.envs.from_functions(reset, step, num_actions=3, horizon=50, name="wind")


def best_controller():
    """The best of 180 switching controllers, valued again on more episodes."""

    def policy(gains, stage, x):
        push = x["target"] - x["position"] - gains[0] * x["velocity"] - gains[1] * x["wind"]
        return jnp.where(jnp.abs(push) > gains[2], 1 + jnp.sign(push), 1).astype(int)

    def value(gains, episodes):
        return mean_return(env, jax.tree_util.Partial(policy, gains), episodes)

    env, axes = wind(), (np.linspace(0.5, 3, 6), np.linspace(0, 0.25, 6), np.linspace(0, 0.2, 5))
    grid = jnp.array(list(itertools.product(*axes)))
    return value(grid[jax.vmap(lambda gains: value(gains, 256))(grid).argmax()], 4096)


class Finite(NamedTuple):
    """A task whose randomness is one of `outcomes` equal chances, so that it can be solved."""

    name: str
    sizes: dict[str, int]
    start: tuple[int, ...]
    move: Callable  # (state, action, outcome) -> (next state, reward, terminated)
    outcomes: int
    num_actions: int
    horizon: int
    available: Callable | None = None

    def build(self):
        def step(key, state, action):
            return self.move(state, action, jax.random.randint(key, (), 0, self.outcomes))

        return jsr.envs.from_functions(
            lambda key: jnp.array(self.start),
            step,
            num_actions=self.num_actions,
            horizon=self.horizon,
            available=self.available,
            feature_names=list(self.sizes),
            name=self.name,
        )

    def optimum(self):
        shape = tuple(self.sizes.values())
        states, move = np.indices(shape).reshape(len(shape), -1).T, self.move
        for axes in (None, None, 0), (None, 0, None), (0, None, None):
            move = jax.vmap(move, axes)
        cases = states, np.arange(self.num_actions), np.arange(self.outcomes)
        following, rewards, ended = jax.device_get(jax.jit(move)(*cases))
        places = np.ravel_multi_index(np.moveaxis(following, -1, 0), shape, mode="clip")
        legal = jax.vmap(self.available)(states) if self.available else True
        values = np.zeros(len(states))
        for _ in range(self.horizon):
            q = np.mean(rewards + np.where(ended, 0, values[places]), axis=2)
            values = np.where(legal, q, -np.inf).max(axis=1)
        return values.reshape(shape)[self.start]


def trade(state, action, outcome):
    """Orders of 0, 3, 6 or 9 take a day. Demand is random, and depends on a kind of season."""
    stock, arriving, season = state
    demand = jnp.array([2, 6, 0])[season] + outcome % 3
    sold = jnp.minimum(stock, demand)
    season = jnp.where(outcome < 3, (season + 1) % 3, season)
    reward = 3.0 * sold - 3 * action - 2 * (action > 0) - 0.3 * (stock - sold)
    return jnp.stack([stock - sold + 3 * arriving, action, season]), reward, False


def has_room(state):
    return state[0] + 3 * (state[1] + jnp.arange(4)) <= 24


def walk(state, action, outcome):
    """Only leaving by the door pays, and only with the key. A wall has one gap, and feet slip."""
    moves = jnp.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    place = jnp.clip(state[:2] + moves[jnp.where(outcome < 4, outcome, action)], 0, 6)
    place = jnp.where((place[0] == 3) & (place[1] != 3), state[:2], place)
    has_key = state[2] | jnp.all(place == jnp.array([6, 6]))
    leaves = (has_key == 1) & jnp.all(place == jnp.array([0, 6]))
    return jnp.append(place, has_key), 1.0 * leaves, leaves


def descend(state, action, outcome):
    """Gravity adds 1 to the speed, and thrust takes off up to 2. Landing above 2 is a crash."""
    height, speed = state[0], state[1] - 4
    speed = jnp.clip(speed + 1 - action + jnp.array([-1, 0, 0, 0, 0, 1])[outcome], -4, 8)
    height = jnp.clip(height - speed, 0, 60)
    reward = jnp.where(height == 0, jnp.where(speed <= 2, 20, -20), 0) - 0.3 * action
    return jnp.stack([height, speed + 4]), reward, height == 0


def fall(state, action, outcome):
    """A ball falls at a slant and bounces off the walls. A catch pays 1, and a miss costs 1."""
    across, height, slant, paddle = state
    paddle = jnp.clip(paddle + action - 1, 0, 6)
    slant = jnp.where(across == 0, 2, jnp.where(across == 6, 0, slant))
    moved = jnp.stack([across + slant - 1, height - 1, slant, paddle])
    fresh = jnp.stack([outcome % 7, 6, outcome // 7, paddle])
    reward = jnp.where(height == 1, jnp.where(jnp.abs(moved[0] - paddle) <= 1, 1.0, -1), 0)
    return jnp.where(height <= 1, fresh, moved), reward, False


LANDER = Finite("lander", {"height": 61, "speed": 13}, (50, 4), descend, 6, 3, 50)
CATCH = Finite(
    "catch", {"across": 7, "height": 7, "slant": 3, "paddle": 7}, (3, 0, 1, 3), fall, 21, 3, 37
)
SHOP = Finite(
    "shop", {"stock": 25, "arriving": 4, "season": 3}, (6, 0, 0), trade, 30, 4, 40, has_room
)
DOOR = Finite("door", {"column": 7, "row": 7, "key": 2}, (0, 0, 0), walk, 40, 4, 60)


def classic(name, horizon):
    return lambda: jsr.envs.from_gymnax(name, horizon=horizon)


# The classic tasks' best returns are CartPole's limit, and otherwise about the best of our runs.
TASKS = {
    "CartPole": Task(classic("CartPole-v1", 200), 100, lambda: 200),
    "MountainCar": Task(classic("MountainCar-v0", 200), 100, lambda: -97),
    "Acrobot": Task(classic("Acrobot-v1", 300), 100, lambda: -80),
    "wind": Task(wind, 200, best_controller),
    "lander": Task(LANDER.build, 200, LANDER.optimum),
    "catch": Task(CATCH.build, 200, CATCH.optimum),
    "shop": Task(SHOP.build, 200, SHOP.optimum),
    "door": Task(DOOR.build, 200, DOOR.optimum),
}
