"""Features of the state alone, with weights for each action."""

from typing import cast

import jax.numpy as jnp

from jsparserl.common.pytree import Array, array_module, matmul, static
from jsparserl.features.table import TableFeatures
from jsparserl.regressors.solvers.design import Design


class PerAction(Design):
    """Row (x, a) holds the state's p numbers in block a of A, and zeros, which are not stored."""

    states: Array  # [S, p]
    scales: Array  # [A·p]: the columns' root mean squares
    actions: int = static()

    @property
    def dim(self) -> int:
        return self.actions * self.states.shape[-1]

    @property
    def transposed(self) -> Array:
        """All of Xᵀ, [dim, rows], for those who cannot do without it."""
        xp = array_module(self.states)
        blocks = xp.eye(self.actions, dtype=self.states.dtype)[:, None, None]
        return (blocks * self.states.T[None, :, :, None]).reshape(self.dim, -1)

    def correlate(self, residual: Array) -> Array:
        return matmul(residual.reshape(-1, self.actions).T, self.states).reshape(-1)

    def predict(self, coef: Array) -> Array:
        return matmul(self.states, coef.reshape(self.actions, -1).T).reshape(-1)

    def columns(self, indices: Array) -> Array:
        action, column = jnp.divmod(indices, self.states.shape[-1])
        own = action[:, None, None] == jnp.arange(self.actions)[None, None]
        return (jnp.asarray(self.states).T[column, :, None] * own).reshape(len(indices), -1)

    def mean_squares(self, weights: Array) -> Array:
        return self.replace(states=jnp.square(self.states)).correlate(weights)

    def peaks(self, weights: Array) -> Array:
        return jnp.tile(jnp.abs(self.states).max(axis=0), self.actions)

    def magnitudes(self, weights: Array) -> Array:
        return self.scales


class PerActionTable(TableFeatures):
    """A table whose `matrix` is a `PerAction`. The last of a state's numbers is the intercept."""

    names: tuple[str, ...] = static(default=())

    @property
    def dim(self) -> int:
        return self.design().dim

    @property
    def state_features(self) -> Array:
        """The columns that `names` names, [S, p − 1]."""
        return cast(PerAction, self.matrix).states[:, :-1]

    def feature(self, state: Array, action: Array) -> Array:
        own = jnp.arange(self.num_actions)[:, None] == action
        return (own * jnp.asarray(cast(PerAction, self.matrix).states)[state][None]).reshape(-1)
