"""LSVI-UCB: Jin, Yang, Wang and Jordan (2020)."""

import dataclasses
import math
from typing import Any

from jsparserl.agents.rivals.lsvi import LSVI
from jsparserl.agents.rivals.optimistic import Optimistic
from jsparserl.core.model import Known


@dataclasses.dataclass(frozen=True, repr=False)
class LSVIUCB(LSVI, Optimistic):
    """Optimistic least-squares value iteration.

    From Provably Efficient Reinforcement Learning with Linear Function Approximation. With
    Λ = λI + Σ φφᵀ and w_h = Λ⁻¹·Σ φ·V_{h+1}(x′),

        Q_h = min(r + φᵀw_h + β_h·√(φᵀΛ⁻¹φ), H − h + 1).

    The paper has a Λ for each stage. Here all stages have the same dynamics, so the sums run over
    the steps of all stages. An unknown r, as in the paper and in a simulator, is added to the
    regression's target instead.

    Args:
        bonus: c in β_h = c·(H − h): a practical choice with no theorem. Unknown rewards add c·ρ,
            with ρ = 1 + 2·sd(r). "paper" is
            β_h = d·H·√log(2·d·N·H/δ), with the paper's unspecified constant set to 1. All are
            in units of the rewards' range.
        ridge: λ. By default (c·max |φⱼ|)², so that every value starts at its bound; with
            "paper", max ‖φ‖².
        schedule: when to refit. "episode" makes a rank-one update for each step. "doubling"
            refits after 1, 2, 4, … episodes, and a number is another factor than 2.
        delta: δ of the paper's bonus.
    """

    bonus: Any = 0.3

    def __post_init__(self) -> None:
        LSVI.__post_init__(self)
        Optimistic.__post_init__(self)

    def exploration(self, known: Known, episodes: int) -> tuple[bool, float]:
        if not isinstance(self.bonus, str):
            return False, self.bonus
        size = known.dim * known.horizon
        return True, size * math.sqrt(math.log(2 * size * episodes / self.delta))
