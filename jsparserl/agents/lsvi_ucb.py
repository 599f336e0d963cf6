"""LSVI-UCB: Jin, Yang, Wang and Jordan (2020)."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp

from jsparserl.agents import value_iteration as vi
from jsparserl.agents.lsvi import LSVI, LSVIState
from jsparserl.agents.optimistic import Optimistic
from jsparserl.common.pytree import Array, matmul
from jsparserl.mdp.model import Known


@dataclasses.dataclass(frozen=True, repr=False)
class LSVIUCB(LSVI, Optimistic):
    """Optimistic least-squares value iteration.

    From Provably Efficient Reinforcement Learning with Linear Function Approximation. With
    Λ = λI + Σ φφᵀ and w_h = Λ⁻¹·Σ φ·V_{h+1}(x′),

        Q_h = min(r + φᵀw_h + β_h·√(φᵀΛ⁻¹φ), H − h + 1).

    The paper learns the rewards and has a Λ for each stage. Here the rewards are known and all
    stages have the same dynamics, so the sums run over the steps of all stages.

    Args:
        bonus: c in β_h = c·(H − h): a practical choice with no theorem. "paper" is
            β_h = d·H·√log(2·d·N·H/δ), with the paper's unspecified constant set to 1. Both are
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

    def exploration(self, known: Known, episodes: int) -> tuple[float | str, float]:
        size = known.dim * known.horizon
        return self.bonus, size * math.sqrt(math.log(2 * size * episodes / self.delta))

    def perturbation(self, key: Array, state: LSVIState) -> Array:
        return jnp.sqrt(state.fit.leverage)

    def report(self, state: LSVIState) -> dict[str, Array]:
        values = self.solve(None, state).values
        following = jnp.concatenate([values[1:], jnp.zeros_like(values[:1])])
        rewards, known = state.rewards, state.known
        after, constant = vi.steps_after(known.horizon), known.actions.constant_weights()
        weights = matmul(following, state.fit.psi)
        if state.fit.theta is not None:
            weights, after = weights + state.fit.theta[None], after + 1
        shift = jnp.outer(jnp.asarray(after), jnp.asarray(constant))
        weights = rewards.span * weights + rewards.origin * shift
        return {"values": rewards.restore(values), "weights": weights}
