"""A batch of transitions: all that the Bellman step asks of its data."""

from typing import Self

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node
from jsparserl.features.base import Features
from jsparserl.regressors.rows import Targets


class Batch(Node):
    """Transitions as a list or, compressed, as counts. Folds stack along a first axis.

    One fold has the rows of a regression: `weights` and `total` give a number for each.
    A transition's target is y = r + discount·V(x′), without r if the rewards are known.
    """

    @property
    def num_folds(self) -> int:
        """The length of the first axis."""
        return len(jax.tree.leaves(self)[0])

    def fold(self, index: Array | int) -> Self:
        """One of the stacked folds."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], self)

    def pooled(self) -> "Batch":
        """All the folds as one."""
        return jax.tree.map(lambda leaf: jnp.reshape(leaf, (-1, *leaf.shape[2:])), self)

    def aligned(self, features: Features) -> "Batch":
        """One fold, with the rows that `features.design` has."""
        return self

    def at_next_states(self, table: Array) -> Array:
        """The entries of `table[S, ...]` that `targets` reads."""
        return table

    def weights(self) -> Array:
        """The number of transitions in each row."""
        raise NotImplementedError

    def total(self, values: Array) -> Array:
        """Σ y over each row's transitions, given `values[S]` of a finite MDP."""
        raise NotImplementedError

    def targets(self, values: Array) -> Targets:
        """y for a regressor, given V at the next states."""
        raise NotImplementedError
