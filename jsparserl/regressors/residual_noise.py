"""The default λ at the noise level of the residuals, for targets that vary far more than that."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node
from jsparserl.regressors.base import Fitted, Regressor, Solver
from jsparserl.regressors.rows import Rows, Samples
from jsparserl.regressors.solvers.design import Solution
from jsparserl.regressors.solvers.moments import Factor, Moments
from jsparserl.regressors.sparse import L1Penalised, default_lam

_LEAST_NOISE = 1e-3  # of sd(y): with no noise at all, λ must still select


class Noise(NamedTuple):
    """What is carried from fit to fit."""

    level: Array  # the noise level that the default rule was given
    factor: Factor  # of the last support


class AtResidualNoise(Node, Regressor):
    """Gives a regressor's default rule `multiple` times the deviation that a refit leaves.

    It needs rows with their Gram matrices.
    """

    regressor: L1Penalised
    multiple: Array

    def ignores_units(self, constant: Array) -> Array:
        return self.regressor.ignores_units(constant)

    def solver(self, rows: Rows) -> tuple[Solver, Noise]:
        assert rows.moments is not None
        moments: Moments = rows.moments
        # λ ignores a change as small as one feature makes, or it would enter and leave for ever.
        slack = jnp.minimum(default_lam(self.multiple, moments.dim, rows.size) ** 2 / 2, 0.1)

        def solve(samples: Samples, previous: Fitted) -> tuple[Array, Solution, Noise]:
            sums, variance = samples.regression.sums, samples.variance()

            def improve(carry: tuple[Solution, Noise], _: None) -> tuple[Any, None]:
                last, (level, factor) = carry
                spare = jnp.maximum(rows.size - jnp.sum(last.coef != 0) - len(moments.gram), 1)
                left = (variance - jnp.sum(factor.roughly(sums) * sums)) * rows.size / spare
                new = self.multiple * jnp.sqrt(jnp.maximum(left, _LEAST_NOISE**2 * variance))
                level = jnp.where(jnp.abs(new - level) < slack * level, level, new)
                found = self.regressor.fit(samples._replace(variance=lambda: level**2), last)
                is_same = jnp.all((found.coef != 0) == (last.coef != 0))
                factor = jax.lax.cond(
                    is_same, lambda: factor, lambda: moments.factor(found.coef != 0)
                )
                return (found, Noise(level, factor)), None

            # The first fit improves the estimate of the noise.
            found, noise = jax.lax.scan(improve, (previous.solution, previous.notes), length=2)[0]
            if not getattr(self.regressor, "refit", False):
                return found.coef, found, noise
            refit = samples.least_squares(noise.factor)
            return refit.coef, found._replace(converged=found.converged & refit.converged), noise

        return solve, Noise(jnp.zeros_like(rows.size), moments.factor(False))
