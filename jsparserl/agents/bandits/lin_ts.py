"""Linear Thompson sampling (Agrawal and Goyal, 2013)."""

import dataclasses

from jsparserl.agents.bandits.round_ridge import RoundRidge
from jsparserl.agents.bandits.units import RoundState
from jsparserl.common import bits, checks
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.matrices import padded
from jsparserl.core.bandit.model import Context
from jsparserl.core.bandit.policies import greedy

_WIDTH = 0.5


@dataclasses.dataclass(frozen=True, repr=False)
class LinTS(RoundRidge):
    """Draws weights from N(w, v²·V⁻¹) each round, and plays greedily by them.

    V = XᵀX + ridge·I over the arms played so far, and w = V⁻¹Xᵀy. It makes no use of sparsity.

    With neither `v` nor `ridge`, it works on standard columns with an intercept.

    Args:
        v: the scale of the draws; 0 plays greedily. By default half of the larger of the noise's
            standard deviation and √ridge times the rewards' size over the arms'.
        ridge: the penalty on ‖w‖². By default √p/2 on p standard columns, and 1 beside a `v`.
        scale: multiplies the default v. It has no units.
    """

    v: float | None = None
    with_units = ("v", "ridge")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.v is not None:
            self._set(v=checks.number("v", self.v, least=0))

    def act(self, key: Array, state: RoundState, context: Context) -> Array:
        v = self.scale * _WIDTH * self._uncertainty(state) if self.v is None else self.v
        # Drawn at the padded size: XLA would fuse the padding, and draw ten times more slowly.
        normals = bits.normals(key, padded(state.fit.weights).shape)
        error = state.fit.root.times(normals)[:, : state.fit.weights.shape[1]]
        return greedy(context, state.fit.weights + v * error)
