"""A sample of all the transitions so far, of a fixed size, which favours rare events."""

from typing import Self

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node


class Memory(Node):
    """A priority sample (Duffield, Lund and Thorup, 2007), in the order of time.

    Each transition draws a ticket, uniform up to 1 over its rarity, and the lowest tickets stay.
    Weights of 1 over the chance of staying keep every sum unbiased.
    """

    states: Array  # [n, p]
    actions: Array  # [n]
    rewards: Array
    next_states: Array
    terminated: Array
    legal: Array  # [n, A]: the available actions in the next state
    rarities: Array  # [n]: at least 1, or 0 for an empty row
    tickets: Array  # [n]: ∞ for an empty row
    cutoff: Array  # the lowest ticket that was ever turned away

    @classmethod
    def empty(cls, size: int, width: int, num_actions: int) -> Self:
        """With room for so many transitions."""
        states, zeros = jnp.zeros((size, width)), jnp.zeros(size)
        legal = jnp.ones((size, num_actions), bool)
        steps = states, zeros.astype(jnp.int32), zeros, states, zeros.astype(bool), legal
        return cls(*steps, zeros, zeros + jnp.inf, jnp.ones(()))

    @property
    def weights(self) -> Array:
        """How many transitions each row stands for, [n]."""
        chances = jnp.minimum(self.rarities * self.cutoff, 1)
        return jnp.where(self.rarities > 0, 1 / jnp.where(self.rarities > 0, chances, 1), 0)

    def including(self, key: Array, steps: tuple[Array, ...], happened: Array) -> Self:
        """After more transitions, given as its first six fields. The others are padding."""
        size, old = len(self.actions), jax.tree.leaves(self)[: len(steps)]
        joined = [jnp.concatenate([x, y.astype(x.dtype)]) for x, y in zip(old, steps, strict=True)]
        weights = jnp.concatenate([self.weights, happened])
        rarities = jnp.maximum(_surprise(joined[2], weights), _surprise(joined[4] * 1.0, weights))
        rarities = jnp.maximum(rarities[size:], 1)
        tickets = jax.random.uniform(key, happened.shape) / rarities
        tickets = jnp.where(happened & (tickets < self.cutoff), tickets, jnp.inf)
        tickets = jnp.concatenate([self.tickets, tickets])
        ranked = jnp.argsort(tickets)
        kept = jnp.sort(ranked[:size])
        live = jnp.isfinite(tickets)

        def taken(field: Array) -> Array:  # padding may hold NaN
            return jnp.where(live[kept].reshape(-1, *[1] * (field.ndim - 1)), field[kept], False)

        fields = map(taken, [*joined, jnp.concatenate([self.rarities, rarities])])
        cutoff = jnp.minimum(self.cutoff, tickets[ranked[size]])
        return type(self)(*[*fields, tickets[kept], cutoff])


def _surprise(values: Array, weights: Array) -> Array:
    """How many standard deviations each value is from the mean."""
    shares = weights / jnp.maximum(weights.sum(), 1)
    values = jnp.where(weights > 0, values - values[jnp.argmax(weights > 0)], 0)
    distances = jnp.abs(values - jnp.sum(shares * values))
    return distances / jnp.maximum(jnp.sqrt(jnp.sum(shares * distances**2)), 1e-30)
