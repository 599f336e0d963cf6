"""Regressions and their solutions. A matrix is an operator, so one solver serves every kind."""

import abc
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node, matmul, static


class Design(Node, abc.ABC):
    """A matrix X[rows, dim] that need not be stored."""

    @property
    @abc.abstractmethod
    def dim(self) -> int:
        """The number of columns."""

    @abc.abstractmethod
    def correlate(self, residual: Array) -> Array:
        """Xᵀ·residual, [dim]."""

    @abc.abstractmethod
    def predict(self, coef: Array) -> Array:
        """X·coef, [rows]."""

    @abc.abstractmethod
    def columns(self, indices: Array) -> Array:
        """The chosen columns, [len(indices), rows]."""

    @abc.abstractmethod
    def mean_squares(self, weights: Array) -> Array:
        """Σᵢ weightsᵢ·Xᵢⱼ², [dim]."""

    def magnitudes(self, weights: Array) -> Array:
        """The columns' root mean squares, or a cheaper figure of their size, [dim]."""
        return jnp.sqrt(self.mean_squares(weights))

    def peaks(self, weights: Array) -> Array:
        """The columns' largest absolute entries, or for even columns a cheaper figure, [dim]."""
        return self.magnitudes(weights)

    def for_many_products(self) -> "Design":
        """A copy in the form in which `predict` is fastest."""
        return self

    def dense(self) -> Array:
        """X itself, [rows, dim]."""
        return self.columns(jnp.arange(self.dim)).T


class Matrix(Design):
    """A stored matrix. Under vmap it stays shared, and all gradients are one product."""

    transposed: Array  # [dim, rows], so that a column is contiguous
    scales: Array | None = None  # [dim]: saves a product in `magnitudes`

    @property
    def dim(self) -> int:
        return self.transposed.shape[0]

    def correlate(self, residual: Array) -> Array:
        return matmul(self.transposed, residual)  # a CPU repacks the right factor each time

    def predict(self, coef: Array) -> Array:
        return matmul(coef, self.transposed)

    def columns(self, indices: Array) -> Array:
        return jnp.asarray(self.transposed).at[indices].get(mode="promise_in_bounds")

    def mean_squares(self, weights: Array) -> Array:
        return matmul(jnp.square(self.transposed), weights)

    def magnitudes(self, weights: Array) -> Array:
        return super().magnitudes(weights) if self.scales is None else self.scales

    def peaks(self, weights: Array) -> Array:
        return jnp.abs(self.transposed).max(axis=1)  # of all rows, so that seeds share the work

    def dense(self) -> Array:
        return jnp.asarray(self.transposed).T

    def for_many_products(self) -> Design:
        return _BothWays(
            self.transposed, self.scales, rows=jax.lax.optimization_barrier(self.dense())
        )


class _BothWays(Matrix):
    """On a CPU a product is twice as fast with the matrix on the left. Barriers keep it there."""

    rows: Array = dataclasses.field(kw_only=True)

    def predict(self, coef: Array) -> Array:
        return jax.lax.optimization_barrier(matmul(self.rows, coef))


class Identity(Design):
    """One indicator for each row."""

    size: int = static()

    @property
    def dim(self) -> int:
        return self.size

    def correlate(self, residual: Array) -> Array:
        return residual

    def predict(self, coef: Array) -> Array:
        return coef

    def columns(self, indices: Array) -> Array:
        return (indices[:, None] == jnp.arange(self.size)[None]).astype(float)

    def mean_squares(self, weights: Array) -> Array:
        return weights


class Regression(NamedTuple):
    """Weighted least squares, with equal rows merged."""

    design: Design
    weights: Array  # [rows]: each row's share of the samples
    sums: Array  # [rows]: the weight times the row's mean target

    @property
    def dim(self) -> int:
        """The number of coefficients."""
        return self.design.dim

    def predict(self, coef: Array) -> Array:
        """The fitted values, [rows]."""
        return self.design.predict(coef)

    def gradient(self, fitted: Array) -> Array:
        """The gradient of the mean squared error, given the fitted values."""
        return 2 * self.design.correlate(self.weights * fitted - self.sums)

    def restricted(self, chosen: Array, fitted: Array) -> tuple[Array, Array, Array]:
        """For a few coefficients: what each adds to the fitted values, their Hessian and slope."""
        columns = self.design.columns(chosen)
        weighted = columns * self.weights[None]
        hessian = 2 * jnp.einsum("ik,jk->ij", columns, weighted, precision="highest")
        # As a product with one vector, this is nine times slower on a CPU with JAX 0.12.
        slope = 2 * jnp.sum(columns * (self.weights * fitted - self.sums)[None], axis=1)
        return columns, hessian, slope

    def mean_squares(self) -> Array:
        """Of each column, [dim]."""
        return self.design.mean_squares(self.weights)

    def magnitudes(self) -> Array:
        """The columns' root mean squares, or a cheaper figure of their size, [dim]."""
        return self.design.magnitudes(self.weights)

    def column_means(self) -> Array:
        """[dim]."""
        return self.design.correlate(self.weights)

    def stored(self) -> "Regression":
        """The same with a plain matrix."""
        return self._replace(design=Matrix(self.design.dense().T))

    def hessian(self) -> Array:
        """[dim, dim]."""
        X = self.design.dense()
        return 2 * matmul(X.T * self.weights[None], X)

    def target_mean(self) -> Array:
        """Over all the samples."""
        return self.sums.sum()

    def targets(self) -> Array:
        """Each row's mean target, and 0 where its weight is 0."""
        return self.sums / jnp.where(self.weights > 0, self.weights, 1)

    def target_size(self) -> Array:
        """The root mean square of `targets`."""
        return jnp.sqrt(jnp.sum(self.sums * self.targets()))


class Solution(NamedTuple):
    """A fit and its certificate."""

    coef: Array  # [dim]
    fitted: Array  # [rows]
    gradient: Array  # [dim]: of the objective's smooth part
    iterations: Array
    converged: Array

    @classmethod
    def zero(cls, regression: Regression) -> "Solution":
        """A cold start."""
        zeros = jnp.zeros(regression.design.dim, regression.sums.dtype)
        return cls(zeros, jnp.zeros_like(regression.sums), zeros, jnp.int32(0), jnp.bool_(True))

    def with_hint(self, regression: Any, column_means: Array | None) -> "Solution":
        """A cold start whose gradient picks a good first working set.

        It is the gradient at 0, without the noise that the targets' large mean adds to it.
        """
        level = 0.0 if column_means is None else regression.sums.sum()
        gradient = regression.gradient(level + jnp.zeros_like(regression.sums))
        if column_means is not None:
            gradient -= 2 * level * column_means
        return self._replace(gradient=gradient)
