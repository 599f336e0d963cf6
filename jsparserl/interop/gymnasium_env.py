"""One MDP or simulator as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from jsparserl.interop.host import checked_actions, host_for
from jsparserl.interop.observations import observer_for


class ResetNeeded(gymnasium.error.ResetNeeded, ValueError):
    """A step outside an episode, as both libraries' users would catch it."""

    def __init__(self, message: str = "no episode is in progress: call reset before step") -> None:
        super().__init__(message)


def observation_space(observer: Any) -> spaces.Space:
    """Where one observation lies."""
    if observer.kind != "index":
        low, high = map(float, observer.bounds())
        return spaces.Box(low, high, observer.shape, np.float32)
    if observer.with_time:
        return spaces.MultiDiscrete([observer.states, observer.horizon + 1])
    return spaces.Discrete(observer.states)


class MDPEnv(gymnasium.Env):
    """What `to_gymnasium` returns."""

    def __init__(self, mdp: Any, observation: Any, with_time: bool) -> None:
        self._observer = observer_for(mdp, observation, with_time)
        self.mdp, self._host = mdp, host_for(mdp)
        self.metadata = {"render_modes": []}
        self.observation_space = observation_space(self._observer)
        self.action_space = spaces.Discrete(mdp.num_actions)
        # With a spec, gymnasium.make and make_vec can build more of the same.
        self.spec = EnvSpec(
            "jsparserl/MDP-v0",
            entry_point="jsparserl.interop:to_gymnasium",
            vector_entry_point="jsparserl.interop:to_gymnasium_vector",
            kwargs={"mdp": mdp, "observation": observation, "with_time": with_time},
        )
        self._state: Any = None
        self._time, self._over = 0, True

    @property
    def state(self) -> Any:
        """The current state, as the environment's own policies take it."""
        return getattr(self._state, "state", self._state)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._time, self._over = self._host.start(self.np_random, ()), 0, False
        return self._observer(self._state, self._time), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._over:
            raise ResetNeeded
        action = checked_actions("action", action, (), self._host.num_actions)
        self._state, reward = self._host.step(self.np_random, self._state, action)
        self._time += 1
        terminated, truncated = map(bool, self._host.ended(self._state, self._time))
        self._over, seen = terminated or truncated, self._observer(self._state, self._time)
        return seen, float(reward), terminated, truncated, self._info()

    def _info(self) -> dict[str, Any]:
        return self._host.info(self._state) | {"time": self._time}
