"""LinUCB (Li, Chu, Langford and Schapire, 2010)."""

import dataclasses

import jax.numpy as jnp

from jsparserl.agents.bandits.round_ridge import RidgeState, RoundRidge
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.matrices import row_sums
from jsparserl.core.bandit.model import Context
from jsparserl.core.bandit.policies import greedy


@dataclasses.dataclass(frozen=True, repr=False)
class LinUCB(RoundRidge):
    """Plays the arm that maximises φᵀw + bonus·√(φᵀV⁻¹φ), and makes no use of sparsity.

    V = XᵀX + ridge·I over the arms played so far, and w = V⁻¹Xᵀy.

    Args:
        bonus: the width of the confidence interval; 0 plays greedily. The default is a practical
            one: the larger of the noise's standard deviation and √(ridge·Σ r²/Σ ‖φ‖²) over the
            rounds so far.
        ridge: the penalty on ‖w‖².
    """

    bonus: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bonus is not None:
            self._set(bonus=checks.number("bonus", self.bonus, least=0))

    def act(self, key: Array, state: RidgeState, context: Context) -> Array:
        bonus = self._uncertainty(state) if self.bonus is None else self.bonus
        widths = jnp.sqrt(row_sums(state.root.times(context.vectors) ** 2))
        return greedy(context, state.weights, bonus * widths)
