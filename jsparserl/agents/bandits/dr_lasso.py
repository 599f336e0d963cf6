"""The doubly robust Lasso bandit of Kim and Paik (2019)."""

import dataclasses
import warnings
from typing import Any, ClassVar, Self

import jax.numpy as jnp

from jsparserl.agents.bandits.protocol import BanditNeeds
from jsparserl.agents.bandits.round_lasso import LassoState, RoundLasso, log_rate
from jsparserl.common import checks
from jsparserl.common.pytree import Array, matmul
from jsparserl.core.bandit.model import Context, Contexts, FiniteContexts, Pull
from jsparserl.core.bandit.policies import greedy, uniform

_FIRST_GREEDY_ROUND = 10
_CLIP_PER_NOISE = 6.0


@dataclasses.dataclass(frozen=True, repr=False)
class DRLasso(RoundLasso):
    """Regresses a doubly robust estimate of the arms' mean reward on their mean features x̄.

    Round t is uniform while t < 10, and then with probability explore·√((log t + log d)/t);
    otherwise it is greedy. If arm a had probability p and paid r, the target is
    x̄ᵀw + (r − φₐᵀw)/(K·p), clipped. scikit-learn's alpha is λ₀·√((log t + log d)/t).

    Args:
        explore: scales the probability of a uniform round.
        lam0: λ₀. By default the noise's standard deviation σ.
        clip: the largest size of a target. The authors use 3. By default 6σ, and at least half
            of the root mean square of the rewards so far.
        tol: the violation of the optimality conditions that a fit may keep, as a share of its
            penalty.
    """

    explore: float = 1.0
    lam0: Any = None
    clip: float | None = None
    penalties: ClassVar = {"lam0": 1.0}
    least_clip = 0.0  # not a parameter: `prepare` sets it

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(explore=checks.number("explore", self.explore, least=0))
        if self.clip is not None:
            self._set(clip=checks.number("clip", self.clip, least=0, strict=True))

    def prepare(self, known: Contexts, episodes: int) -> Self:
        if known.blocks[0] > 1 or (isinstance(known, FiniteContexts) and len(known.features) == 1):
            warnings.warn(
                "DRLasso learns from the mean of a round's arms, which cannot tell fixed arms "
                "apart, nor arms that share a row of data. Do not expect it to beat Uniform.",
                stacklevel=2,
            )
        least_clip = _CLIP_PER_NOISE * float(known.noise)
        return super().prepare(known, episodes)._with(least_clip=least_clip)

    def needs(self, known: Contexts, episodes: int) -> BanditNeeds:
        return super().needs(known, episodes)._replace(whole_round=True)

    def init(self, key: Array, known: Contexts) -> LassoState:
        return super().init(key, known)._replace(extra=jnp.zeros(()))  # the sum of squared rewards

    def act(self, key: Array, state: LassoState, context: Context) -> Array:
        share = jnp.minimum(1, self.explore * log_rate(state.time, state.weights.size))
        share = jnp.where(state.time < _FIRST_GREEDY_ROUND, 1, share)
        return share * uniform(context) + (1 - share) * greedy(context, state.weights)

    def update(self, key: Array, state: LassoState, pull: Pull, reward: Array) -> LassoState:
        t, shares, squares = state.time, uniform(pull.context), state.extra + pull.reward**2
        estimates = pull.context.scores(state.weights)
        surprise = (pull.reward - estimates[pull.arm]) * shares[pull.arm] / pull.probability
        default = jnp.maximum(self.least_clip, jnp.sqrt(squares / t) / 2)
        clip = default if self.clip is None else self.clip
        target = jnp.clip(matmul(shares, estimates) + surprise, -clip, clip)
        penalty = self.lam0 * log_rate(t, state.weights.size) * t
        lasso = state.lasso.refit(
            jnp.int32(0), pull.context.mean(shares), target, penalty, self.tol
        )
        return state.refitted(lasso)._replace(extra=squares)

    def _blocks(self, known: Contexts) -> tuple[int, int]:
        return 1, known.dim  # a mean of arms reaches into every block
