"""The weights c with φᵀc = 1 for every action. They let a linear learner shift the rewards."""

from collections.abc import Iterator

import numpy as np

from jsparserl.common.pytree import Array, is_traced, namespace

_ROUNDING = 1e-6
_MOST_WORK = 1e10  # of a least-squares solution: about a second


def constant_weights(rows: Array, used: Array, search: bool = True) -> Array:
    """c for the `used` ones of `rows[n, d]`, or zeros if none is found.

    A constant column and rows of equal sums are always found. With `search`, and outside `jit`,
    so is any other combination in a table of moderate size.
    """
    xp = namespace(rows, used)
    first, sums = xp.asarray(rows)[xp.argmax(used)], rows.sum(axis=1)
    level = ((rows == first[None]) | ~used[:, None]).all(axis=0) & (first != 0)
    column = (level & (xp.cumsum(level) == 1)) / xp.where(level, first, 1)
    even = ((abs(sums - first.sum()) < _ROUNDING * abs(first.sum())) | ~used).all()
    weights = xp.where(level.any(), column, even / xp.where(even, first.sum(), 1))
    if not search or is_traced(weights) or weights.any():
        return weights
    return next(_solutions(np.asarray(rows if used.all() else rows[used])), weights)


def _solutions(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Indicators and probabilities come first, so that irrelevant features get no weight."""
    for columns in ((rows >= 0).all(axis=0), np.ones(rows.shape[1], bool)):
        shape, weights = (len(rows), int(columns.sum())), np.zeros(rows.shape[1])
        if 0 < shape[0] * shape[1] * min(shape) <= _MOST_WORK:
            weights[columns] = np.linalg.lstsq(rows[:, columns], np.ones(len(rows)))[0]
            weights[abs(weights) * abs(rows).max(axis=0) < _ROUNDING**2] = 0
            if np.allclose(rows @ weights, 1, rtol=0, atol=_ROUNDING):
                yield weights
