"""An environment that is given by functions, and its `reset`, `step` and `rollout`."""

import hashlib
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, categorical, user_code
from jsparserl.common.compilation import cache
from jsparserl.common.compilation.stages import call_cached, traced_code
from jsparserl.common.functions import Function, frozen, map_functions
from jsparserl.common.pytree import Array, static, total_bytes
from jsparserl.core.environment import Environment, Episode
from jsparserl.features.base import Policy


class SimulatorState(NamedTuple):
    """Where a simulator's episode is."""

    state: Any  # what the simulator's own functions take
    time: Array  # the number of steps taken
    terminated: Array


class Code(NamedTuple):
    """A simulator's lowered functions. A part is empty if none of it is a user's."""

    problem: str
    exploratory: str

    def version(self) -> Hashable:
        """As `common/user_code.py` describes it."""
        code = self.problem + self.exploratory
        if not cache.says_it_all(code):
            return object()
        return hashlib.sha256(code.encode()).hexdigest() if code else None


class Simulator(Environment):
    """An episodic MDP whose states need not be finitely many. `envs.from_functions` builds one."""

    first_state: Function  # key -> state
    transition: Function  # (key, state, action) -> (next state, reward, terminated)
    exploratory: Policy
    optimal_q: Function | None = None  # (stage, state) -> Q*[A]
    optimal_value: Array | None = None
    support: Array | None = None  # [d], the active features, where they are known
    checks_optimum: bool = static(default=False)  # whether a run first tests it on the simulator

    kind, name = "simulator", "custom simulator"

    @property
    def actions(self) -> Any:
        """`known.actions`: the features, with `.feature(state, action)` and `.q_values`."""
        return self.known.actions

    @property
    def feature_names(self) -> tuple[str, ...]:
        """A name for each of the d weights."""
        return self.actions.names

    @property
    def has_optimum(self) -> bool:
        """Whether it states Q* or V*, without which there is no regret."""
        return self.optimal_q is not None or self.optimal_value is not None

    def sizes(self) -> dict[str, Any]:
        return {
            "actions": str(self.num_actions),
            "features": str(self.dim),
            "horizon": self.horizon,
        }

    def state_bytes(self) -> int:
        return total_bytes(jax.eval_shape(self.reset, bits.key_bits(0)))

    def code(self) -> Code:
        """What its users' functions compute now, with their constants."""
        problem, key, zero = self.replace(exploratory=None), bits.key_bits(0), np.int32(0)
        holds = user_code.holds_users_code
        return Code(
            traced_code(_call_problem, problem, key, zero, zero) if holds(problem) else "",
            traced_code(_explore, self, key, zero) if holds(self.exploratory) else "",
        )

    def version(self) -> Hashable:
        """Tracing its few functions shows whether a whole run has to be traced again."""
        return self.code().version()

    def snapshot(self) -> "Simulator":
        if not user_code.holds_users_code(self):
            return self
        copy = map_functions(frozen, self)
        jax.eval_shape(partial(_call_problem, copy), bits.key_bits(0), np.int32(0), np.int32(0))
        jax.eval_shape(partial(_explore, copy), bits.key_bits(0), np.int32(0))
        return copy.named(self.name)

    def reset(self, key: Array) -> SimulatorState:
        state = jax.tree.map(jnp.asarray, self.first_state(bits.as_key(key)))
        state = jax.tree.map(lambda x: x.astype(x.dtype) if jax.typeof(x).weak_type else x, state)
        return SimulatorState(state, jnp.int32(0), ~self.actions.has_action(state))

    def step(self, key: Array, at: SimulatorState, action: Array) -> tuple[SimulatorState, Array]:
        """The next state and the reward, which is NaN for an unavailable action or a NaN ending."""
        state, reward, ended = self.transition(bits.as_key(key), at.state, jnp.int32(action))
        exists = (action >= 0) & (action < self.num_actions)
        if self.actions.available is not None:
            exists &= self.actions.allowed(at.state)[action]
        moves = exists & ~at.terminated
        state = jax.tree.map(
            lambda new, old: jax.lax.select(moves, _like(new, old), old), state, at.state
        )
        reward = jnp.where(exists & ~jnp.isnan(ended), jnp.asarray(reward, float), jnp.nan)
        reward = jnp.where(at.terminated, 0, reward)
        ends = (moves & jnp.asarray(ended, bool)) | ~self.actions.has_action(state)
        return SimulatorState(state, at.time + 1, at.terminated | ends), reward

    def step_anyway(self, key: Array, at: SimulatorState, action: Array) -> tuple[Any, Array]:
        """As `step`, but a random available action takes the place of an unavailable one."""
        if self.actions.available is not None:
            lacking = (jnp.arange(self.num_actions) == action) & ~self.actions.allowed(at.state)
            rule = self.actions.uniform()(at.time, at.state)
            drawn = categorical.draw(bits.random_bits(key, (), stream=2**31), rule)
            action = jnp.where(lacking.any(), drawn, action)
        return self.step(key, at, action)

    def take_step(self, key: Array, state: Any, action: Any) -> tuple[Any, Array, Array]:
        return call_cached(_step, bits.key_bits(key), self, state, action)

    def episode(self, key: Array, policy: Policy) -> Episode:
        return play_episode(key, self, policy)[0]  # a run's evaluator says what went wrong

    def rollout(self, key: Array, policy: Policy) -> Episode:
        return call_cached(_rollout, bits.key_bits(key), self, self.checked_policy(policy))

    def play(self, key: Array, policy: Policy, keep: Callable[["Move"], Any]) -> Any:
        """Plays one episode, and stacks what `keep` takes from each of its H moves."""
        return self.walk(key, policy, keep)[1]

    def walk(self, key: Array, policy: Policy, keep: Callable[["Move"], Any]) -> tuple[Any, Any]:
        """Where the episode ends, and what `play` gives."""
        keys = bits.random_bits(key, (self.horizon + 1, 3))

        def advance(at: SimulatorState, stage: tuple[Array, Array]) -> tuple[SimulatorState, Any]:
            time, random = stage
            rule = self.actions.rule(policy(time, at.state), at.state)
            action = categorical.draw(random[2], rule)
            after, reward = self.step(random[:2], at, action)
            return after, keep(Move(time, at, rule, action, reward, after))

        # The stage is counted apart from the state, so that vmapped episodes share it.
        stages = jnp.arange(self.horizon, dtype=jnp.int32), keys[1:]
        return jax.lax.scan(advance, self.reset(keys[0, :2]), stages)


class Move(NamedTuple):
    """One step of `Simulator.play`."""

    stage: Array
    before: SimulatorState
    rule: Array  # [A]: the policy's probabilities
    action: Array
    reward: Array
    after: SimulatorState

    @property
    def is_valid(self) -> Array:
        """Whether the policy gave a distribution, or no longer mattered."""
        proper = jnp.all(self.rule >= 0) & (jnp.abs(self.rule.sum() - 1) <= 1e-4)
        return proper | self.before.terminated


def play_episode(key: Array, env: Simulator, policy: Policy) -> tuple[Episode, Array]:
    """One episode of a checked policy, and whether that was a distribution at each stage."""

    def keep(move: Move) -> tuple[Episode, Array]:
        steps = Episode(move.before.state, move.action, move.reward, move.after.terminated)
        return steps, move.is_valid

    last, (steps, valid) = env.walk(key, policy, keep)
    states = jax.tree.map(lambda x, y: jnp.concatenate([x, y[None]]), steps.states, last.state)
    return steps._replace(states=states), valid


@jax.jit
def _step(key: Array, env: Simulator, state: Any, action: Array) -> tuple[Any, ...]:
    chex.assert_shape([state.time, action], ())
    state, reward = env.step(key, state, action)
    return state, reward, state.terminated | (state.time >= env.horizon)


@jax.jit
def _rollout(key: Array, env: Simulator, policy: Policy) -> Episode:
    episode, valid = play_episode(key, env, policy)
    return episode._replace(rewards=jnp.where(valid, episode.rewards, jnp.nan))


def _explore(env: Simulator, key: Array, stage: Array) -> Array:
    return env.exploratory(stage, env.reset(key).state)


def _call_problem(env: Simulator, key: Array, stage: Array, action: Array) -> Any:
    state = env.reset(key).state
    best = env.optimal_q and env.optimal_q(stage, state)
    return (
        env.transition(bits.as_key(key), state, action),
        env.actions.row(state, action),
        [best],
        env.actions.available and env.actions.available(state),
        state,
    )


def _like(new: Any, old: Any) -> Array:
    return new if getattr(new, "dtype", None) == old.dtype else jnp.asarray(new, old.dtype)
