"""The thresholded Lasso bandit of Ariu, Abe and Proutière (2022)."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jsparserl.agents.bandits.round_lasso import LassoState, RoundLasso
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.matrices import locate


@dataclasses.dataclass(frozen=True, repr=False)
class ThresholdedLasso(RoundLasso):
    """Plays greedily, and after each round t:

    1. fits the Lasso with scikit-learn's alpha = λ₀·√(2·log t·log d / t), where t and d count as
       at least 2 inside the logarithms;
    2. keeps the coefficients above 4·alpha in size, and of those the ones above
       4·alpha·√(number kept);
    3. refits them by least squares.

    Args:
        lam0: λ₀. By default 0.02 times the noise's standard deviation.
        tol: the violation of the optimality conditions that a fit may keep, as a share of its
            penalty.
    """

    lam0: Any = None
    penalties: ClassVar = {"lam0": 0.02}

    def update(
        self, key: Array, state: LassoState, features: jax.Array, reward: Array
    ) -> LassoState:
        t, log_dim = state.time, jnp.log(max(len(features), 2))
        alpha = self.lam0 * jnp.sqrt(2 * jnp.log(jnp.maximum(t, 2)) * log_dim / t)
        block, row = locate(features, len(state.weights))
        lasso = state.lasso.refit(block, row, reward, alpha * t, self.tol)

        kept = jnp.abs(lasso.coef) > 4 * alpha
        support = kept & (jnp.abs(lasso.coef) > 4 * alpha * jnp.sqrt(kept.sum(dtype=float)))
        stale = (lasso.rows > state.lasso.rows) | jnp.any(support != (state.weights != 0), axis=1)
        weights, converged = lasso.least_squares(support, stale, state.weights)
        return LassoState(lasso, weights, state.unconverged + ~(lasso.converged & converged))

    def report(self, state: LassoState) -> dict[str, Array]:
        return super().report(state) | {"lasso": state.lasso.coef.reshape(-1)}
