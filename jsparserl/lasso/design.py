"""Design matrices as operators, so that one solver serves tables, one-hot features and rows."""

import abc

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
        return self.transposed.at[indices].get(mode="promise_in_bounds")

    def mean_squares(self, weights: Array) -> Array:
        return matmul(jnp.square(self.transposed), weights)

    def magnitudes(self, weights: Array) -> Array:
        return super().magnitudes(weights) if self.scales is None else self.scales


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
