"""A regression as its Gram matrices, which the solvers take in place of its rows."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag, cho_solve

from jsparserl.common.pytree import Array
from jsparserl.regressors.solvers.design import Regression

_REFINEMENTS = 3


class Moments(NamedTuple):
    """G groups of p coefficients, which share no row. It has the methods of `Regression`.

    Its "fitted" values are XᵀWXw, [G·p].
    """

    gram: Array  # [G, p, p]: XᵀWX
    means: Array  # [G·p]: XᵀW·1
    sums: Array  # [G·p]: XᵀWy
    level: Array  # the targets' mean
    size: Array  # and their root mean square

    def of(self, regression: Regression) -> Self:
        """With the targets of a regression on the same rows."""
        sums, size = regression.design.correlate(regression.sums), regression.target_size()
        return self._replace(sums=sums, level=regression.target_mean(), size=size)

    @property
    def dim(self) -> int:
        return len(self.sums)

    def predict(self, coef: Array) -> Array:
        return jnp.sum(self.gram * coef.reshape(len(self.gram), -1, 1), axis=1).reshape(-1)

    def gradient(self, fitted: Array) -> Array:
        return 2 * (fitted - self.sums)

    def restricted(self, chosen: Array, fitted: Array) -> tuple[Array, Array, Array]:
        groups, width, _ = self.gram.shape
        own = (chosen // width)[:, None, None] == jnp.arange(groups)[None, :, None]
        columns = (own * self.gram.reshape(-1, 1, width)[chosen]).reshape(len(chosen), -1)
        return columns, 2 * columns[:, chosen], self.gradient(fitted)[chosen]

    def mean_squares(self) -> Array:
        return jnp.diagonal(self.gram, axis1=1, axis2=2).reshape(-1)

    def magnitudes(self) -> Array:
        return jnp.sqrt(self.mean_squares())

    def column_means(self) -> Array:
        return self.means

    def target_mean(self) -> Array:
        return self.level

    def target_size(self) -> Array:
        return self.size

    def stored(self) -> Self:
        return self

    def hessian(self) -> Array:
        return 2 * block_diag(*self.gram)

    def factor(self, kept: Array | bool = True, l2: Array | float = 0.0) -> "Factor":
        """For least squares on the `kept[G·p]` columns, with these ridge penalties."""
        groups, width, _ = self.gram.shape
        squares = jnp.where(kept & (self.mean_squares() > 0), self.mean_squares() + l2, 0)
        scale = ((squares > 0) * jax.lax.rsqrt(jnp.where(squares > 0, squares, 1))).reshape(
            groups, -1
        )
        identity = jnp.eye(width, dtype=bool)[None]
        unit = jnp.where(identity, 1, self.gram * scale[:, :, None] * scale[:, None])
        # Dependent columns have a Cholesky factor only with more on the diagonal than rounding.
        jitter = max(1e-11, 4 * (width + 16) * float(jnp.finfo(unit.dtype).eps))
        return Factor(unit, jnp.linalg.cholesky(unit + jitter * identity), scale)


class Factor(NamedTuple):
    """Gram matrices at a unit diagonal, with their Cholesky factors."""

    unit: Array  # [G, p, p]
    lower: Array  # [G, p, p]
    scale: Array  # [G, p]: 0 for a column that is left out

    def solve(self, sums: Array) -> Array:
        """The weights [G·p] for XᵀWy. Of many solutions, the least in the columns' own units."""
        right = sums.reshape(self.scale.shape) * self.scale

        def refine(_: int, coef: Array) -> Array:  # each round takes the jitter's bias out again
            residual = right - jnp.sum(self.unit * coef[:, :, None], axis=1)
            return coef + cho_solve((self.lower, True), residual[..., None])[..., 0]

        coef = jax.lax.fori_loop(0, _REFINEMENTS, refine, jnp.zeros_like(right))
        return (coef * self.scale).reshape(-1)
