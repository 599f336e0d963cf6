"""The LASSO bandit of Bastani and Bayati (2020)."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from jsparserl.agents.bandits.online_lasso import OnlineLasso
from jsparserl.agents.bandits.protocol import BanditNeeds
from jsparserl.agents.bandits.round_lasso import LassoState, RoundLasso, log_rate
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.model import Context, Contexts, Pull
from jsparserl.core.bandit.policies import greedy

_H_PER_NOISE = 10.0


class _Arms(NamedTuple):
    forced: OnlineLasso  # the fits on forced rounds alone
    penalties: jax.Array  # [K]: of each arm's last fit on all its rounds


@dataclasses.dataclass(frozen=True, repr=False)
class LassoBandit(RoundLasso):
    """Gives each arm its own weights, and two Lasso fits: on its forced rounds, and on all.

    Rounds come in sweeps of K·q, and sweeps 1, 2, 4, 8, … force each arm q times, if it is
    available. Other rounds keep the arms whose forced estimate is within h/2 of the best, and play
    the best of them by the other estimate. A round refits only the arm that was played.

    On data the weights multiply the shared row, as in the paper. Where every arm has its own
    features, they multiply those. The defaults are in units of the noise's standard deviation σ.

    Args:
        q: the forced rounds of each arm in a sweep.
        h: the margin; by default 10σ.
        lam1: scikit-learn's alpha on forced rounds; by default σ/10.
        lam2: on all rounds, alpha is lam2·√((log t + log p)/t), for p weights an arm. By default
            σ/10.
        tol: the violation of the optimality conditions that a fit may keep, as a share of its
            penalty.
    """

    q: int = 1
    h: Any = None
    lam1: Any = None
    lam2: Any = None
    penalties: ClassVar = {"lam1": 0.1, "lam2": 0.1}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(q=checks.count("q", self.q, most=10**4))
        if self.h is not None:
            self._set(h=checks.number("h", self.h, least=0, strict=True))

    def prepare(self, known: Contexts, episodes: int) -> Self:
        return super().prepare(known, episodes)._with(h=self.h or _H_PER_NOISE * known.reward_unit)

    def needs(self, known: Contexts, episodes: int) -> BanditNeeds:
        return super().needs(known, episodes)._replace(whole_round=True)

    def init(self, key: Array, known: Contexts) -> LassoState:
        state = super().init(key, known)
        return state._replace(extra=_Arms(state.lasso, jnp.zeros(known.num_arms)))

    def act(self, key: Array, state: LassoState, context: Context) -> Array:
        rough = context.scores(state.extra.forced.coef)
        rough = jnp.where(context.available, rough, -jnp.inf)
        forced = self._forced(state) & context.available
        kept = jnp.where(forced.any(), forced, rough >= rough.max() - self.h / 2)
        return greedy(context.replace(offered=kept), state.weights)

    def update(self, key: Array, state: LassoState, pull: Pull, reward: Array) -> LassoState:
        (forced, penalties), arm = state.extra, pull.arm
        row, own = pull.context.vectors[arm], jnp.arange(len(penalties)) == arm
        forced = jax.lax.cond(
            self._forced(state)[arm],
            lambda fit: fit.refit(arm, row, pull.reward, self.lam1 * (fit.rows + own), self.tol),
            lambda fit: fit.replace(converged=jnp.bool_(True)),
            forced,
        )
        alpha = self.lam2 * log_rate(state.time, len(row))
        penalties = jnp.where(own, alpha * (state.lasso.rows + 1), penalties)
        lasso = state.lasso.refit(arm, row, pull.reward, penalties, self.tol)
        failed = ~(lasso.converged & forced.converged)
        return LassoState(lasso, lasso.coef, state.unconverged + failed, _Arms(forced, penalties))

    def _forced(self, state: LassoState) -> Array:
        """True for the arm, if any, that the coming round forces, [K]."""
        arms = len(state.weights)
        sweep, place = jnp.divmod(state.lasso.rows.sum(), arms * self.q)
        return (sweep & (sweep + 1) == 0) & (jnp.arange(arms) == place // self.q)

    def _blocks(self, known: Contexts) -> tuple[int, int]:
        return known.num_arms, known.blocks[1]
