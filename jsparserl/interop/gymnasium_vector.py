"""Many copies of an MDP or a simulator as one Gymnasium vector environment."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from jsparserl.common import checks
from jsparserl.interop.gymnasium_env import ResetNeeded, observation_space
from jsparserl.interop.host import checked_actions, host_for
from jsparserl.interop.observations import observer_for


class MDPVectorEnv(VectorEnv):
    """What `to_gymnasium_vector` returns."""

    def __init__(
        self, mdp: Any, num_envs: int, observation: Any, with_time: bool, autoreset_mode: Any
    ) -> None:
        self._observer = observer_for(mdp, observation, with_time)
        self.mdp, self._host = mdp, host_for(mdp)
        self.num_envs = checks.count("num_envs", num_envs)
        # A batched Box holds two bounds and two flags for every entry of every copy.
        size = 24 * math.prod(self._observer.shape) + mdp.num_actions + 128
        checks.fits_memory(f"{self.num_envs:,} copies", self.num_envs * size)
        mode = getattr(autoreset_mode, "value", autoreset_mode)
        modes = [known.value for known in AutoresetMode]
        self.autoreset_mode = AutoresetMode(checks.choice("autoreset_mode", mode, modes))
        self.metadata = {"render_modes": [], "autoreset_mode": self.autoreset_mode}

        self.single_observation_space = observation_space(self._observer)
        self.single_action_space = spaces.Discrete(mdp.num_actions)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._states = self._host.start(np.random.default_rng(0), (self.num_envs,))  # until reset
        self._times = np.zeros(self.num_envs, np.int64)
        self._started = False

    @property
    def state(self) -> Any:
        """The copies' current states, along a first axis."""
        return getattr(self._states, "state", self._states)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        chosen = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if chosen.shape != (self.num_envs,) or chosen.dtype != bool:
            raise ValueError(
                f"reset_mask must be {self.num_envs} booleans, "
                f"got {chosen.dtype} of shape {chosen.shape}"
            )
        if not self._started and not chosen.all():
            raise ResetNeeded("the first reset must start every copy: leave out reset_mask")
        super().reset(seed=self._one_seed(seed))
        self._restart(chosen)
        self._started = True
        return self._observer(self._states, self._times), self._info(chosen)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        # An episode that starts with no available action has yet to report its ending.
        waiting = np.logical_or(*self._host.ended(self._states, self._times)) & (self._times > 0)
        if not self._started or (self.autoreset_mode is AutoresetMode.DISABLED and waiting.any()):
            raise ResetNeeded
        actions = checked_actions("actions", actions, (self.num_envs,), self._host.num_actions)
        self._states, rewards = self._host.step(self.np_random, self._states, actions)
        self._times += 1
        if waiting.any():
            self._restart(waiting)
            rewards[waiting] = 0
        terminated, truncated = self._host.ended(self._states, self._times)
        over, ending = terminated | truncated, {}
        if self.autoreset_mode is AutoresetMode.SAME_STEP and over.any():
            ending = self._ending(over)
            self._restart(over)
        info = self._info(np.ones_like(over)) | ending
        return self._observer(self._states, self._times), rewards, terminated, truncated, info

    def _one_seed(self, seed: Any) -> int | None:
        """Gymnasium also allows a seed for each copy; together they seed the one generator."""
        if np.shape(seed) not in ((), (self.num_envs,)):
            raise ValueError(f"seed must be one number or {self.num_envs}, got {np.size(seed)}")
        given = [each for each in np.ravel(np.array(seed, object)) if each is not None]
        seeds = [checks.count("seed", each, least=0, most=2**128) for each in given]
        if len(seeds) > 1:
            return int(np.random.SeedSequence(seeds).generate_state(1, np.uint64)[0])
        return seeds[0] if seeds else None

    def _restart(self, chosen: np.ndarray) -> None:
        self._states = self._host.restart(self.np_random, self._states, chosen)
        self._times[chosen] = 0

    def _info(self, present: np.ndarray) -> dict[str, Any]:
        return _with_presence(self._host.info(self._states) | {"time": self._times.copy()}, present)

    def _ending(self, over: np.ndarray) -> dict[str, Any]:
        """The last observations, as Gymnasium keeps them: objects, and None for other copies."""
        last = np.full(self.num_envs, None, object)
        last[over] = np.fromiter(self._observer(self._states, self._times)[over], object)
        return _with_presence({"final_obs": last, "final_info": self._info(over)}, over)


def _with_presence(info: dict[str, Any], present: np.ndarray) -> dict[str, Any]:
    """Gymnasium pairs each key with `_key`, which says which copies have it."""
    return info | {f"_{name}": present.copy() for name in info}
