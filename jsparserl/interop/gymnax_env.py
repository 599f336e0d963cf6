"""An MDP as a gymnax environment."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnax.environments import environment, spaces

from jsparserl.common.pytree import Array, Node
from jsparserl.interop.observations import Observer
from jsparserl.mdp import simulate
from jsparserl.mdp.model import MDP


class EnvState(Node):
    """Where an episode is."""

    index: Array
    time: Array


class EnvParams(Node):
    """The MDP, and a time limit that truncates episodes if it is set below H."""

    mdp: MDP
    max_steps_in_episode: int


class MDPEnvironment(environment.Environment):
    """What `to_gymnax` returns."""

    def __init__(self, mdp: MDP, observation: str, with_time: bool) -> None:
        observer = Observer(mdp, observation, with_time)
        self._view, self._name = (observer.kind, observer.with_time), mdp.name
        self._params = EnvParams(jax.device_put(mdp), mdp.horizon)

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
        mdp, action = params.mdp, jnp.asarray(action)
        if action.shape or not jnp.issubdtype(action.dtype, jnp.integer):
            raise ValueError(f"action must be an integer, got {action.dtype}{list(action.shape)}")
        choosing, moving = jax.random.split(key)
        lacking = (jnp.arange(mdp.num_actions) == action) & ~mdp.available[state.index]
        substitute = mdp.known.actions.sample(choosing, mdp.known.actions.uniform(), state.index)
        played = jnp.where(lacking.any(), substitute, action)
        moved, reward, over = simulate.step(
            moving, mdp, simulate.State(state.index, state.time), played
        )
        following = EnvState(*moved)
        info = {"discount": self.discount(following, params)}
        reward = reward.astype(jnp.float32)  # also under x64: gymnax's wrappers sum in float32
        return self.get_obs(following, params), following, reward, over, info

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

    def _observer(self, params: EnvParams | None) -> Observer:
        return Observer((params or self._params).mdp, *self._view)
