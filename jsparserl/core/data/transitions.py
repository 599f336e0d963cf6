"""Transitions in the order in which they happened. Each is one row of the regression."""

from typing import Any, Self

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node, static
from jsparserl.core.data.base import Batch
from jsparserl.core.data.counts import Counts, Visits
from jsparserl.features.base import Features
from jsparserl.features.table import TableFeatures
from jsparserl.regressors.rows import Targets


class Transitions(Batch):
    """A list of transitions of a table, a simulator or a log. Folds stack along a first axis."""

    states: Any  # [..., n]; a simulator's are any pytree
    actions: Any  # [..., n]
    next_states: Any
    counts: Array | None = None  # [..., n]: how often each happened; 0 marks padding
    rewards: Array | None = None  # [..., n]: what each earned, where the rewards are unknown
    discounts: Array | None = None  # [..., n]: 0 where the episode terminated; 1 by default

    @property
    def terminated(self) -> Array:
        """Whether nothing follows a step. A time limit does not terminate."""
        return (
            jnp.zeros_like(self.weights(), bool) if self.discounts is None else self.discounts == 0
        )

    def aligned(self, features: Features) -> Batch:
        """One fold, merged by (x, a) if the features are a table that all seeds can share."""
        if not isinstance(features, TableFeatures):
            return self
        if self.discounts is not None:
            raise ValueError("a table's transitions take no discounts: use jsparserl.offline")
        return self._merged(features.num_states, features.num_actions)

    def at_next_states(self, table: Array) -> Array:
        return jnp.asarray(table)[self.next_states]

    def weights(self) -> Array:
        """How often each row happened, [n]."""
        if self.counts is not None:
            return self.counts
        return jnp.ones(jnp.shape(self.states if self.rewards is None else self.rewards), jnp.int32)

    def total(self, values: Array) -> Array:
        return self.targets(self.at_next_states(values)).totals

    def targets(self, values: Array) -> Targets:
        if self.discounts is not None:  # the state after an ending may hold NaN, and so may padding
            values = jnp.where(self.discounts == 0, 0, self.discounts * values)
        y = values if self.rewards is None else self.rewards + values
        return Targets.of(jnp.where(self.weights() > 0, y, 0), self.weights())

    def reward_range(self) -> tuple[Array, Array]:
        """The smallest and the largest reward that was seen."""
        seen = jnp.where(self.weights() > 0, jnp.asarray(self.rewards), jnp.nan)
        return jnp.nan_to_num(jnp.nanmin(seen)), jnp.nan_to_num(jnp.nanmax(seen))

    def tally(self, states: int, actions: int) -> Counts:
        """One fold of a tabular MDP as counts."""
        return self._merged(states, actions).by_next_state()

    def inserted(self, start: Array, stop: Array, other: Self) -> Self:
        """With its rows from `start` to before `stop` replaced by the first ones of `other`."""
        places = start + jnp.arange(other.weights().shape[1])
        places = jnp.where(places < stop, places, self.weights().shape[1])
        return jax.tree.map(lambda old, new: old.at[:, places].set(new, mode="drop"), self, other)

    def _merged(self, states: int, actions: int) -> Visits:
        pairs = self.states * actions + self.actions
        return Visits(pairs, self.next_states, self.weights(), (states, actions), self.rewards)


class Episodes(Node):
    """Whole episodes, with leading axes [folds, episodes in a fold]."""

    states: Any  # [F, R, H + 1, ...]
    actions: Any  # [F, R, H]
    rewards: Array  # [F, R, H]
    terminated: Array | None  # [F, R, H]: in a simulator, true from the step that terminates on
    played: Array  # [F, R], bool: False for padding, and for an episode with no step
    rewards_known: bool = static(default=False)  # if so, `transitions` leaves them out

    def fold(self, index: Array | int) -> Transitions:
        """One fold's transitions."""
        return self.transitions().fold(index)

    def transitions(self) -> Transitions:
        """Every step of each fold's episodes, [F, R·H]. Those after a termination count 0."""
        folds, episodes, horizon = self.rewards.shape
        happened, discounts = jnp.broadcast_to(self.played[..., None], self.rewards.shape), None
        if self.terminated is not None:
            happened &= ~jnp.pad(self.terminated[..., :-1], ((0, 0), (0, 0), (1, 0)))
            discounts = (~self.terminated).astype(float)
        steps = Transitions(
            jax.tree.map(lambda leaf: leaf[:, :, :-1], self.states),
            self.actions,
            jax.tree.map(lambda leaf: leaf[:, :, 1:], self.states),
            happened.astype(jnp.int32),
            None if self.rewards_known else self.rewards,
            discounts,
        )
        return jax.tree.map(lambda x: x.reshape(folds, episodes * horizon, *x.shape[3:]), steps)
