"""Where actions lead: a table of outcomes, or the linear model φᵀψ."""

import abc
from typing import Any

import chex
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, categorical, checks
from jsparserl.common.pytree import Array, Node, is_traced, matmul, static, xp_matmul
from jsparserl.features.base import FiniteFeatures


class Dynamics(Node, abc.ABC):
    """Where actions lead."""

    @abc.abstractmethod
    def expect(self, values: Array) -> Array:
        """The score E[values(x′) | x, a]."""

    @abc.abstractmethod
    def sample(
        self, key: Array, actions: FiniteFeatures, state: Array, action: Array
    ) -> tuple[Array, Array]:
        """The next state and the realised reward."""


class Outcomes(Dynamics):
    """Each (x, a) has K outcomes. Tables with few successors stay small, and fast."""

    probabilities: Array  # [S, A, K]
    successors: Array | None  # [S, A, K], which may repeat; None means that outcome k is state k
    rewards: Array | None  # [S, A, K], where the realised reward is not the mean

    def expect(self, values: Array) -> Array:
        states, actions, _ = self.probabilities.shape
        chex.assert_shape(values, (states,))
        if self.successors is not None:
            return (self.probabilities * values[self.successors]).sum(axis=-1)
        return xp_matmul(values, self.probabilities.reshape(-1, states).T).reshape(states, actions)

    def sample(self, key: Array, actions: Any, state: Array, action: Array) -> tuple[Array, Array]:
        chex.assert_shape([state, action], ())
        outcome = categorical.draw(bits.random_bits(key, ()), self.probabilities[state, action])
        following, reward = self.realise(actions, state, action, outcome)
        legal = (action >= 0) & (action < actions.num_actions) & actions.available[state, action]
        return jnp.where(legal, following, state), jnp.where(legal, reward, jnp.nan)

    def realise(
        self, actions: Any, state: Array, action: Array, outcome: Array
    ) -> tuple[Array, Array]:
        """An outcome's next state and reward."""
        place = (state, action, outcome)
        following = outcome if self.successors is None else self.successors[place]
        reward = actions.rewards[state, action] if self.rewards is None else self.rewards[place]
        return following, reward

    def dense(self, values: Array | None = None) -> Array:
        """P as [S, A, S], or any other `values[S, A, K]` summed by next state."""
        values = self.probabilities if values is None else values
        if self.successors is None:
            return values
        states, actions, _ = values.shape
        checks.fits_memory("a full transition table", 8 * states * actions * states)
        place = (*np.ogrid[:states, :actions, :1][:2], self.successors)
        if is_traced(self, values):
            values = jnp.asarray(values)
            return jnp.zeros((states, actions, states), values.dtype).at[place].add(values)
        table = np.zeros((states, actions, states), values.dtype)
        np.add.at(table, place, np.asarray(values))
        return table


class LinearDynamics(Dynamics):
    """P(x′ | x, a) = φ(x, a)ᵀψ(x′), kept as ψ's nonzero rows so that a step does not cost d."""

    active: Array  # [m], distinct features
    rows: Array  # [m, S]
    dim: int = static()

    def expect(self, values: Array) -> Array:
        weights = matmul(self.rows, values)
        return jnp.zeros(self.dim, weights.dtype).at[self.active].set(weights)

    def sample(self, key: Array, actions: Any, state: Array, action: Array) -> tuple[Array, Array]:
        row = actions.row(state, action)
        terms = row.columns(self.active) * self.rows
        # An impossible successor's terms cancel only up to rounding.
        rounding = 2 * jnp.finfo(terms.dtype).eps * jnp.abs(terms).sum(axis=0)
        chances = jnp.where(terms.sum(axis=0) > rounding, terms.sum(axis=0), 0)
        following = categorical.draw(bits.random_bits(key, ()), chances)
        reward = jnp.asarray(actions.state_rewards)[state]
        if actions.reward_weights is not None:
            reward += row.predict(jnp.asarray(actions.reward_weights))[0]
        legal = actions.contains(state, jnp.asarray(action).astype(jnp.uint32))
        return jnp.where(legal, following, state), jnp.where(legal, reward, jnp.nan)

    def psi(self) -> Array:
        """All of ψ, [d, S]."""
        shape = (self.dim, self.rows.shape[1])
        if is_traced(self):
            return jnp.zeros(shape).at[self.active].set(self.rows)
        psi = np.zeros(shape)
        psi[self.active] = self.rows
        return psi
