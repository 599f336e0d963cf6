"""What a learner has seen, in the two forms that regressions read.

Both offer `weights()`, the number of samples in each row of the action space's design, and
`total(values)`, the sum of values(x′) over each row's samples.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node
from jsparserl.mdp.dynamics import Outcomes
from jsparserl.mdp.simulate import Episode


class Counts(Node):
    """How often each transition of a listed MDP happened. Folds stack along a first axis."""

    tallies: Array  # [..., K, S, A], by outcome
    _successors: Array | None = None  # [K, S, A]; it is part of the dynamics, so not for agents

    @classmethod
    def from_dense(cls, counts: Array) -> "Counts":
        """From counts, or any weights, of shape [..., S, A, S]."""
        return cls(jnp.moveaxis(jnp.asarray(counts), -1, -3))

    def fold(self, index: Array) -> "Counts":
        """One of the stacked folds."""
        return self.replace(tallies=self.tallies[index])

    def __add__(self, other: "Counts") -> "Counts":
        return self.replace(tallies=self.tallies + other.tallies)

    def weights(self) -> Array:
        """The visits to each (x, a), flattened to [S·A]."""
        return self.tallies.sum(axis=0, dtype=self.tallies.dtype).reshape(-1)

    def total(self, values: Array) -> Array:
        """Σ values(x′) over each (x, a)'s visits, flattened to [S·A]."""
        landed = values[:, None, None] if self._successors is None else values[self._successors]
        return jnp.sum(self.tallies.astype(values.dtype) * landed, axis=0).reshape(-1)

    def dense(self) -> Array:
        """One fold as [S, A, S]."""
        tallies, successors = jax.tree.map(
            lambda table: jnp.moveaxis(table, 0, -1), (self.tallies, self._successors)
        )
        return Outcomes(tallies, successors, None).dense()


class Transitions(Node):
    """A list of transitions. Folds stack along a first axis."""

    states: Array  # [..., n]
    actions: Any  # [..., n]
    next_states: Array  # [..., n]
    counts: Array | None = None  # [..., n]: how often each happened; 0 marks padding

    def fold(self, index: Array) -> "Transitions":
        """One of the stacked folds."""
        return jax.tree.map(lambda leaf: leaf[index], self)

    def weights(self) -> Array:
        """How often each row happened, [n]."""
        return jnp.ones(self.states.shape, jnp.int32) if self.counts is None else self.counts

    def total(self, values: Array) -> Array:
        """values(x′) for each row, times its count, [n]."""
        return self.weights().astype(values.dtype) * values[self.next_states]

    def tally(self, states: int, actions: int) -> Counts:
        """One fold of listed actions as counts."""
        counts, place = self.weights(), (self.next_states, self.states, self.actions)
        return Counts(jnp.zeros((states, states, actions), counts.dtype).at[place].add(counts))


class Episodes(Node):
    """Whole episodes, with leading axes [folds, episodes in a fold]."""

    states: Array  # [F, R, H + 1]
    actions: Any  # [F, R, H]
    rewards: Array  # [F, R, H]
    played: Array  # [F, R], bool: False for the padding after a short phase

    @classmethod
    def cut(cls, episodes: Episode, folds: int) -> "Episodes":
        """Vmapped rollouts, cut into folds of consecutive episodes."""
        parts = jax.tree.map(lambda leaf: leaf.reshape(folds, -1, *leaf.shape[1:]), episodes)
        return cls(*parts, jnp.ones(parts.states.shape[:2], bool))  # type: ignore[call-arg]

    def transitions(self) -> Transitions:
        """Every step of each fold's episodes, [F, R·H]."""
        folds, episodes, horizon = self.rewards.shape
        played = jnp.broadcast_to(self.played[..., None], self.rewards.shape).astype(jnp.int32)
        steps = Transitions(self.states[..., :-1], self.actions, self.states[..., 1:], played)
        return jax.tree.map(
            lambda leaf: leaf.reshape(folds, episodes * horizon, *leaf.shape[3:]), steps
        )
