"""LSVI-UCB: Jin, Yang, Wang and Jordan (2020)."""

import dataclasses
import math

from jsparserl.agents.rivals.lsvi import LSVI, Exploration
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
            with ρ = 1 + 2·sd(r). The default is c = 0.1, with 2.5·sd(r) added. "paper" is
            β_h = d·H·√log(2·d·N·H/δ), with the paper's unspecified constant set to 1. All are
            in units of the rewards' range.
        ridge: λ, on the raw features. By default c² on standard columns with an intercept, so
            that every value starts at its bound; with "paper", max ‖φ‖² on the raw ones.
        schedule: when to refit: "episode", "doubling" for after 1, 2, 4, … episodes,
            or another factor than 2. By default "episode" on a table, and 1.05 in a simulator.
        delta: δ of the paper's bonus.
    """

    def __post_init__(self) -> None:
        LSVI.__post_init__(self)
        Optimistic.__post_init__(self)

    def exploration(self, known: Known, episodes: int) -> Exploration:
        if self.bonus is None:
            return Exploration(0.1, noise=2.5)
        if not isinstance(self.bonus, str):
            return Exploration(self.bonus)
        size = known.dim * known.horizon
        return Exploration(
            size * math.sqrt(math.log(2 * size * episodes / self.delta)), papers=True
        )
