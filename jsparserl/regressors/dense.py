"""Ridge regression and least squares: the regressors that select no features."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, cast

import jax
import jax.numpy as jnp

from jsparserl.common.arrays import mask
from jsparserl.common.pytree import Array
from jsparserl.regressors.base import Fitted, Penalised, Regressor, Solver
from jsparserl.regressors.rows import Rows, Samples
from jsparserl.regressors.solvers import working_set
from jsparserl.regressors.solvers.conjugate import solve_ridge
from jsparserl.regressors.solvers.design import Regression, Solution
from jsparserl.regressors.solvers.moments import Factor
from jsparserl.regressors.sparse import least_squares_penalty

_NOISE_TO_SIGNAL = 2.0


@dataclasses.dataclass(frozen=True, repr=False)
class Ridge(Penalised):
    """Minimises mean((y − φᵀw)²) + λ‖w‖₂², where d may exceed n.

    Args:
        lam: λ, or one for each stage. By default 2·d/n times each column's variance, which leaves
            a constant feature free, and 0 on one-hot features.
    """

    def fit(self, samples: Samples, start: Solution) -> Solution:
        return solve_ridge(cast(Regression, samples.regression), self.penalty(samples))

    def solver(self, rows: Rows) -> tuple[Solver, None]:
        if (moments := rows.moments) is None:
            return super().solver(rows)
        shared = self.penalty(Samples(moments, rows.size, lambda: jnp.zeros(())))
        factor = moments.factor(l2=shared)

        def factor_for(samples: Samples) -> Factor:
            own = self.penalty(samples)  # it differs only with a λ for each stage
            is_same = jnp.all(jnp.nan_to_num(self.lam) == jnp.nan_to_num(self.lam[0]))
            return jax.lax.cond(is_same, lambda: factor, lambda: moments.factor(l2=own))

        return _by_factor(factor_for), None

    def default_penalty(self, samples: Samples) -> Array:
        # The Bayes rule when the features explain a third of y's variance in equal shares. Values
        # have a large mean, so a penalty on a constant column would push it into all the others.
        regression = samples.regression
        variances = jnp.maximum(regression.mean_squares() - regression.column_means() ** 2, 0)
        return _NOISE_TO_SIGNAL * regression.dim / samples.size * variances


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
            return solve_ridge(cast(Regression, samples.regression), 0.0)
        penalty = least_squares_penalty(self.support)
        return working_set.solve(samples.regression, penalty, start, sparse_only=self.sparse_only)

    def solver(self, rows: Rows) -> tuple[Solver, None]:
        self._check_length(rows.design.dim)
        if rows.moments is None:
            return super().solver(rows)
        factor = rows.moments.factor(True if self.support is None else self.support)
        return _by_factor(lambda _: factor), None

    def _quick(self) -> Self:
        return self._with(sparse_only=True)

    def ignores_units(self, constant: Array) -> Array | bool:
        self._check_length(len(constant))
        return self.support is None or jnp.all(self.support | (constant == 0))

    def _check_length(self, dim: int) -> None:
        if self.support is not None and len(self.support) != dim:
            raise ValueError(f"support must have d = {dim} entries, got {len(self.support)}")


def _by_factor(factor_for: Callable[[Samples], Factor]) -> Solver:
    """The solver that reads Gram matrices' Cholesky factors."""

    def solve(samples: Samples, previous: Fitted) -> tuple[Array, Solution, None]:
        found = samples.least_squares(factor_for(samples))
        return found.coef, found, None

    return solve
