"""Q-learning with UCB-Hoeffding: Jin, Allen-Zhu, Bubeck and Jordan (2018)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents.protocol import Needs, Oracles
from jsparserl.agents.rivals import value_iteration as vi
from jsparserl.agents.rivals.optimistic import Optimistic
from jsparserl.common import lanes
from jsparserl.common.pytree import Array, add_at, look_up
from jsparserl.core.data.transitions import Episodes
from jsparserl.core.environment import Known
from jsparserl.features.base import Policy

_DEFAULT_BONUS = 0.1


class QLearningState(NamedTuple):
    """What QLearningUCB carries."""

    rewards: vi.UnitRewards
    episodes: Array
    q: jax.Array  # [H, S, A], not clipped; −∞ for an action that is not available
    visits: jax.Array  # [H, S, A]


@dataclasses.dataclass(frozen=True, repr=False)
class QLearningUCB(Optimistic):
    """Model-free optimistic Q-learning (Is Q-learning Provably Efficient?). It ignores features.

    Q_h starts at H − h + 1. On the t-th visit to (x, a) at stage h, with α = (H + 1)/(H + t),

        Q_h(x, a) ← (1 − α)·Q_h(x, a) + α·(r + V_{h+1}(x′) + b_h).

    The policy is greedy for Q_h, and V_h = min(max Q_h, H − h + 1). An unknown r is the reward
    of that visit.

    As in its paper, it clips only V, and acts on the unclipped Q. An episode costs H·S·A, which is
    also a seed's memory. From about 2,000 episodes, and later with a large bonus, it needs float64,
    because float32 loses its steps. `record="values"` keeps the last V[H, S].

    Args:
        bonus: c in b_h = c·(1/√t + (H − h)/t), with b_H = 0: a practical choice with no theorem.
            With unknown rewards it is c·(ρ/√t + (H − h + ρ)/t), where ρ = 1 + 2·sd(r).
            The default is c = 0.1, with sd(r)/√t added.
            "paper" is b_h = √(H³·log(S·A·N·H/δ)/t), with the paper's unspecified constant set to
            1. All are in units of the rewards' range.
        delta: δ of the paper's bonus.
    """

    def needs(self, known: Known, episodes: int) -> Needs:
        # Q stops moving once α·error is below its last digit, which leaves it about eps·t too high.
        # That must stay well below the bonus, c/√t.
        scale = 1.0 if isinstance(self.bonus, str) else self._scale()
        stalls = jnp.finfo(jnp.float32).eps * episodes**1.5 > scale / 10
        needs = super().needs(known, episodes)
        return needs._replace(float64=needs.float64 or bool(stalls))

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> QLearningState:
        visits = jnp.zeros((known.horizon, *known.available.shape), int)
        rewards = vi.UnitRewards.of(known)
        q = jnp.where(known.available[None], rewards.upper_bounds[:, None, None], -jnp.inf)
        return QLearningState(rewards, episodes, q, visits)

    def plan(self, key: Array, state: QLearningState) -> tuple[Policy, int]:
        return vi.greedy(state.rewards, state.q).policy, 1

    def update(self, key: Array, state: QLearningState, data: Episodes) -> QLearningState:
        rewards, (horizon, size, choices) = state.rewards, state.q.shape
        states, actions = data.states[0, 0], data.actions[0, 0]
        # Stage h reads V_{h+1} before stage h + 1 changes it, so all H steps can go at once.
        rows = (np.arange(horizon, dtype=np.int32) * size + states[:-1]) * choices
        place, ahead = rows + actions, rows[None] + np.arange(choices, dtype=np.int32)[:, None]
        q, next_q, t = jax.lax.optimization_barrier(
            (look_up(state.q, place), look_up(state.q, ahead), look_up(state.visits, place) + 1)
        )
        following = jnp.append(jnp.minimum(lanes.largest(next_q), rewards.upper_bounds)[1:], 0)
        if isinstance(self.bonus, str):
            cells = float(state.q.size)
            bonus = horizon**1.5 * jnp.sqrt(jnp.log(cells * state.episodes / self.delta) / t)
        else:
            slow, fast = rewards.bonus_scales()
            noise = rewards.noise if self.bonus is None else 0
            bonus = (self._scale() * slow + noise) / jnp.sqrt(t) + self._scale() * fast / t
        paid: Array = look_up(rewards.table, states[:-1] * choices + actions)
        paid = paid if data.rewards_known else rewards.scaled(data.rewards[0, 0])
        change = (horizon + 1) / (horizon + t) * (paid + following + bonus - q)
        return state._replace(
            q=add_at(state.q.ravel(), place, jax.lax.optimization_barrier(change)).reshape(
                state.q.shape
            ),
            visits=add_at(state.visits.ravel(), place, jnp.ones_like(t)).reshape(state.q.shape),
        )

    def report(self, state: QLearningState) -> dict[str, Array]:
        rewards, best = state.rewards, vi.greedy(state.rewards, state.q).values
        return {"values": rewards.restore(jnp.minimum(best, rewards.upper_bounds[:, None]))}

    def _scale(self) -> float:
        return _DEFAULT_BONUS if self.bonus is None else self.bonus
