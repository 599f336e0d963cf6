"""Ridge regression and least squares: the regressors that select no features."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp

from jsparserl.common.arrays import mask
from jsparserl.common.pytree import Array
from jsparserl.regressors.base import Regressor, Samples
from jsparserl.regressors.penalised import Penalised
from jsparserl.regressors.solvers import working_set
from jsparserl.regressors.solvers.conjugate import solve_ridge
from jsparserl.regressors.solvers.design import Solution
from jsparserl.regressors.sparse import least_squares_penalty

_NOISE_TO_SIGNAL = 2.0


@dataclasses.dataclass(frozen=True, repr=False)
class Ridge(Penalised):
    """Minimises mean((y − φᵀw)²) + λ‖w‖₂², by conjugate gradients. d may exceed n.

    Args:
        lam: λ, or one for each stage. By default 2·d/n times each column's variance, which leaves
            a constant feature free, and 0 on one-hot features.
    """

    def fit(self, samples: Samples, start: Solution) -> Solution:
        return solve_ridge(samples.regression, self.penalty(samples))

    def default_penalty(self, samples: Samples) -> Array:
        # The Bayes rule when the features explain a third of y's variance in equal shares. Values
        # have a large mean, so a penalty on a constant column would push it into all the others.
        design, weights, _ = samples.regression
        variances = jnp.maximum(design.mean_squares(weights) - design.correlate(weights) ** 2, 0)
        return _NOISE_TO_SIGNAL * design.dim / samples.size * variances


@dataclasses.dataclass(frozen=True, repr=False)
class LeastSquares(Regressor):
    """Minimises mean((y − φᵀw)²).

    Args:
        support: [d], true for the features that it may use; all of them by default.
    """

    support: Any = None
    sparse_only = False  # not a parameter: `_quick` sets it

    def __post_init__(self) -> None:
        if self.support is not None:
            self._set(support=mask("support", self.support, "[d]", jnp.shape(self.support)[:1]))

    def fit(self, samples: Samples, start: Solution) -> Solution:
        if self.support is None:
            return solve_ridge(samples.regression, 0.0)
        self._check_length(samples.regression.design.dim)
        penalty = least_squares_penalty(self.support)
        return working_set.solve(samples.regression, penalty, start, sparse_only=self.sparse_only)

    def _quick(self) -> Self:
        return self._with(sparse_only=True)

    def ignores_units(self, constant: Array) -> Array | bool:
        self._check_length(len(constant))
        return self.support is None or jnp.all(self.support | (constant == 0))

    def _check_length(self, dim: int) -> None:
        if self.support is not None and len(self.support) != dim:
            raise ValueError(f"support must have d = {dim} entries, got {len(self.support)}")
