"""RLSVI: Osband, Van Roy and Wen (2016)."""

import dataclasses
import math
from typing import Any

import jax

from jsparserl.agents import value_iteration as vi
from jsparserl.agents.lsvi import LSVI, LSVIState
from jsparserl.common import bits
from jsparserl.common.pytree import Array
from jsparserl.mdp.model import Known


@dataclasses.dataclass(frozen=True, repr=False)
class RLSVI(LSVI):
    """Randomised least-squares value iteration.

    From Generalization and Exploration via Randomized Value Functions. With Λ = λI + Σ φφᵀ over
    the steps of all stages, each phase draws for h = H…1

        w_h ~ N(Λ⁻¹·Σ φ·V_{h+1}(x′), σ_h²·Λ⁻¹),  Q_h = r + φᵀw_h,

    and clips Q_h to [0, H − h + 1].

    Args:
        noise: c in σ_h = c·(H − h): a practical choice with no theorem. "paper" is
            σ_h² = S·H³·log(2·H·S·A·N)/2, after the tabular analysis of Russo (2019). Both are
            in units of the rewards' range.
        ridge: λ. By default (c·max |φⱼ|)², so that the first draws span the values' range; with
            "paper", max ‖φ‖².
        schedule: when to refit and draw. "episode" makes a rank-one update for each step.
            "doubling" refits after 1, 2, 4, … episodes, and a number is another factor than 2.
    """

    noise: Any = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(noise=vi.scale_or_paper("noise", self.noise))

    def exploration(self, known: Known, episodes: int) -> tuple[float | str, float]:
        logarithm = math.log(2 * known.horizon * known.available.size * episodes)
        return self.noise, math.sqrt(known.num_states * known.horizon**3 * logarithm / 2)

    def perturbation(self, key: Array, state: LSVIState) -> Array:
        known = state.known
        normals = bits.normals(key, (known.horizon, known.dim))
        return jax.vmap(known.actions.design(None).predict)(state.fit.spread(normals))
