"""An MDP or a simulator as a gymnax environment."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnax.environments import environment, spaces

from jsparserl.common.pytree import Array, Node
from jsparserl.core import simulate
from jsparserl.core.episodes import State
from jsparserl.interop.observations import observer_for


class EnvState(Node):
    """Where an episode is."""

    index: Array
    time: Array


class EnvParams(Node):
    """The MDP or simulator, and a time limit that truncates episodes if it is set below H."""

    mdp: Any
    max_steps_in_episode: int


class MDPEnvironment(environment.Environment):
    """What `to_gymnax` returns for an MDP."""

    def __init__(self, mdp: Any, observation: Any, with_time: bool) -> None:
        observer = observer_for(mdp, observation, with_time)
        self._view, self._name = (observer.kind, observer.with_time), mdp.name
        self._params = EnvParams(jax.device_put(mdp.snapshot()), mdp.horizon)

    @property
    def default_params(self) -> Any:
        return self._params

    @property
    def name(self) -> str:
        return self._name

    @property
    def num_actions(self) -> int:
        return self._params.mdp.num_actions

    def reset_env(self, key: Array, params: Any) -> tuple[Array, EnvState]:
        state = EnvState(*simulate.reset(key, params.mdp))
        return self.get_obs(state, params), state

    def step_env(
        self, key: Array, state: Any, action: Array, params: Any
    ) -> tuple[Array, EnvState, Array, Array, dict[str, Array]]:
        action = jnp.asarray(action)
        if action.shape or not jnp.issubdtype(action.dtype, jnp.integer):
            raise ValueError(f"action must be an integer, got {action.dtype}{list(action.shape)}")
        following, reward = self._move(key, params.mdp, state, action)
        info = {"discount": self.discount(following, params)}
        reward = reward.astype(jnp.float32)  # also under x64: gymnax's wrappers sum in float32
        over = self.is_terminated(following, params)
        return self.get_obs(following, params), following, reward, over, info

    def _move(self, key: Array, mdp: Any, state: Any, action: Array) -> tuple[Any, Array]:
        choosing, moving = jax.random.split(key)
        lacking = (jnp.arange(mdp.num_actions) == action) & ~mdp.available[state.index]
        substitute = mdp.known.actions.sample(choosing, mdp.known.actions.uniform(), state.index)
        played = jnp.where(lacking.any(), substitute, action)
        moved, reward, _ = simulate.step(moving, mdp, State(state.index, state.time), played)
        return EnvState(*moved), reward

    def get_obs(self, state: Any, params: Any = None, key: Array | None = None) -> Array:
        return self._observer(params)(state.index, state.time, jnp)

    def action_mask(self, state: EnvState, params: EnvParams | None = None) -> Array:
        """Which actions the state has, [A]."""
        return (params or self._params).mdp.available[state.index]

    def is_terminated(self, state: Any, params: Any) -> Array:
        return state.time >= params.mdp.horizon

    def is_truncated(self, state: Any, params: Any) -> Array:
        return (state.time >= params.max_steps_in_episode) & (state.time < params.mdp.horizon)

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete((params or self._params).mdp.num_actions)

    def observation_space(self, params: Any = None) -> Any:
        observer = self._observer(params)
        if observer.kind != "index":
            low, high = observer.bounds(jnp)
            return spaces.Box(low, high, observer.shape, jnp.float32)
        if observer.with_time:
            highest = jnp.array([observer.states - 1, observer.horizon], jnp.int32)
            return spaces.Box(0, highest, observer.shape, jnp.int32)
        return spaces.Discrete(observer.states)

    def state_space(self, params: Any = None) -> spaces.Dict:
        mdp = (params or self._params).mdp
        sizes = {"index": mdp.num_states, "time": mdp.horizon + 1}
        return spaces.Dict({name: spaces.Discrete(size) for name, size in sizes.items()})

    def _observer(self, params: EnvParams | None) -> Any:
        return observer_for((params or self._params).mdp, *self._view)


class SimulatorEnvironment(MDPEnvironment):
    """What `to_gymnax` returns for a simulator. Its states are those of `jsparserl.reset`."""

    def reset_env(self, key: Array, params: Any) -> tuple[Array, Any]:
        state = params.mdp.reset(key)
        return self.get_obs(state, params), state

    def _move(self, key: Array, mdp: Any, state: Any, action: Array) -> tuple[Any, Array]:
        return mdp.step_anyway(key, state, action)

    def get_obs(self, state: Any, params: Any = None, key: Array | None = None) -> Array:
        return self._observer(params)(state, state.time, jnp)

    def action_mask(self, state: Any, params: EnvParams | None = None) -> Array:
        return (params or self._params).mdp.actions.allowed(state.state)

    def is_terminated(self, state: Any, params: Any) -> Array:
        return state.terminated

    def is_truncated(self, state: Any, params: Any) -> Array:
        limit = jnp.minimum(params.max_steps_in_episode, params.mdp.horizon)
        return (state.time >= limit) & ~state.terminated

    def state_space(self, params: Any = None) -> spaces.Dict:
        return spaces.Dict({"time": spaces.Discrete((params or self._params).mdp.horizon + 1)})
