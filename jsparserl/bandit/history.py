"""The arms played so far, X, as the products XᵀX·v and (XᵀX + diag(ridge))⁻¹·v.

A new row changes the inverse by rank one (Sherman and Morrison), so a round inverts nothing.
"""

import abc
from typing import Self

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node, matmul


class History(Node, abc.ABC):
    """A growing matrix X[rounds, d]."""

    ridge: Array  # [d]

    @abc.abstractmethod
    def add(self, row: jax.Array) -> Self:
        """With one more row."""

    @abc.abstractmethod
    def with_ridge(self, ridge: Array) -> Self:
        """The same rows under another ridge. This inverts a matrix."""

    @abc.abstractmethod
    def gram_times(self, vector: Array) -> Array:
        """XᵀX·vector."""

    @abc.abstractmethod
    def inverse_times(self, vectors: Array) -> jax.Array:
        """(XᵀX + diag(ridge))⁻¹ times a vector [d], or times each of several [K, d]."""

    @abc.abstractmethod
    def block(self, indices: Array) -> Array:
        """The chosen rows and columns of XᵀX."""

    def _downdate(self, row: Array) -> jax.Array:
        """The u for which adding this row takes uuᵀ from the inverse."""
        solved = self.inverse_times(row)
        return solved * jax.lax.rsqrt(1 + jnp.sum(row * solved))


class Gram(History):
    """Two d×d matrices, however many rounds there are."""

    gram: Array
    inverse: Array

    def add(self, row: jax.Array) -> Self:
        change = self._downdate(row)
        return self.replace(
            gram=self.gram + jnp.outer(row, row),
            inverse=self.inverse - jnp.outer(change, change),
        )

    def with_ridge(self, ridge: Array) -> Self:
        return self.replace(ridge=ridge, inverse=_inverted(self.gram + jnp.diag(ridge)))

    def gram_times(self, vector: Array) -> Array:
        return matmul(vector, self.gram)

    def inverse_times(self, vectors: Array) -> jax.Array:
        return matmul(vectors, self.inverse)

    def block(self, indices: Array) -> Array:
        return self.gram[indices[:, None], indices[None]]


class StoredRows(History):
    """Two N×d matrices, for far more features than rounds: the inverse is 1/ridge − UᵀU."""

    rows: jax.Array
    changes: jax.Array  # U
    filled: Array

    def add(self, row: jax.Array) -> Self:
        return self.replace(
            rows=self.rows.at[self.filled].set(row),
            changes=self.changes.at[self.filled].set(self._downdate(row)),
            filled=self.filled + 1,
        )

    def with_ridge(self, ridge: Array) -> Self:
        empty = self.replace(ridge=ridge, changes=0 * self.changes, filled=0 * self.filled)
        return jax.lax.fori_loop(0, self.filled, lambda t, past: past.add(self.rows[t]), empty)

    def gram_times(self, vector: Array) -> Array:
        return matmul(matmul(self.rows, vector), self.rows)

    def inverse_times(self, vectors: Array) -> jax.Array:
        plain = jnp.asarray(vectors) / jnp.broadcast_to(self.ridge, vectors.shape)
        return plain - matmul(matmul(self.changes, vectors.T).T, self.changes)

    def block(self, indices: Array) -> Array:
        columns = self.rows[:, indices]
        return matmul(columns.T, columns)


def _inverted(matrix: Array) -> Array:
    """A positive definite matrix's inverse, by sweeping each pivot.

    LAPACK's triangular solve starts threads that go on spinning, and starve the other seeds.
    """

    def sweep(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        table, row = carry  # with its row carried, the table is updated in place
        pivot = jnp.arange(len(row)) == k
        line, rest = jnp.where(pivot, -1, row) * jax.lax.rsqrt(row[k]), jnp.where(pivot, 0.0, 1.0)
        table = table * jnp.outer(rest, rest) - jnp.outer(line, line)
        return table, table[(k + 1) % len(row)]

    return -jax.lax.fori_loop(0, len(matrix), sweep, (matrix, matrix[0]))[0]


def rows_to_store(dim: int, episodes: int) -> int:
    """All the rows where their products cost less than the Gram matrix's, and otherwise none."""
    return episodes if 2 * episodes < dim else 0


def empty_history(dim: int, stored: int, ridge: Array | float) -> History:
    """No rows yet: room for `stored` of them or, if that is 0, a Gram matrix of any number."""
    ridge = jnp.full(dim, ridge, float)
    if stored:
        return StoredRows(ridge, jnp.zeros((stored, dim)), jnp.zeros((stored, dim)), jnp.int32(0))
    return Gram(ridge, jnp.zeros((dim, dim)), jnp.diag(1 / ridge))
