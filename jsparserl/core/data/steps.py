"""Transitions of a simulator or a log, with their rewards. Each is one row of the regression."""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, matmul
from jsparserl.core.data.base import Dataset
from jsparserl.regressors.base import Regressor, Samples
from jsparserl.regressors.solvers.centred import Centred
from jsparserl.regressors.solvers.design import Regression


class Steps(Dataset):
    """A list of transitions whose states are any pytree. Folds stack along a first axis."""

    states: Any  # [..., n, ...]
    actions: Array  # [..., n]
    rewards: Array  # [..., n]
    next_states: Any
    terminated: Array  # [..., n]: whether nothing follows. A time limit does not terminate.
    counts: Array  # [..., n]: 0 marks padding
    design: Centred | None = None  # one fold's, once it is `aligned`

    @classmethod
    def empty(cls, features: Any, size: int) -> Self:
        """One fold with room for so many transitions."""
        states, zeros = features.blank_states(1, size), jnp.zeros((1, size), jnp.int32)
        return cls(states, zeros, zeros.astype(float), states, zeros.astype(bool), zeros)

    def inserted(self, start: Array, stop: Array, other: Self) -> Self:
        """With its rows from `start` to before `stop` replaced by the first ones of `other`."""
        places = start + jnp.arange(other.counts.shape[1])
        places = jnp.where(places < stop, places, self.counts.shape[1])
        return jax.tree.map(lambda old, new: old.at[:, places].set(new, mode="drop"), self, other)

    def aligned(self, features: Any, regressor: Regressor | None = None) -> Self:
        return self if self.design else self.replace(design=features.design(self, regressor))

    def weights(self) -> Array:
        return self.counts

    def reward_range(self) -> tuple[Array, Array]:
        """The smallest and the largest reward that was seen."""
        seen = jnp.where(self.counts > 0, self.rewards, jnp.nan)
        return jnp.nan_to_num(jnp.nanmin(seen)), jnp.nan_to_num(jnp.nanmax(seen))

    def samples(self, features: Any, targets: Array, stage: Array | int = 0) -> Samples:
        """The regression of r + `targets[n]` on φ(x, a), with no target after a termination."""
        design, count = self.aligned(features).design, jnp.maximum(self.counts.sum(), 1)
        assert design is not None
        shares = self.counts / count.astype(targets.dtype)
        targets = jnp.where(
            self.counts > 0, self.rewards + jnp.where(self.terminated, 0, targets), 0
        )
        targets, levels = design.centre(targets, shares)
        return Samples(
            Regression(design, shares, shares * targets),
            count.astype(targets.dtype),
            lambda: matmul(shares, (targets - matmul(shares, targets)) ** 2),
            stage,
            restore=partial(design.restore, levels),
        )


class Trajectories(Dataset):
    """A simulator's whole episodes, with leading axes [folds, episodes in a fold]."""

    states: Any  # [F, R, H + 1, ...]
    actions: Array  # [F, R, H]
    rewards: Array  # [F, R, H]
    terminated: Array  # [F, R, H]: true from the step that terminates the episode on
    played: Array  # [F, R], bool: False for the padding after a short phase

    def fold(self, index: Array | int) -> Steps:  # type: ignore[override]
        """One fold's transitions."""
        return self.transitions().fold(index)

    def transitions(self) -> Steps:
        """Every step of each fold's episodes, [F, R·H]. Those after a termination count 0."""
        folds, episodes, horizon = self.rewards.shape
        over = jnp.pad(self.terminated[..., :-1], ((0, 0), (0, 0), (1, 0)))
        steps = Steps(
            jax.tree.map(lambda leaf: leaf[:, :, :-1], self.states),
            self.actions,
            self.rewards,
            jax.tree.map(lambda leaf: leaf[:, :, 1:], self.states),
            self.terminated,
            (self.played[..., None] & ~over).astype(jnp.int32),
        )
        return jax.tree.map(lambda x: x.reshape(folds, episodes * horizon, *x.shape[3:]), steps)
