"""Linear Thompson sampling (Agrawal and Goyal, 2013)."""

import dataclasses

from jsparserl.agents.bandits.round_ridge import RidgeState, RoundRidge
from jsparserl.common import bits, checks
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.matrices import padded
from jsparserl.core.bandit.model import Context
from jsparserl.core.bandit.policies import greedy


@dataclasses.dataclass(frozen=True, repr=False)
class LinTS(RoundRidge):
    """Draws weights from N(w, v²·V⁻¹) each round, and plays greedily by them.

    V = XᵀX + ridge·I over the arms played so far, and w = V⁻¹Xᵀy. It makes no use of sparsity.

    Args:
        v: the scale of the draws; 0 plays greedily. By default that of `LinUCB`'s bonus.
        ridge: the penalty on ‖w‖².
    """

    v: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.v is not None:
            self._set(v=checks.number("v", self.v, least=0))

    def act(self, key: Array, state: RidgeState, context: Context) -> Array:
        v = self._uncertainty(state) if self.v is None else self.v
        # Drawn at the padded size: XLA would fuse the padding, and draw ten times more slowly.
        normals = bits.normals(key, padded(state.weights).shape)
        error = state.root.times(normals, transpose=True)[:, : state.weights.shape[1]]
        return greedy(context, state.weights + v * error)
