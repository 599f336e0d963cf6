"""A design with a row for each sample, and an unpenalised intercept for each group of rows."""

from typing import Self

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, matmul
from jsparserl.lasso.design import Design


class Centred(Design):
    """G groups of rows, each with its own p coefficients: the columns are [G, p], flattened.

    Within each group the columns and the targets are centred. That gives any regressor an
    intercept, which `restore` puts on the constant column.
    """

    rows: Array  # [n, p]
    member: Array  # [G, n]: 1 where the row is in the group
    means: Array  # [G, p]: what was taken from the rows
    constant: Array  # [p]: c with rowsᵀc = 1; zeros if nothing is centred
    squares: Array  # [G·p]: the columns' mean squares

    @classmethod
    def of(cls, rows: Array, member: Array, weights: Array, constant: Array) -> Self:
        """From raw rows, with each one's share of the samples."""
        moves = constant.any() & (constant == 0)
        centred, means = _centred(rows, member, weights, moves)
        squares = matmul(member * weights[None], centred**2).reshape(-1)
        return cls(centred, member, means, constant, squares)

    def centre(self, targets: Array, weights: Array) -> tuple[Array, Array]:
        """The centred targets [n], and each group's level [G]. An empty group gets the lowest."""
        free = self.constant.any()
        centred, means = _centred(targets[:, None], self.member, weights, free[None])
        lowest = free * jnp.min(targets, where=weights > 0, initial=targets.max())
        return centred[:, 0], jnp.where(matmul(self.member, weights) > 0, means[:, 0], lowest)

    def restore(self, levels: Array, coef: Array) -> Array:
        """The weights of the raw rows, from a fit to the centred ones. A NaN in a row shows."""
        coef = coef.reshape(self.means.shape)
        intercepts = levels - jnp.sum(self.means * coef, axis=1) + 0 * self.squares.sum()
        return (coef + jnp.outer(intercepts, self.constant)).reshape(-1)

    @property
    def dim(self) -> int:
        return self.means.size

    def correlate(self, residual: Array) -> Array:
        return matmul(self.member * residual[None], self.rows).reshape(-1)

    def predict(self, coef: Array) -> Array:
        return jnp.sum(matmul(self.rows, coef.reshape(self.means.shape).T).T * self.member, axis=0)

    def columns(self, indices: Array) -> Array:
        group, column = jnp.divmod(indices, self.rows.shape[1])
        return jnp.take(self.rows, column, axis=1, mode="clip").T * jnp.asarray(self.member)[group]

    def mean_squares(self, weights: Array) -> Array:
        return matmul(self.member * weights[None], self.rows**2).reshape(-1)

    def magnitudes(self, weights: Array) -> Array:
        return jnp.sqrt(self.squares)

    def dense(self) -> Array:
        return (self.member.T[:, :, None] * self.rows[:, None]).reshape(-1, self.dim)


def constant_column(rows: Array, weights: Array) -> jax.Array:
    """The c[p] with rowsᵀc = 1 that uses the first constant column, or zeros if there is none."""
    first = jnp.asarray(rows)[jnp.argmax(weights > 0)]
    level = jnp.all((rows == first[None]) | (weights == 0)[:, None], axis=0) & (first != 0)
    return (level & (jnp.arange(len(first)) == jnp.argmax(level))) / jnp.where(level, first, 1)


def _centred(rows: Array, member: Array, weights: Array, moves: Array) -> tuple[Array, Array]:
    """The rows without their group's mean in the columns that `moves`, and those means [G, p].

    Measuring from one of the group's own rows turns a column of equal values into exact zeros.
    """
    shares, group = member * weights[None], jnp.argmax(member, axis=0)
    firsts = jnp.asarray(rows)[jnp.argmax(shares > 0, axis=1)] * moves[None]

    def of_row(table: Array) -> Array:
        return table if len(table) == 1 else table[group]

    shifted, totals = rows - of_row(firsts), shares.sum(axis=1, keepdims=True)
    means = matmul(shares / jnp.where(totals > 0, totals, 1), shifted) * moves[None]
    return shifted - of_row(means), firsts + means
