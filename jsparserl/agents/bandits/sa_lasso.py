"""The sparsity-agnostic Lasso bandit of Oh, Iyengar and Zeevi (2021)."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jsparserl.agents.bandits.round_lasso import LassoState, RoundLasso
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.matrices import locate


@dataclasses.dataclass(frozen=True, repr=False)
class SALasso(RoundLasso):
    """Plays greedily, and after each round t refits the Lasso on the arms that it has played.

    scikit-learn's alpha is λ₀·√((4·log t + 2·log d)/t), where d counts as at least 2.

    Args:
        lam0: λ₀. By default 0.8 times the noise's standard deviation.
        tol: the violation of the optimality conditions that a fit may keep, as a share of its
            penalty.
    """

    lam0: Any = None
    penalties: ClassVar = {"lam0": 0.8}

    def update(
        self, key: Array, state: LassoState, features: jax.Array, reward: Array
    ) -> LassoState:
        t = state.time
        alpha = self.lam0 * jnp.sqrt((4 * jnp.log(t) + 2 * jnp.log(max(len(features), 2))) / t)
        block, row = locate(features, len(state.weights))
        return state.refitted(state.lasso.refit(block, row, reward, alpha * t, self.tol))
