"""UCBVI: Azar, Osband and Munos (2017), Minimax Regret Bounds for Reinforcement Learning."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents.protocol import Oracles
from jsparserl.agents.rivals import value_iteration as vi
from jsparserl.agents.rivals.optimistic import Optimistic
from jsparserl.common.pytree import Array
from jsparserl.core.data.transitions import Episodes
from jsparserl.core.environment import Known
from jsparserl.features.base import Policy


class UCBVIState(NamedTuple):
    """What UCBVI carries."""

    rewards: vi.UnitRewards
    episodes: Array
    counts: jax.Array  # [S, S·A]
    earned: jax.Array | None  # [S·A], where the rewards are unknown


@dataclasses.dataclass(frozen=True, repr=False)
class UCBVI(Optimistic):
    """Optimistic value iteration on the empirical model. It ignores the features.

    Before each episode, with n = n(x, a) counted over all stages,

        Q_h = min(r + P̂·V_{h+1} + b_h, H − h + 1),

    and a pair that was never tried gets the bound. The paper also takes the minimum with the
    previous episode's Q, which would make a small bonus's mistakes permanent. An unknown r
    is estimated by the mean of its n rewards.

    The default bonus follows the spread of the values, so one outlying reward does not widen it.
    The "paper" bonus was checked only against others' restatements. An episode costs H·S²·A, and a
    seed keeps S²·A numbers. `record="values"` keeps the last V[H, S].

    Args:
        bonus: by default a practical form of the paper's Bernstein bonus, with no theorem:
            √(L·v/n) + L·g/(n + 1). Here v is the variance of r + V_{h+1}(x′), g is how far its mean
            lies below the best that it could be, and L = log(3 + the episodes so far)/6.
            A number c gives b_h = c·(1/√n + (H − h)/n), with b_H = 0; or with unknown rewards
            c·(ρ/√n + (H − h + ρ)/n), where ρ = 1 + 2·sd(r). "paper" is the Chernoff–Hoeffding
            bonus, b_h = 7·H·log(5·S·A·N·H/δ)/√n. Both are in units of the rewards' range.
        delta: δ of the paper's bonus.
    """

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> UCBVIState:
        return UCBVIState(
            vi.UnitRewards.of(known), episodes, vi.no_counts(known), vi.no_earnings(known)
        )

    def plan(self, key: Array, state: UCBVIState) -> tuple[Policy, int]:
        return self._solve(state).policy, 1

    def update(self, key: Array, state: UCBVIState, data: Episodes) -> UCBVIState:
        earned = vi.earned(state.earned, data, state.rewards)
        return state._replace(counts=vi.counted(state.counts, data), earned=earned)

    def report(self, state: UCBVIState) -> dict[str, Array]:
        return {"values": state.rewards.restore(self._solve(state).values)}

    def _solve(self, state: UCBVIState) -> vi.Greedy:
        rewards, visits = state.rewards, state.counts.sum(axis=0)
        horizon, share = len(rewards.lower_bounds), 1 / jnp.maximum(visits, 1)
        if state.earned is not None:
            rewards = rewards.estimated(state.earned * share)
        untried = np.ones(horizon), jnp.where(visits == 0, jnp.inf, 0)
        bonus: list[tuple[Array, Array]] = [untried]
        bernstein = None
        if self.bonus is None:
            level = jnp.log(3 + visits.sum() / horizon) / 6
            fast = level / (visits + 1)
            bernstein = level * share, fast, jnp.full(share.shape, rewards.noise**2)
            if state.earned is not None:
                bonus.append((np.ones(horizon), fast * jnp.maximum(1 - state.earned * share, 0)))
        elif isinstance(self.bonus, str):
            cells = 5.0 * rewards.table.size * horizon
            scale = 7 * horizon * jnp.log(cells * state.episodes / self.delta)
            bonus.append((jnp.full(horizon, scale), jnp.sqrt(share)))
        else:
            first, second = rewards.bonus_scales()
            bonus += [(self.bonus * first, jnp.sqrt(share)), (self.bonus * second, share)]
        model = state.counts * share[None]
        return vi.value_iteration(rewards, [model], *bonus, bernstein=bernstein)
