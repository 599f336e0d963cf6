"""Columns in standard units, so that a default depends on neither their scale nor their origin."""

from typing import Self

import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node, namespace, static

_FARTHEST = 4.0  # standard units from the mean, so that a column that is mostly 0 is not blown up
_ROUNDING = 16


class ColumnUnits(Node):
    """Maps a row x[p] to (x − origin)·gain, and appends a 1 for the intercept."""

    origin: Array  # [p]
    gain: Array  # [p]; 0 for a constant column
    intercept: bool = static(default=True)

    @classmethod
    def of(cls, rows: Array, weights: Array) -> Self:
        """For `rows[n, p]` that count by `weights[n]`.

        A column's origin is its mean. Its unit is its standard deviation, and at least a quarter
        of its largest distance from the mean.
        """
        xp, counted = namespace(rows, weights), weights[:, None] > 0
        shares = (weights / xp.where(weights.any(), weights.sum(), 1))[:, None]
        first = rows[xp.argmax(weights)]  # a constant column's differences from it are exactly 0
        differences = xp.where(counted, rows - first[None], 0)
        mean = (shares * differences).sum(axis=0)
        distances = xp.where(counted, abs(differences - mean[None]), 0)
        farthest = distances.max(axis=0)
        varies = farthest > _ROUNDING * xp.finfo(farthest.dtype).eps * abs(first)
        varies &= farthest > xp.finfo(farthest.dtype).tiny ** 0.25  # or its square would vanish
        unit = xp.maximum(xp.sqrt((shares * distances**2).sum(axis=0)), farthest / _FARTHEST)
        return cls(first + mean, varies / xp.where(varies, unit, 1))

    @property
    def width(self) -> int:
        """The length of a standard row."""
        return len(self.gain) + self.intercept

    def standard(self, rows: Array) -> Array:
        """Rows [..., p] in these units, [..., width]."""
        xp, leading = namespace(rows, self), tuple(range(rows.ndim - 1))
        rows = (rows - xp.expand_dims(self.origin, leading)) * xp.expand_dims(self.gain, leading)
        return xp.concatenate([rows, xp.ones_like(rows[..., :1])], -1) if self.intercept else rows

    def restore(self, weights: Array) -> tuple[Array, Array]:
        """Weights [B, width] on standard rows, as weights [B, p] and intercepts [B] on raw ones."""
        slopes = weights[:, : len(self.gain)] * self.gain[None]
        level = weights[:, -1] * self.intercept
        return slopes, level - (slopes * self.origin[None]).sum(axis=1)


def with_levels(weights: Array, levels: Array, constant: Array) -> tuple[Array, Array]:
    """Weights [B, p] and intercepts [B] for scores that are higher by `levels[B]`.

    `constant[p]` gives every row a score of 1, and takes the levels, unless it is all zeros.
    """
    constant = jnp.asarray(constant)
    return weights + jnp.outer(levels, constant), jnp.where(constant.any(), 0, levels)
