"""The group Lasso (Yuan and Lin, 2006), which keeps or drops whole groups of features."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.pytree import Array
from jsparserl.regressors.rows import Samples
from jsparserl.regressors.solvers.design import Solution
from jsparserl.regressors.solvers.fista import fista, grouped
from jsparserl.regressors.sparse import L1Penalised

_MOST_ITERATIONS = 10_000


@dataclasses.dataclass(frozen=True, repr=False)
class GroupLasso(L1Penalised):
    """Minimises mean((y − φᵀw)²) + λ·Σ_g ‖w_g‖₂ by FISTA. skglm's `alpha` is λ/2.

    Args:
        lam: λ, or one for each stage. By default every column is scaled to a root mean square of
            1, and a group of k has the Lasso's default times 1 + √((k − 1)/(2·log(2d))).
        groups: a label for each of the d features, such as a number or a name.

    >>> GroupLasso(2.5, groups=[0, 0])([[1, 0], [0, 1]], [3, 4]).round(1).tolist()
    [1.5, 2.0]
    """

    groups: Any = dataclasses.field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.ndim(self.groups) != 1:
            raise ValueError(f"groups must have a label for each feature, got {self.groups!r}")
        self._set(groups=np.unique(self.groups, return_inverse=True)[1])

    def fit(self, samples: Samples, start: Solution) -> Solution:
        regression, groups, dim = samples.regression, self.groups, len(self.groups)
        if dim != regression.dim:
            raise ValueError(f"groups must have d = {regression.dim} labels, got {dim}")

        def totals(values: Array) -> Array:
            return jax.ops.segment_sum(values, groups, dim)[groups]

        def largest(values: Array) -> Array:
            return jax.ops.segment_max(values, groups, dim)[groups]

        is_default, sizes = jnp.isnan(self.lam[0]), jnp.sqrt(regression.mean_squares())
        units = jnp.where(is_default & (sizes > 0), sizes, 1)
        widening = 1 + jnp.sqrt((totals(jnp.ones(dim)) - 1) / (2 * math.log(2 * dim)))
        penalty = largest(self.penalty(samples) / units) * jnp.where(is_default, widening, 1)
        scales = largest(sizes / units)
        rounding = 100 * jnp.finfo(sizes.dtype).eps * regression.target_size() * scales
        coef, iterations = fista(
            lambda coef: regression.gradient(regression.predict(coef / units)) / units,
            2 * scales**2,
            penalty,
            start.coef * units,
            jnp.maximum(penalty / 100, rounding),
            np.asarray(_MOST_ITERATIONS),
            accelerate=True,
            penalised=grouped(lambda coef: jnp.sqrt(totals(coef**2))),
        )
        fitted = regression.predict(coef := coef / units)
        converged = (iterations < _MOST_ITERATIONS) & jnp.isfinite(coef).all()
        return Solution(coef, fitted, regression.gradient(fitted), iterations, converged)
