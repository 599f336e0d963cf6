"""LSVI-UCB: Jin, Yang, Wang and Jordan (2020)."""

import dataclasses
import math

from jsparserl.agents.rivals.lsvi import LSVI, Exploration
from jsparserl.agents.rivals.optimistic import Optimistic
from jsparserl.core.environment import Known


@dataclasses.dataclass(frozen=True, repr=False)
class LSVIUCB(LSVI, Optimistic):
    """Optimistic least-squares value iteration.

    From Provably Efficient Reinforcement Learning with Linear Function Approximation. With
    Λ = λI + Σ φφᵀ and w_h = Λ⁻¹·Σ φ·V_{h+1}(x′),

        Q_h = min(r + φᵀw_h + β_h·√(φᵀΛ⁻¹φ), H − h + 1).

    The paper has a Λ for each stage. Here all stages have the same dynamics, so the sums run over
    the steps of all stages. An unknown r, as in the paper and in a simulator, is added to the
    regression's target instead.

    Rewards are scaled to span [0, 1], and sd(r) is a reward's largest standard deviation in those
    units. A practical bonus is no confidence bound, so unlucky first rewards can end the exploring.
    The "paper" bonus was checked only against others' restatements. On raw features, a shift of the
    rewards is absorbed only if some combination of the features is constant.

    `record=` offers the last "weights" [H, d], the "intercepts" that no constant feature can hold,
    and on a table the "values" [H, S], in your own units. The weights are fitted to optimistic
    values, but do not hold their own stage's bonus.

    On a table, an episode costs H·d·(d + S·A) by rank-one updates, and a seed keeps d² numbers.
    With a `schedule`, a refit costs d²·(d + S·A), and a seed keeps d·(d + S·A) + S²·A. The default
    one-hot features cost what `UCBVI` does. All other features need float64, because float32 loses
    the widths.

    In a simulator, it stores the next states that it has seen, N·H·A·d numbers for a seed, and each
    plan refits to all of them. So with "episode" the time grows with N². There:

    - V is 0 after a termination, so once an episode has ended the rewards are scaled but not
      shifted.
    - Without a `reward_range`, it is optimistic only up to the largest reward that it has seen.
    - ρ is 1, or the range seen over the range stated if that is more.
    - Each plan takes the features' units from the states seen so far. With `state_features`, each
      action has its own intercept.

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
