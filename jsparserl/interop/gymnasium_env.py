"""One MDP as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from jsparserl.interop.host import HostMDP
from jsparserl.interop.observations import Observer
from jsparserl.mdp.model import MDP


class ResetNeeded(gymnasium.error.ResetNeeded, ValueError):
    """A step outside an episode, as both libraries' users would catch it."""

    def __init__(self, message: str = "no episode is in progress: call reset before step") -> None:
        super().__init__(message)


def observation_space(observer: Observer) -> spaces.Space:
    """Where one observation lies."""
    if observer.kind != "index":
        low, high = map(float, observer.bounds())
        return spaces.Box(low, high, observer.shape, np.float32)
    if observer.with_time:
        return spaces.MultiDiscrete([observer.states, observer.horizon + 1])
    return spaces.Discrete(observer.states)


class MDPEnv(gymnasium.Env):
    """What `to_gymnasium` returns."""

    def __init__(self, mdp: MDP, observation: str, with_time: bool) -> None:
        self._observer = Observer(mdp, observation, with_time)
        self.mdp, self._host = mdp, HostMDP(mdp)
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
        self._time = mdp.horizon

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._time = self._host.start(self.np_random, ()), 0
        return self._observer(self._state, self._time), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._time == self._host.horizon:
            raise ResetNeeded
        action = self._host.checked("action", action, ())
        self._state, reward = self._host.step(self.np_random, self._state, action)
        self._time += 1
        over = self._time == self._host.horizon
        return self._observer(self._state, self._time), float(reward), over, False, self._info()

    def _info(self) -> dict[str, Any]:
        mask = self._host.action_mask(self._state)
        return {"state": int(self._state), "time": self._time, "action_mask": mask}
