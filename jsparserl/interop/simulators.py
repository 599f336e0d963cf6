"""What the adapters need of a simulator: its observations, and its steps outside `jit`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, checks
from jsparserl.common.functions import Function, frozen
from jsparserl.core.simulator import Simulator, SimulatorState
from jsparserl.features.functions import StateFeatures

_LARGEST = float(np.finfo(np.float32).max)  # how both libraries write "no bound"


class SimulatorObserver:
    """Turns one state and time, or a vector of them, into float32 vectors."""

    def __init__(self, env: Simulator, observation: Any, with_time: bool) -> None:
        views = ("state", "features")
        self.kind = observation
        if not callable(observation):
            self.kind = checks.choice("observation of a simulator", observation or "state", views)
        else:
            self.kind = frozen(Function.of(observation))
        self.with_time, self._env = checks.flag("with_time", with_time), env.snapshot()
        self._compiled = _one_or_many(self._look)
        self.shape = jax.eval_shape(lambda: self._look(env.reset(bits.as_key(0)))).shape

    def bounds(self, xp: Any = np) -> tuple[float, float]:
        """None are known."""
        return -_LARGEST, _LARGEST

    def __call__(self, at: SimulatorState, time: Any, xp: Any = np) -> Any:
        """A new array, of NumPy or of `xp`."""
        return xp.array(self._compiled[np.ndim(time)](at))

    def _look(self, at: SimulatorState) -> jax.Array:
        features, seen = self._env.actions, self.kind(at.state) if callable(self.kind) else at.state
        if self.kind == "features" and isinstance(features, StateFeatures):
            seen = features.function(seen)
        elif self.kind == "features":
            seen = jax.vmap(features.row, (None, 0))(seen, jnp.arange(features.num_actions))
        leaves = map(
            jnp.asarray, jax.tree.leaves((seen, [at.time / self._env.horizon] * self.with_time))
        )
        numbers = [x for x in leaves if not jnp.issubdtype(x.dtype, jax.dtypes.prng_key)]
        return jnp.concatenate([x.ravel().astype(np.float32) for x in numbers])


class HostSimulator:
    """As `HostMDP`. Its states are a `SimulatorState` of one episode or of a vector of them."""

    def __init__(self, env: Simulator) -> None:
        self.num_actions, self.horizon = env.num_actions, env.horizon
        self._reset = _one_or_many(lambda key: env.reset(key))
        self._step = _one_or_many(lambda key, at, action: env.step_anyway(key, at, action))
        self._allowed = env.actions.available and _one_or_many(lambda x: env.actions.allowed(x))

    def start(self, random: np.random.Generator, shape: tuple[int, ...]) -> SimulatorState:
        """First states."""
        return self._reset[len(shape)](_keys(random, shape))

    def restart(self, random: np.random.Generator, states: Any, chosen: np.ndarray) -> Any:
        """The states, with first ones where `chosen`."""
        return _merged(chosen, self.start(random, chosen.shape), states)

    def step(self, random: np.random.Generator, states: Any, actions: Any) -> tuple[Any, Any]:
        """Next states and rewards."""
        states, rewards = self._step[actions.ndim](_keys(random, actions.shape), states, actions)
        return states, np.array(rewards, np.float64)

    def ended(self, states: SimulatorState, times: Any) -> tuple[Any, Any]:
        """Terminated, and truncated by the horizon."""
        terminated = np.array(states.terminated)
        return terminated, (times >= self.horizon) & ~terminated

    def info(self, states: SimulatorState) -> dict[str, Any]:
        """No state: Gymnasium's wrappers cannot compare or stack every pytree."""
        if self._allowed is None:
            return {}
        return {"action_mask": np.array(self._allowed[states.time.ndim](states.state), np.int8)}


def _one_or_many(function: Callable[..., Any]) -> tuple[Callable[..., Any], ...]:
    """Compiled for no leading axis, and for one."""
    return jax.jit(function), jax.jit(jax.vmap(function))


def _keys(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return random.integers(2**32, size=(*shape, 2), dtype=np.uint32)


@jax.jit
@jax.vmap
def _merged(chosen: jax.Array, new: Any, old: Any) -> Any:
    return jax.tree.map(functools.partial(jax.lax.select, chosen), new, old)
