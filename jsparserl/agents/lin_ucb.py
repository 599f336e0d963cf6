"""LinUCB (Li, Chu, Langford and Schapire, 2010), with one θ for all arms."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jsparserl.agents.round_protocol import BanditAgent, BanditNeeds
from jsparserl.bandit.history import History, empty_history, rows_to_store
from jsparserl.bandit.model import Context, Contexts, FiniteContexts
from jsparserl.bandit.policies import greedy
from jsparserl.common import checks
from jsparserl.common.pytree import Array

_SMALLEST_RIDGE = 1e-12  # of an arm's squared length


class LinUCBState(NamedTuple):
    """What the learner carries."""

    history: History
    weights: Array


@dataclasses.dataclass(frozen=True, repr=False)
class LinUCB(BanditAgent):
    """Plays the arm that maximises φᵀw + bonus·√(φᵀV⁻¹φ), and makes no use of sparsity.

    V = XᵀX + ridge·I over the arms played so far, and w = V⁻¹Xᵀy.

    Args:
        bonus: the width of the confidence interval; 0 plays greedily. By default the noise's
            standard deviation, a practical choice.
        ridge: the penalty on ‖w‖².
    """

    bonus: Any = None
    _: dataclasses.KW_ONLY
    ridge: float = 1.0
    stored_rounds = 0  # not a parameter: `prepare` sets it

    def __post_init__(self) -> None:
        if self.bonus is not None:
            self._set(bonus=checks.number("bonus", self.bonus, least=0))
        self._set(ridge=checks.number("ridge", self.ridge, least=0, strict=True))

    def init(self, key: Array, known: Contexts) -> LinUCBState:
        return LinUCBState(
            empty_history(known.dim, self.stored_rounds, self.ridge), jnp.zeros(known.dim)
        )

    def act(self, key: Array, state: LinUCBState, context: Context) -> Array:
        features = context.features
        variances = jnp.sum(features * state.history.inverse_times(features), axis=1)
        widths = self.bonus * jnp.sqrt(jnp.maximum(variances, 0))
        terms = features * state.weights[None]
        return greedy(terms.sum(axis=1) + widths, jnp.abs(terms).sum(axis=1) + widths)

    def update(
        self, key: Array, state: LinUCBState, features: jax.Array, reward: Array
    ) -> LinUCBState:
        solved = state.history.inverse_times(features)
        surprise = reward - jnp.sum(features * state.weights)
        weights = state.weights + solved * surprise / (1 + jnp.sum(features * solved))
        return LinUCBState(state.history.add(features), weights)

    def prepare(self, known: Contexts, episodes: int) -> Self:
        square: float = known.dim
        if isinstance(known, FiniteContexts):
            square = float((known.features**2).sum(axis=2).max())
        if self.ridge < _SMALLEST_RIDGE * square:
            raise ValueError(
                f"ridge = {self.ridge:g} would be lost to rounding beside arms of squared length "
                f"{square:g}. Use at least {_SMALLEST_RIDGE * square:.1e}, or scale the arms down."
            )
        bonus = known.reward_unit if self.bonus is None else self.bonus
        return self._with(bonus=bonus, stored_rounds=rows_to_store(known.dim, episodes))

    def needs(self, known: Contexts, episodes: int) -> BanditNeeds:
        # V⁻¹ shrinks by subtraction, which cancels most of float32's digits in a long run.
        return BanditNeeds(float64=True)

    def report(self, state: LinUCBState) -> dict[str, Array]:
        return {"weights": state.weights}
