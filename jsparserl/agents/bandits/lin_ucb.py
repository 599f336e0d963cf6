"""LinUCB (Li, Chu, Langford and Schapire, 2010)."""

import dataclasses

import jax.numpy as jnp

from jsparserl.agents.bandits.round_ridge import RoundRidge
from jsparserl.agents.bandits.units import RoundState
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.matrices import row_sums
from jsparserl.core.bandit.model import Context
from jsparserl.core.bandit.policies import greedy

_WIDTH = 1.6


@dataclasses.dataclass(frozen=True, repr=False)
class LinUCB(RoundRidge):
    """Plays the arm that maximises φᵀw + bonus·√(φᵀV⁻¹φ), and makes no use of sparsity.

    V = XᵀX + ridge·I over the arms played so far, and w = V⁻¹Xᵀy.

    With neither `bonus` nor `ridge`, it works on standard columns with an intercept.

    Args:
        bonus: the width of the confidence interval; 0 plays greedily. The default is a practical
            one: 1.6 times the larger of the noise's standard deviation and √ridge times the
            rewards' size over the arms'.
        ridge: the penalty on ‖w‖². By default √p/2 on p standard columns, and 1 beside a `bonus`.
        scale: multiplies the default bonus. It has no units.
    """

    bonus: float | None = None
    with_units = ("bonus", "ridge")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bonus is not None:
            self._set(bonus=checks.number("bonus", self.bonus, least=0))

    def act(self, key: Array, state: RoundState, context: Context) -> Array:
        bonus = self.scale * _WIDTH * self._uncertainty(state) if self.bonus is None else self.bonus
        widths = jnp.sqrt(row_sums(state.fit.root.times(context.vectors, transpose=True) ** 2))
        return greedy(context, state.fit.weights, bonus * widths)
