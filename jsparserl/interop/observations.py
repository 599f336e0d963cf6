"""What an outside learner sees of a state: one definition for every adapter."""

from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.guards import require_mdp
from jsparserl.core.model import MDP
from jsparserl.core.simulator import Simulator
from jsparserl.interop.simulators import SimulatorObserver


def observer_for(env: MDP | Simulator, observation: Any, with_time: bool) -> Any:
    """An `Observer`, or its like for a simulator. None is each one's default observation."""
    if isinstance(env, Simulator):
        return SimulatorObserver(env, observation, with_time)
    return Observer(env, observation or "index", with_time)


class Observer:
    """Turns states and times of any one shape into observations."""

    def __init__(self, mdp: MDP, observation: str, with_time: bool) -> None:
        require_mdp(mdp).known.require_tabular("an adapter")
        self.kind = checks.choice("observation", observation, ("index", "one-hot", "features"))
        self.with_time = checks.flag("with_time", with_time)
        self.states, self.horizon = mdp.num_states, mdp.horizon
        self.features: Array | None = None
        if self.kind == "features":
            self.features = mdp.features.astype(np.float32).reshape(self.states, -1)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one observation."""
        if self.kind == "index":
            return (2,) if self.with_time else ()
        width = self.states if self.features is None else self.features.shape[1]
        return (width + self.with_time,)

    def bounds(self, xp: Any = np) -> tuple[Array | float, Array | float]:
        """The least and the greatest entry that a vector can hold."""
        if self.features is None:
            return 0.0, 1.0
        return xp.minimum(self.features.min(), 0), xp.maximum(self.features.max(), 1)

    def __call__(self, state: Any, time: Any, xp: Any = np) -> Any:
        """A new array, of NumPy or of `xp`."""
        state, time = xp.array(state), xp.asarray(time)
        if self.kind == "index":
            return xp.stack([state, time], axis=-1) if self.with_time else state[()]
        if self.features is None:
            places = xp.arange(self.states).reshape(*[1] * state.ndim, -1)
            vector = (state[..., None] == places).astype(np.float32)
        else:
            vector = xp.take(self.features, state, axis=0)
        if not self.with_time:
            return vector
        elapsed = time.astype(np.float32) / np.float32(self.horizon)
        return xp.concatenate([vector, elapsed[..., None]], axis=-1)
