"""Transitions in the order in which they happened. Each is one row of the regression."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, static
from jsparserl.core.data.base import Dataset
from jsparserl.core.data.counts import Counts, Visits
from jsparserl.features.base import Features
from jsparserl.features.table import TableFeatures


class Transitions(Dataset):
    """A list of transitions. Folds stack along a first axis."""

    states: Array  # [..., n]
    actions: Any  # [..., n]
    next_states: Array  # [..., n]
    counts: Array | None = None  # [..., n]: how often each happened; 0 marks padding
    rewards: Array | None = None  # [..., n]: what each earned, where the rewards are unknown

    def aligned(self, features: Features, regressor: Any = None) -> Dataset:
        """One fold, merged by (x, a) if the features are a table that all seeds can share."""
        if isinstance(features, TableFeatures):
            return self._merged(features.num_states, features.num_actions)
        return self

    def weights(self) -> Array:
        """How often each row happened, [n]."""
        return jnp.ones(self.states.shape, jnp.int32) if self.counts is None else self.counts

    def total(self, values: Array) -> Array:
        """y for each row, times its count, [n]."""
        return self.weights().astype(values.dtype) * self._targets(values)

    def squares(self, values: Array, centre: Array) -> Array:
        return jnp.sum(self.weights().astype(values.dtype) * self._targets(values - centre) ** 2)

    def tally(self, states: int, actions: int) -> Counts:
        """One fold of a tabular MDP as counts."""
        return self._merged(states, actions).by_next_state()

    def _targets(self, values: Array) -> Array:
        landed = values[self.next_states]
        return landed if self.rewards is None else landed + self.rewards

    def _merged(self, states: int, actions: int) -> Visits:
        pairs = self.states * actions + self.actions
        return Visits(pairs, self.next_states, self.weights(), (states, actions), self.rewards)


class Episodes(Dataset):
    """Whole episodes, with leading axes [folds, episodes in a fold]."""

    states: Array  # [F, R, H + 1]
    actions: Any  # [F, R, H]
    rewards: Array  # [F, R, H]
    played: Array  # [F, R], bool: False for the padding after a short phase
    rewards_known: bool = static(default=True)  # if so, `transitions` leaves them out

    @classmethod
    def cut(cls, episodes: Any, folds: int) -> "Episodes":
        """Vmapped rollouts, cut into folds of consecutive episodes."""
        states, actions, rewards = (x.reshape(folds, -1, *x.shape[1:]) for x in episodes)
        return cls(states, actions, rewards, jnp.ones(states.shape[:2], bool))

    def fold(self, index: Array | int) -> Transitions:  # type: ignore[override]
        """One fold's transitions."""
        return self.transitions().fold(index)

    def transitions(self) -> Transitions:
        """Every step of each fold's episodes, [F, R·H]."""
        folds, episodes, horizon = self.rewards.shape
        played = jnp.broadcast_to(self.played[..., None], self.rewards.shape).astype(jnp.int32)
        steps = Transitions(self.states[..., :-1], self.actions, self.states[..., 1:], played)
        steps = steps if self.rewards_known else steps.replace(rewards=self.rewards)
        return jax.tree.map(
            lambda leaf: leaf.reshape(folds, episodes * horizon, *leaf.shape[3:]), steps
        )
