"""Columns measured from origins of their own, so that a default penalty ignores the user's."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.pytree import Array, Node, matmul, static
from jsparserl.features.constant_weights import constant_weights
from jsparserl.features.functions import PairFeatures
from jsparserl.features.table import TableFeatures
from jsparserl.regressors.solvers.design import Matrix

_EDGE = 0.25 - 1e-6  # of a column's range; just off a share that real tables have exactly
_ROUNDING = 1e-12
_FLOAT32_SHIFT = 256  # of a column's range


class Origins(Node):
    """How a fit sees a simulator's features: with a column of ones. It centres its own rows."""

    float64: bool = static()  # whether a shift would cancel float32's digits

    def moved(self, features: Any) -> Any:
        """The features as the fit sees them."""
        return _WithOnes(**vars(features) | {"width": features.width + 1})

    def restore(self, learned: Any) -> Any:
        """A `FittedQ` on the user's columns. An intercept that none can hold is left out."""
        parts = learned._replace(converged=None)
        return jax.tree.map(lambda x: x[:, :-1], parts)._replace(converged=learned.converged)


class TableOrigins(Origins):
    """A table's features are shifted, and get a column of ones if they hold no constant."""

    shifts: Array  # [d]
    constant: Array  # the weights that give the moved columns a score of 1
    users_constant: Array  # [d]: and the user's columns; or zeros

    def moved(self, features: Any) -> Any:
        columns, used = features.matrix.transposed, features.available.reshape(1, -1)
        ones = jnp.ones((len(self.constant) - len(columns), used.size))
        columns = jnp.concatenate([columns - self.shifts[:, None], ones]) * used
        scales = jnp.sqrt(jnp.sum(columns**2, axis=1) / used.sum())
        means = columns.sum(axis=1) / used.sum()
        return features.replace(matrix=Matrix(columns, scales), means=means, constant=self.constant)

    def restore(self, learned: Any) -> Any:
        weights, ones = jnp.split(learned.weights, [len(self.shifts)], axis=1)
        intercepts = ones.sum(axis=1) - matmul(weights, self.shifts)
        weights += jnp.outer(intercepts, jnp.asarray(self.users_constant))
        return learned._replace(weights=weights, support=learned.support[:, : len(self.shifts)])


def origins_of(features: Any) -> Origins | None:
    """Worked out on the host. None if the features need no change."""
    if isinstance(features, PairFeatures):
        return Origins(False)
    if type(features) is not TableFeatures or features.one_hot:
        return None
    rows, used = np.asarray(cast(Matrix, features.matrix).transposed).T, features.available
    used = np.asarray(used).reshape(-1)
    shifts = _shifts(rows if used.all() else rows[used])
    users: Array = np.asarray(features.constant_weights())
    users = users if users.any() else constant_weights(rows, used)
    if users.any() and not shifts.any():
        return None
    constant = constant_weights(rows - shifts, used) if shifts.any() else users
    ones = np.eye(1, len(shifts) + 1, len(shifts))[0]
    is_far = np.any(abs(shifts) > _FLOAT32_SHIFT * np.ptp(rows[used], axis=0))
    return TableOrigins(bool(is_far), shifts, constant if constant.any() else ones, users)


def _shifts(rows: np.ndarray) -> np.ndarray:
    """Each column's origin, which is 0 already for signs, indicators and constants.

    It is the end of the range where most of a column lies, as it does in a sparse one. Otherwise it
    is the mean, or for two values the point between them.
    """
    low, high, mean = rows.min(axis=0), rows.max(axis=0), rows.mean(axis=0)
    two_valued = ((rows == low) | (rows == high)).all(axis=0)
    edge = _EDGE * (high - low)
    shifts = np.where(two_valued, (low + high) / 2, mean)
    shifts = np.where(mean - low < edge, low, np.where(high - mean < edge, high, shifts))
    return shifts * ((high > low) & (abs(shifts) > _ROUNDING * (high - low)))


class _WithOnes(PairFeatures):
    def row(self, state: Any, action: Array) -> Array:
        return jnp.concatenate([self._computed(self.width - 1, state, action), jnp.ones(1)])
