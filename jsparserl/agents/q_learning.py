"""Q-learning with UCB-Hoeffding: Jin, Allen-Zhu, Bubeck and Jordan (2018)."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp

from jsparserl.agents import value_iteration as vi
from jsparserl.agents.optimistic import Optimistic
from jsparserl.agents.protocol import Needs, Oracles
from jsparserl.common.pytree import Array
from jsparserl.datasets.forms import Episodes
from jsparserl.features.base import Policy
from jsparserl.mdp.model import Known


class QLearningState(NamedTuple):
    """What QLearningUCB carries."""

    known: Known
    episodes: Array
    q: Array  # [H, S, A], not clipped
    visits: Array  # [H, S, A]


@dataclasses.dataclass(frozen=True, repr=False)
class QLearningUCB(Optimistic):
    """Model-free optimistic Q-learning (Is Q-learning Provably Efficient?). It ignores features.

    Q_h starts at H − h + 1. On the t-th visit to (x, a) at stage h, with α = (H + 1)/(H + t),

        Q_h(x, a) ← (1 − α)·Q_h(x, a) + α·(r + V_{h+1}(x′) + b_h).

    V_h and the policy come from min(Q_h, H − h + 1).

    Args:
        bonus: c in b_h = c·(1/√t + (H − h)/t), with b_H = 0: a practical choice with no theorem.
            "paper" is b_h = √(H³·log(S·A·N·H/δ)/t), with the paper's unspecified constant set to
            1. Both are multiplied by the width of the rewards' range, if that is wider than [0, 1].
        delta: δ of the paper's bonus.
    """

    def needs(self, known: Known, episodes: int) -> Needs:
        # Q stops moving once α·error is below its last digit, which leaves it about eps·t too high.
        # That must stay well below the bonus, c/√t.
        scale = 1.0 if isinstance(self.bonus, str) else self.bonus
        stalls = jnp.finfo(jnp.float32).eps * episodes**1.5 > scale / 10
        return super().needs(known, episodes)._replace(float64=bool(stalls))

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> QLearningState:
        visits = jnp.zeros((known.horizon, *known.rewards.shape), int)
        return QLearningState(known, episodes, _bounds(known) + visits, visits)

    def plan(self, key: Array, state: QLearningState) -> tuple[Policy, Array]:
        return _clipped(state).policy, 1

    def update(self, key: Array, state: QLearningState, data: Episodes) -> QLearningState:
        known, horizon = state.known, state.known.horizon
        states, actions = data.states[0, 0], data.actions[0, 0]
        # Stage h reads V_{h+1} before stage h + 1 changes it, so all H steps can go at once.
        place = (jnp.arange(horizon), states[:-1], actions)
        following = jnp.append(_clipped(state).values[place[0][1:], states[1:-1]], 0)
        t = state.visits[place] + 1
        if isinstance(self.bonus, str):
            cells = float(known.rewards.size * horizon)
            bonus = horizon**1.5 * jnp.sqrt(jnp.log(cells * state.episodes / self.delta) / t)
        else:
            after = vi.steps_after(known)
            bonus = self.bonus * ((after > 0) / jnp.sqrt(t) + after / t)
        bonus *= vi.reward_span(known)
        error = known.rewards[place[1:]] + following + bonus - state.q[place]
        q = state.q.at[place].add((horizon + 1) / (horizon + t) * error)
        return state._replace(q=q, visits=state.visits.at[place].set(t))

    def report(self, state: QLearningState) -> dict[str, Array]:
        return {"values": _clipped(state).values}


def _bounds(known: Known) -> Array:
    return known.value_range(vi.steps_after(known) + 1)[1][:, None, None]


def _clipped(state: QLearningState) -> vi.Plan:
    return vi.greedy(state.known, jnp.minimum(state.q, _bounds(state.known)))
