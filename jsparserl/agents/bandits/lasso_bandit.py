"""The LASSO bandit of Bastani and Bayati (2020)."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jsparserl.agents.bandits.online_lasso import OnlineLasso
from jsparserl.agents.bandits.protocol import BanditNeeds
from jsparserl.agents.bandits.round_lasso import LassoState, RoundLasso, log_rate
from jsparserl.agents.bandits.units import RoundState, SeenRewards
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.model import Context, Contexts, Pull
from jsparserl.core.bandit.policies import greedy

_MARGIN = 10.0


@dataclasses.dataclass(frozen=True, repr=False)
class LassoBandit(RoundLasso):
    """Gives each arm its own weights, and two Lasso fits: on its forced rounds, and on all.

    Rounds come in sweeps of K·q, and sweeps 1, 2, 4, 8, … force each arm q times, if it is
    available. Other rounds keep the arms whose forced estimate is within h/2 of the best, and play
    the best of them by the other estimate. A round refits only the arm that was played.

    On data the weights multiply the shared row, as in the paper. Where every arm has its own
    features, they multiply those. With none of `h`, `lam1` and `lam2`, it works on standard
    columns with an intercept.

    Args:
        q: the forced rounds of each arm in a sweep.
        h: the margin; by default 10 times the larger of the rewards' size and the noise's
            standard deviation σ.
        lam1: scikit-learn's alpha on forced rounds; by default 0.4σ.
        lam2: on all rounds, alpha is lam2·√((log t + log p)/t), for p weights an arm. By default
            0.4σ.
        scale: multiplies the default penalties. It has no units.
        tol: the violation of the optimality conditions that a fit may keep, as a share of its
            penalty.
    """

    q: int = 1
    h: Any = None
    lam1: Any = None
    lam2: Any = None
    with_units = ("h", "lam1", "lam2")
    penalties: ClassVar = {"lam1": 0.4, "lam2": 0.4}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(q=checks.count("q", self.q, most=10**4))

    def needs(self, known: Contexts, episodes: int) -> BanditNeeds:
        return super().needs(known, episodes)._replace(whole_round=True)

    def act(self, key: Array, state: RoundState, context: Context) -> Array:
        seen, fit = state
        margin = _MARGIN * jnp.maximum(self.noise, seen.size) if self.h is None else self.h
        rough = jnp.where(context.available, context.scores(fit.forced.coef), -jnp.inf)
        forced = self._forced(fit) & context.available
        kept = jnp.where(forced.any(), forced, rough >= rough.max() - margin / 2)
        return greedy(context.replace(offered=kept), fit.weights)

    def _empty(self, known: Contexts) -> LassoState:
        fit = super()._empty(known)
        return fit._replace(forced=fit.lasso)

    def _learn(self, fit: LassoState, seen: SeenRewards, pull: Pull, reward: Array) -> LassoState:
        arm, row = pull.arm, pull.context.vectors[pull.arm]

        def refit(lasso: OnlineLasso, alpha: Array) -> OnlineLasso:
            penalty = alpha * (lasso.rows[arm] + 1)
            return lasso.refit(arm, row, reward, penalty, self.tol, others=False)

        forced = jax.lax.cond(
            self._forced(fit)[arm],
            lambda lasso: refit(lasso, self._penalty("lam1", seen)),
            lambda lasso: lasso.replace(converged=jnp.bool_(True)),
            fit.forced,
        )
        lasso = refit(fit.lasso, self._penalty("lam2", seen) * log_rate(seen.rounds, len(row)))
        failed = ~(lasso.converged & forced.converged)
        return LassoState(lasso, lasso.coef, fit.unconverged + failed, forced)

    def _forced(self, fit: LassoState) -> Array:
        """True for the arm, if any, that the coming round forces, [K]."""
        arms = len(fit.weights)
        sweep, place = jnp.divmod(fit.lasso.rows.sum(), arms * self.q)
        return (sweep & (sweep + 1) == 0) & (jnp.arange(arms) == place // self.q)

    def _blocks(self, known: Contexts) -> tuple[int, int]:
        return known.num_arms, super()._blocks(known)[1]
