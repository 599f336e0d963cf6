"""The Lasso and the elastic net."""

import dataclasses
import math
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.regressors.base import Fitted, Penalised, Solver, stage_penalties
from jsparserl.regressors.rows import Rows, Samples
from jsparserl.regressors.solvers import working_set
from jsparserl.regressors.solvers.design import Solution
from jsparserl.regressors.solvers.moments import Moments


def default_lam(noise: Array | float, dim: int, size: Array | float) -> Array | float:
    """The one default rule: λ for a column of size 1, among `dim` of them and on `size` samples.

    It is about the largest correlation with noise of this deviation that such a column reaches.
    """
    return 1.4 * noise * (2 * math.log(2 * dim) / size) ** 0.5


def tail_lam(noise: Array | float, kurtosis: Array, dim: int, size: Array | float) -> Array:
    """What the rule adds for a column whose largest entry is 1: Bernstein's second term.

    Where outliers are rare and a column is sparse, two of them that meet are no evidence. Noise
    that is about normal, with a kurtosis of up to 4, needs nothing.
    """
    excess = (
        _root(kurtosis - 4)
        if isinstance(kurtosis, jax.Array)
        else np.sqrt((kurtosis > 4) * (kurtosis - 4))
    )
    return 0.5 * noise * excess * math.log(2 * dim) / size


class L1Penalised(Penalised):
    """λ multiplies ‖w‖₁."""

    selects = True

    def default_penalty(self, samples: Samples) -> Array:
        """`default_lam` times each column's root mean square, and `tail_lam` times its peak."""
        regression, variance = samples.regression, samples.variance()
        eps, square = float(jnp.finfo(regression.sums.dtype).eps), regression.target_mean() ** 2
        # Equal targets show no noise, and with almost no penalty a few of them fit anything.
        variance = jnp.where(variance > (100 * eps) ** 2 * square, variance, 1e-4 * square)
        lam = default_lam(_root(variance), regression.dim, samples.size)
        # Nearly constant targets would ask for less than rounding lets the solver certify.
        least = working_set.smallest_penalty(_root(variance + square), eps)
        tails = tail_lam(_root(variance), samples.kurtosis(), regression.dim, samples.size)
        sizes = _root(regression.mean_squares())
        return jnp.maximum(lam, least) * sizes + tails * samples.peaks() * (sizes > 0)

    def smallest_lam(self) -> float | None:
        lam = self.lam
        return None if np.isnan(lam).any() else float(lam[lam > 0].min(initial=np.inf))


@dataclasses.dataclass(frozen=True, repr=False)
class Lasso(L1Penalised):
    """Minimises mean((y − φᵀw)²) + λ‖w‖₁: eq. 4.1. scikit-learn's `alpha` is λ/2.

    The default λ is about the largest correlation with y that one of d irrelevant features reaches
    by chance. Where y's kurtosis κ is above 4, as with rare rewards, it adds sd(y)·√(κ −
    4)·log(2d)/(2n) times the column's largest entry, so that a few coincidences select nothing.
    One-hot features get no penalty, because they are not sparse.

    Args:
        lam: λ, or one for each stage. By default 1.4·sd(y)·√(2·log(2d)/n) times each column's
            root mean square, more if y has heavy tails, and 0 on one-hot features.
        refit: replace w by least squares on the features that the Lasso kept.

    >>> Lasso(0.2)([[1, 0], [1, 0]], [1, 1]).round(4).tolist() == np.float32([0.9, 0]).tolist()
    True
    """

    refit: bool = False
    sparse_only = False  # not a parameter: `_quick` sets it

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(refit=checks.flag("refit", self.refit))

    def fit(self, samples: Samples, start: Solution) -> Solution:
        penalty = self.penalty(samples)
        return working_set.solve(samples.regression, penalty, start, sparse_only=self.sparse_only)

    def solver(self, rows: Rows) -> tuple[Solver, None]:
        if not self.refit:
            return super().solver(rows)

        def by_factor(samples: Samples, previous: Fitted) -> tuple[Array, Solution, None]:
            found, moments = self.fit(samples, previous.solution), cast(Moments, samples.regression)
            refit = samples.least_squares(moments.factor(found.coef != 0))
            return refit.coef, found._replace(converged=found.converged & refit.converged), None

        def by_iteration(samples: Samples, previous: Fitted) -> tuple[Array, Solution, None]:
            penalty = self.penalty(samples)

            # A scan, so that the solver is compiled once for both fits.
            def solve(start: Solution, selecting: Array) -> tuple[Solution, Array]:
                chosen = jnp.where(selecting, penalty, least_squares_penalty(start.coef != 0))
                solution = working_set.solve(samples.regression, chosen, start)
                return solution, solution.converged

            found, converged = jax.lax.scan(solve, previous.solution, jnp.array([True, False]))
            return found.coef, found._replace(converged=jnp.all(converged)), None

        return by_iteration if rows.moments is None else by_factor, None

    def _quick(self) -> Self | None:
        return None if self.refit else self._with(sparse_only=True)


@dataclasses.dataclass(frozen=True, repr=False)
class ElasticNet(L1Penalised):
    """Minimises mean((y − φᵀw)²) + λ‖w‖₁ + l2·‖w‖₂².

    Args:
        lam: λ, as for `Lasso`.
        l2: a number, or one for each stage.
    """

    l2: Any = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.l2 is None:
            raise ValueError("l2 must be a number, or one for each stage")
        stage_penalties(self.l2, name="l2")

    def prepare(self, stages: int) -> Self:
        return super().prepare(stages)._with(l2=stage_penalties(self.l2, stages, "l2"))

    def fit(self, samples: Samples, start: Solution) -> Solution:
        l2 = jnp.asarray(self.l2)[samples.stage]
        return working_set.solve(samples.regression, self.penalty(samples), start, l2=l2)


def least_squares_penalty(support: Array) -> Array:
    """The ℓ₁ penalties that make the Lasso least squares on `support[d]`."""
    return jnp.where(support, 0.0, working_set.EXCLUDED)


def _root(square: Array) -> Array:
    """A square root whose derivative at 0 is 0, not NaN."""
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)
