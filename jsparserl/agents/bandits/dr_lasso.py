"""The doubly robust Lasso bandit of Kim and Paik (2019)."""

import dataclasses
from typing import Any, ClassVar, Self, cast

import jax.numpy as jnp
import numpy as np

from jsparserl.agents.bandits.protocol import BanditNeeds
from jsparserl.agents.bandits.round_lasso import LassoState, RoundLasso, log_rate
from jsparserl.agents.bandits.units import RoundState, SeenRewards
from jsparserl.common import checks
from jsparserl.common.pytree import Array, matmul
from jsparserl.core.bandit.model import Context, Contexts, FiniteContexts, GaussianContexts, Pull
from jsparserl.core.bandit.policies import greedy, uniform
from jsparserl.features.units import ColumnUnits

_FIRST_GREEDY_ROUND = 10
_FAINTEST = 1e-6


@dataclasses.dataclass(frozen=True, repr=False)
class DRLasso(RoundLasso):
    """Regresses a doubly robust estimate of the arms' mean reward on their mean features x̄.

    Round t is uniform while t < 10, and then with probability explore·√((log t + log d)/t);
    otherwise it is greedy. If arm a had probability p and paid r, the target is
    x̄ᵀw + (r − φₐᵀw)/(K·p), clipped. scikit-learn's alpha is λ₀·√((log t + log d)/t).

    With neither `lam0` nor `clip`, it works on x̄'s standard columns with an intercept. It refuses
    a bandit where x̄ says nothing of which arm is better.

    Args:
        explore: scales the probability of a uniform round.
        lam0: λ₀. By default 0.6 times the noise's standard deviation σ.
        clip: the largest size of a target. The authors use 3. By default the larger of σ
            and the rewards' size.
        scale: multiplies the default λ₀. It has no units.
        tol: the violation of the optimality conditions that a fit may keep, as a share of its
            penalty.
    """

    explore: float = 1.0
    lam0: Any = None
    clip: float | None = None
    with_units = ("lam0", "clip")
    penalties: ClassVar = {"lam0": 0.6}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(explore=checks.number("explore", self.explore, least=0))

    def prepare(self, known: Contexts, episodes: int) -> Self:
        if not _mean_tells_columns_apart(known):
            raise ValueError(
                "DRLasso learns from the mean of a round's arms, and on this bandit that mean "
                "cannot tell which arm is better, as with fixed arms or arms that share a row of "
                "data. Use SALasso, ThresholdedLasso or LinUCB."
            )
        return super().prepare(known, episodes)

    def needs(self, known: Contexts, episodes: int) -> BanditNeeds:
        return super().needs(known, episodes)._replace(whole_round=True)

    def act(self, key: Array, state: RoundState, context: Context) -> Array:
        t, weights = state.seen.rounds + 1, state.fit.weights
        share = jnp.minimum(1, self.explore * log_rate(t, weights.size))
        share = jnp.where(t < _FIRST_GREEDY_ROUND, 1, share)
        return share * uniform(context) + (1 - share) * greedy(context, weights)

    def _learn(self, fit: LassoState, seen: SeenRewards, pull: Pull, reward: Array) -> LassoState:
        t, shares = seen.rounds, uniform(pull.context)
        estimates = pull.context.scores(fit.lasso.coef)
        surprise = (reward - estimates[pull.arm]) * shares[pull.arm] / pull.probability
        clip = jnp.maximum(self.noise, seen.size) if self.clip is None else self.clip
        target = jnp.clip(matmul(shares, estimates) + surprise, -clip, clip)
        penalty = self._penalty("lam0", seen) * log_rate(t, fit.weights.size) * t
        row = pull.context.mean(shares)
        return fit.refitted(fit.lasso.refit(jnp.int32(0), row, target, penalty, self.tol))

    def _units(self, known: Contexts) -> ColumnUnits:
        if isinstance(known, FiniteContexts):
            return _units_of_mean(known)
        units = known.units()
        return units.replace(gain=units.gain / cast(GaussianContexts, known).mean_size())


def _units_of_mean(known: FiniteContexts) -> ColumnUnits:
    """The mean's units. Where it varies only by rounding, it counts as constant."""
    units = ColumnUnits.of(known.features.mean(axis=1), known.probabilities)
    return units.replace(gain=units.gain * (_FAINTEST * units.gain < known.units().gain))


def _mean_tells_columns_apart(known: Contexts) -> bool:
    """Whether most columns that differ between arms have a mean that varies in a way of its own."""
    if isinstance(known, GaussianContexts):
        return known.mean_size() > 0
    if not isinstance(known, FiniteContexts):
        return False
    shown = known.features[known.probabilities > 0]
    differs = np.ptp(shown, axis=1).any(axis=0)
    means = _units_of_mean(known).standard(shown.mean(axis=1))[:, :-1][:, differs]
    # Columns that are equal up to their sign have the same fingerprint, and constant ones have 0.
    prints = np.abs(np.random.default_rng(0).normal(size=len(means)) @ means).round(9)
    values, counts = np.unique(prints, return_counts=True)
    return 2 * np.sum((counts == 1) & (values > 0)) >= len(prints)
