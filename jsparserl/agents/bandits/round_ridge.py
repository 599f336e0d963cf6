"""What the bandit learners that keep a ridge regression have in common."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jsparserl.agents.bandits.protocol import BanditAgent, BanditNeeds
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.matrices import BlockMatrix, identity_times, locate, rounds_to_store
from jsparserl.core.bandit.model import Contexts
from jsparserl.regressors.solvers.recursive import ridge_step

_SMALLEST_RIDGE, _FLOAT32_RIDGE = 1e-12, 1e-3  # of an arm's squared length


class RidgeState(NamedTuple):
    """What the learner carries."""

    root: BlockMatrix  # V⁻¹ = rootᵀ·root
    weights: jax.Array  # [B, p]
    squares: Array  # Σ r² and Σ ‖φ‖²


@dataclasses.dataclass(frozen=True, repr=False)
class RoundRidge(BanditAgent):
    """Keeps V = XᵀX + ridge·I and w = V⁻¹Xᵀy over the arms played. A subclass says how to act."""

    _: dataclasses.KW_ONLY
    ridge: float = 1.0
    stored_rounds, noise = 0, 0.0  # not parameters: `prepare` sets them

    def __post_init__(self) -> None:
        self._set(ridge=checks.number("ridge", self.ridge, least=0, strict=True))

    def prepare(self, known: Contexts, episodes: int) -> Self:
        square = known.largest_square()
        if self.ridge < _SMALLEST_RIDGE * square:
            raise ValueError(
                f"ridge = {self.ridge:g} would be lost to rounding beside arms of squared length "
                f"{square:g}. Use at least {_SMALLEST_RIDGE * square:.1e}, or scale the arms down."
            )
        stored = rounds_to_store(known.blocks, episodes)
        return self._with(stored_rounds=stored, noise=float(known.noise))

    def needs(self, known: Contexts, episodes: int) -> BanditNeeds:
        # The root shrinks by subtraction, which cancels float32's digits in a long run.
        shrinks_little = self.ridge >= _FLOAT32_RIDGE * known.largest_square()
        return BanditNeeds(float64=not (shrinks_little and known.sums_suit_float32(episodes)))

    def init(self, key: Array, known: Contexts) -> RidgeState:
        root = identity_times(self.ridge**-0.5, known.blocks, self.stored_rounds)
        return RidgeState(root, jnp.zeros(known.blocks), jnp.zeros(2))

    def update(
        self, key: Array, state: RidgeState, features: jax.Array, reward: Array
    ) -> RidgeState:
        block, row = locate(features, len(state.weights))
        root = state.root.block(block)
        whitened = root.times(row)
        direction = root.times(whitened, transpose=True)
        step = ridge_step(row, whitened, direction)
        return RidgeState(
            state.root.add(block, step.root_change, direction),
            state.weights.at[block].set(step.updated(state.weights[block], reward)),
            state.squares + jnp.stack([reward**2, jnp.sum(row**2)]),
        )

    def report(self, state: RidgeState) -> dict[str, Array]:
        return {"weights": state.weights.reshape(-1)}

    def _uncertainty(self, state: RidgeState) -> Array:
        """The u for which u²·V⁻¹ covers w's error.

        Along directions that were played that error comes from the noise σ. Along the others it is
        θ itself, whose entries have a mean square of about Σ r²/Σ ‖φ‖².
        """
        rewards, arms = state.squares
        return jnp.maximum(self.noise, jnp.sqrt(self.ridge * rewards / jnp.where(arms, arms, 1)))
