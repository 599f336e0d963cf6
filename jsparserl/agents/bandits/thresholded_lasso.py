"""The thresholded Lasso bandit of Ariu, Abe and Proutière (2022)."""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp

from jsparserl.agents.bandits.round_lasso import LassoState, RoundLasso
from jsparserl.agents.bandits.units import RoundState, SeenRewards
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

    Of several least-squares solutions it takes the shortest, with the columns scaled to unit
    length. The penalty lies below the noise, so the Lasso is dense, and is solved by warm-started
    FISTA on XᵀX. A coefficient within the tolerance of a threshold can fall on either side, so set
    `tol=1e-6` to compare single runs with another implementation. `record="lasso"` keeps the last
    fit before thresholding, and `result.unconverged` counts the rounds in which either fit fell
    short.

    Args:
        lam0: λ₀, on the raw columns. By default 0.04 times the noise's standard deviation, on
            standard columns with an intercept.
        scale: multiplies the default λ₀. It has no units.
        tol: the violation of the optimality conditions that a fit may keep, as a share of its
            penalty.
    """

    lam0: Any = None
    with_units = ("lam0",)
    penalties: ClassVar = {"lam0": 0.04}

    def report(self, state: RoundState) -> dict[str, Array]:
        lasso = self._restored(state.fit.lasso.coef, state.seen.origin)["weights"]
        return super().report(state) | {"lasso": lasso}

    def _learn(
        self, fit: LassoState, seen: SeenRewards, features: Array, reward: Array
    ) -> LassoState:
        t, log_dim = seen.rounds, jnp.log(max(len(features), 2))
        rate = jnp.sqrt(2 * jnp.log(jnp.maximum(t, 2.0)) * log_dim / t)
        alpha = self._penalty("lam0", seen) * rate
        block, row = locate(features, len(fit.weights))
        lasso = fit.lasso.refit(block, row, reward, alpha * t, self.tol)

        kept = jnp.abs(lasso.coef) > 4 * alpha
        support = kept & (jnp.abs(lasso.coef) > 4 * alpha * jnp.sqrt(kept.sum(dtype=float)))
        stale = (lasso.rows > fit.lasso.rows) | jnp.any(support != (fit.weights != 0), axis=1)
        stale |= self.centres & seen.doubled  # the origin has moved
        weights, converged = lasso.least_squares(support, stale, fit.weights)
        return LassoState(lasso, weights, fit.unconverged + ~(lasso.converged & converged))
