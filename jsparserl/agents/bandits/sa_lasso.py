"""The sparsity-agnostic Lasso bandit of Oh, Iyengar and Zeevi (2021)."""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp

from jsparserl.agents.bandits.round_lasso import LassoState, RoundLasso
from jsparserl.agents.bandits.units import SeenRewards
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.matrices import locate


@dataclasses.dataclass(frozen=True, repr=False)
class SALasso(RoundLasso):
    """Plays greedily, and after each round t refits the Lasso on the arms that it has played.

    scikit-learn's alpha is λ₀·√((4·log t + 2·log d)/t), where d counts as at least 2.

    Args:
        lam0: λ₀, on the raw columns. By default 0.2 times the noise's standard deviation, on
            standard columns with an intercept.
        scale: multiplies the default λ₀. It has no units.
        tol: the violation of the optimality conditions that a fit may keep, as a share of its
            penalty.
    """

    lam0: Any = None
    with_units = ("lam0",)
    penalties: ClassVar = {"lam0": 0.2}

    def _learn(
        self, fit: LassoState, seen: SeenRewards, features: Array, reward: Array
    ) -> LassoState:
        t, log_dim = seen.rounds, jnp.log(max(len(features), 2))
        alpha = self._penalty("lam0", seen) * jnp.sqrt((4 * jnp.log(1.0 * t) + 2 * log_dim) / t)
        block, row = locate(features, len(fit.weights))
        return fit.refitted(fit.lasso.refit(block, row, reward, alpha * t, self.tol))
