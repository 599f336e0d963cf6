"""The Lasso and the elastic net."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.regressors.base import Samples, stage_penalties
from jsparserl.regressors.penalised import Penalised
from jsparserl.regressors.solvers import working_set
from jsparserl.regressors.solvers.design import Solution

NOISE_MULTIPLE = 1.4


class L1Penalised(Penalised):
    """λ multiplies ‖w‖₁."""

    def default_penalty(self, samples: Samples) -> Array:
        """1.4·sd(y)·√(2·log(2d)/n), times each column's root mean square."""
        design, weights, sums = samples.regression
        variance, eps = samples.variance(), float(jnp.finfo(weights.dtype).eps)
        # Equal targets show no noise, and with almost no penalty a few of them fit anything.
        square = sums.sum() ** 2
        variance = jnp.where(variance > (100 * eps) ** 2 * square, variance, 1e-4 * square)
        level = NOISE_MULTIPLE**2 * variance * 2 * math.log(2 * design.dim) / samples.size
        # Nearly constant targets would ask for less than rounding lets the solver certify.
        least = working_set.smallest_penalty(1.0, eps) ** 2 * (variance + square)
        return _root(jnp.maximum(level, least)) * _root(design.mean_squares(weights))

    def smallest_lam(self) -> float | None:
        lam = self.lam
        return None if np.isnan(lam).any() else float(lam[lam > 0].min(initial=np.inf))


@dataclasses.dataclass(frozen=True, repr=False)
class Lasso(L1Penalised):
    """Minimises mean((y − φᵀw)²) + λ‖w‖₁: eq. 4.1. scikit-learn's `alpha` is λ/2.

    Args:
        lam: λ, or one for each stage. By default 1.4·sd(y)·√(2·log(2d)/n) times each column's
            root mean square, and 0 on one-hot features.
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
        regression, penalty = samples.regression, self.penalty(samples)
        if not self.refit:
            return working_set.solve(regression, penalty, start, sparse_only=self.sparse_only)

        # A scan, so that the solver is compiled once for both fits.
        def solve(start: Solution, selecting: Array) -> tuple[Solution, Array]:
            chosen = jnp.where(selecting, penalty, least_squares_penalty(start.coef != 0))
            solution = working_set.solve(regression, chosen, start)
            return solution, solution.converged

        solution, converged = jax.lax.scan(solve, start, jnp.array([True, False]))
        return solution._replace(converged=jnp.all(converged))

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
