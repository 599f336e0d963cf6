"""The thresholded Lasso bandit of Ariu, Abe and Proutière (2022)."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jsparserl.agents.round_protocol import BanditAgent, BanditNeeds
from jsparserl.bandit.history import rows_to_store
from jsparserl.bandit.model import Context, Contexts, GaussianContexts
from jsparserl.bandit.online_lasso import OnlineLasso, empty_lasso, least_squares, refit_lasso
from jsparserl.bandit.policies import linear_greedy
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.lasso.working_set import TOLERANCE

_LAM0_PER_NOISE = 0.02

# Beyond these, float32 sums cannot certify a fit on Gaussian contexts.
_FLOAT32_ROUNDS = 4096
_FLOAT32_VIOLATION = 1e-4


class ThresholdedState(NamedTuple):
    """What the learner carries."""

    lasso: OnlineLasso
    weights: Array
    unconverged: Array


@dataclasses.dataclass(frozen=True, repr=False)
class ThresholdedLasso(BanditAgent):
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
    _: dataclasses.KW_ONLY
    tol: float = TOLERANCE
    stored_rounds = 0  # not a parameter: `prepare` sets it

    def __post_init__(self) -> None:
        if self.lam0 is not None:
            self._set(lam0=checks.number("lam0", self.lam0, least=0, strict=True))
        self._set(tol=checks.number("tol", self.tol, least=0, most=1, strict=True))

    def init(self, key: Array, known: Contexts) -> ThresholdedState:
        lasso = empty_lasso(known.dim, self.stored_rounds)
        return ThresholdedState(lasso, jnp.zeros(known.dim), jnp.int32(0))

    def act(self, key: Array, state: ThresholdedState, context: Context) -> Array:
        return linear_greedy(context.features, state.weights)

    def update(
        self, key: Array, state: ThresholdedState, features: jax.Array, reward: Array
    ) -> ThresholdedState:
        t, log_dim = state.lasso.rows + 1.0, jnp.log(max(len(features), 2))
        alpha = self.lam0 * jnp.sqrt(2 * jnp.log(jnp.maximum(t, 2)) * log_dim / t)
        lasso = refit_lasso(state.lasso, features, reward, 2 * alpha, self.tol)
        kept = jnp.abs(lasso.coef) > 4 * alpha
        support = kept & (jnp.abs(lasso.coef) > 4 * alpha * jnp.sqrt(kept.sum(dtype=float)))
        refit = least_squares(lasso, support)
        failed = ~(lasso.converged & refit.converged)
        return ThresholdedState(lasso, refit.coef, state.unconverged + failed)

    def prepare(self, known: Contexts, episodes: int) -> Self:
        lam0 = self.lam0 or _LAM0_PER_NOISE * known.reward_unit
        return self._with(lam0=lam0, stored_rounds=rows_to_store(known.dim, episodes))

    def needs(self, known: Contexts, episodes: int) -> BanditNeeds:
        # Where arms repeat, their sums round the same way each time and their columns collide.
        benign = isinstance(known, GaussianContexts) and episodes <= _FLOAT32_ROUNDS
        delicate = self.tol * self.lam0 < _FLOAT32_VIOLATION * max(1, float(known.noise))
        return BanditNeeds(float64=delicate or not benign)

    def report(self, state: ThresholdedState) -> dict[str, Array]:
        return {
            "weights": state.weights,
            "support": state.weights != 0,
            "lasso": state.lasso.coef,
            "unconverged": state.unconverged,
        }
