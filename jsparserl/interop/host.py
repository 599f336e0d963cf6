"""An MDP's steps in NumPy float64. One call into JAX costs more than a whole step here."""

from typing import Any

import jax
import numpy as np

from jsparserl.common import checks
from jsparserl.core.model import MDP
from jsparserl.core.simulator import Simulator
from jsparserl.interop.simulators import HostSimulator


def host_for(env: MDP | Simulator) -> Any:
    """What starts and steps this environment's episodes."""
    return HostSimulator(env.snapshot()) if isinstance(env, Simulator) else HostMDP(env)


def checked_actions(name: str, actions: Any, shape: tuple[int, ...], count: int) -> Any:
    """A user's actions. NumPy would count a negative one from the end."""
    array = np.asarray(actions)
    if array.shape != shape or array.dtype.kind not in "iu":
        wanted = f"{shape[0]} integers" if shape else "an integer"
        raise ValueError(f"{name} must be {wanted}, got {array.dtype} of shape {array.shape}")
    stray = (array < 0) | (array >= count)
    if stray.any():
        place = checks.first_place(stray)
        raise ValueError(
            f"{checks.entry(name, place)} must be from 0 to {count - 1}, got {array[place]}"
        )
    return array.astype(np.int64)[()]


class _Rows:
    """Draws from many rows of probabilities at once, by bisection."""

    def __init__(self, probabilities: np.ndarray) -> None:
        rows = probabilities.reshape(-1, probabilities.shape[-1])
        totals = np.cumsum(rows, axis=1, dtype=np.float64)
        self._depth = (rows.shape[1] - 1).bit_length()
        # The last possible outcome's total is exactly 1, so nothing after it is ever drawn.
        padding = ((0, 0), (0, 2**self._depth - rows.shape[1]))
        self._totals = np.pad(totals / totals[:, -1:], padding, constant_values=1).reshape(-1)

    def draw(self, random: np.random.Generator, rows: Any) -> Any:
        uniform = random.random(rows.shape or None)
        start = place = rows * 2**self._depth
        for level in reversed(range(self._depth)):
            place = place + 2**level * (self._totals[place + (2**level - 1)] <= uniform)
        return place - start


class HostMDP:
    """Starts and steps episodes. States and actions are int64, and scalars or vectors."""

    def __init__(self, mdp: MDP) -> None:
        self._table, self._dynamics, initial, self._hidden = jax.device_get(
            (mdp.actions, mdp.dynamics, mdp.initial, mdp.hidden_rewards)
        )
        self.num_actions, self.horizon = mdp.num_actions, mdp.horizon
        self._masks = self._table.available.astype(np.int8)
        self._starts, self._outcomes = _Rows(initial), _Rows(self._dynamics.probabilities)
        self._substitutes = None if self._masks.all() else _Rows(self._masks)

    def start(self, random: np.random.Generator, shape: tuple[int, ...]) -> Any:
        """First states."""
        return self._starts.draw(random, np.zeros(shape, np.int64))

    def restart(self, random: np.random.Generator, states: Any, chosen: np.ndarray) -> Any:
        """The states, with first ones where `chosen`."""
        states[chosen] = self.start(random, (int(chosen.sum()),))
        return states

    def step(self, random: np.random.Generator, states: Any, actions: Any) -> tuple[Any, Any]:
        """Next states and realised rewards."""
        if self._substitutes is not None:
            substitutes = self._substitutes.draw(random, states)
            actions = np.where(self._masks[states, actions], actions, substitutes)
        outcomes = self._outcomes.draw(random, states * self.num_actions + actions)
        following, rewards = self._dynamics.realise(self._table, states, actions, outcomes)
        if self._hidden is not None:
            rewards = rewards + self._hidden.noise * random.standard_normal(rewards.shape)
        return following.astype(np.int64), rewards.astype(np.float64)

    def ended(self, states: Any, times: Any) -> tuple[Any, Any]:
        """Terminated and truncated. An MDP's value ends at H, so nothing is ever cut off."""
        return times >= self.horizon, times < 0

    def info(self, states: Any) -> dict[str, Any]:
        """New values. The mask has the form that Gymnasium's `Discrete.sample(mask=)` takes."""
        state = states.copy() if states.ndim else int(states)
        return {"state": state, "action_mask": np.take(self._masks, states, axis=0)}
