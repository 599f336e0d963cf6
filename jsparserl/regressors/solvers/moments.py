"""A regression as its Gram matrices, which the solvers take in place of its rows."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag, cho_solve

from jsparserl.common.pytree import Array
from jsparserl.regressors.solvers.conjugate import allowed_residual
from jsparserl.regressors.solvers.derivative import differentiable
from jsparserl.regressors.solvers.design import Regression, Solution

_REFINEMENTS, _MOST_STEPS = 3, 200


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
        columns, eps = jnp.sum(scale > 0, axis=1)[:, None, None], float(jnp.finfo(unit.dtype).eps)
        jitter = jnp.maximum(1e-11, 4 * eps * (columns + 16)).astype(unit.dtype)
        lower = jnp.linalg.cholesky(jax.lax.stop_gradient(unit + jitter * identity))
        return Factor(lower, scale, jnp.zeros_like(self.means) + l2)


class Factor(NamedTuple):
    """The Cholesky factors of Gram matrices, at a unit diagonal."""

    lower: Array  # [G, p, p]
    scale: Array  # [G, p]: 0 for a column that is left out
    l2: Array  # [G·p]

    def roughly(self, sums: Array) -> Array:
        """The weights [G·p] for XᵀWy, shrunk a little by the jitter."""
        right = sums.reshape(self.scale.shape) * self.scale
        return (cho_solve((self.lower, True), right[..., None])[..., 0] * self.scale).reshape(-1)

    def solve(self, moments: Moments, rows: Regression) -> Solution:
        """Least squares. Of many solutions, it is the least in the columns' own units."""
        excluded = (self.scale == 0).reshape(-1).astype(self.l2.dtype)
        return differentiable(_refined)(moments, excluded, self.l2, (self, rows))


def _refined(moments: Moments, _: Array, l2: Array, rest: tuple[Factor, Regression]) -> Solution:
    """Each refinement takes the jitter's bias out again.

    A Gram matrix has half the digits of its rows, so on nearly dependent columns that is not
    enough. Conjugate gradients on the rows then go on, until no step could gain more than rounding.
    """
    factor, rows = rest
    allowed = allowed_residual(moments.size**2)

    def refine(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        residual = moments.sums - moments.predict(carry[0]) - l2 * carry[0]
        step = factor.roughly(residual)
        return carry[0] + step, jnp.sum(step * residual)

    def advance(at: Any) -> Any:
        coef, direction, before, steps = at
        residual = -rows.gradient(rows.predict(coef)) / 2 - l2 * coef
        step = factor.roughly(residual)
        gain = jnp.sum(step * residual)
        direction = step + gain / before * direction
        curvature = jnp.sum(rows.weights * rows.predict(direction) ** 2) + jnp.sum(
            l2 * direction**2
        )
        length = jnp.where(gain > allowed, jnp.sum(residual * direction) / curvature, 0)
        return coef + length * direction, direction, gain, steps + 1

    zeros = jnp.zeros_like(moments.sums)
    coef, gain = jax.lax.fori_loop(0, _REFINEMENTS, refine, (zeros, zeros[0]))
    coef, _, gain, steps = jax.lax.while_loop(
        lambda at: (at[2] > allowed) & (at[3] < _MOST_STEPS),
        advance,
        (coef, zeros, gain, jnp.int32(0)),
    )
    return Solution(coef, moments.predict(coef), zeros, steps, gain <= allowed)
