"""What the bandit learners that keep a ridge regression have in common."""

import dataclasses
import math
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp

from jsparserl.agents.bandits.protocol import BanditNeeds
from jsparserl.agents.bandits.units import RoundLearner, RoundState, SeenRewards
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.matrices import BlockMatrix, identity_times, locate, rounds_to_store
from jsparserl.core.bandit.model import Contexts

_SMALLEST_RIDGE, _FLOAT32_RIDGE = 1e-12, 1e-3  # of an arm's squared length


class RidgeFit(NamedTuple):
    """A ridge regression of the rewards."""

    root: BlockMatrix  # V⁻¹ = root·rootᵀ, which rounding cannot make indefinite
    weights: jax.Array  # [B, p]
    level: jax.Array  # [B, p]: the weights for a reward that is always 1
    squares: Array  # Σ ‖φ‖²

    def shifted(self, amount: Array) -> "RidgeFit":
        """Had every reward been higher by `amount`."""
        return self._replace(weights=self.weights + amount * self.level)


@dataclasses.dataclass(frozen=True, repr=False)
class RoundRidge(RoundLearner):
    """Keeps V = XᵀX + ridge·I and w = V⁻¹Xᵀy over the arms played. A subclass says how to act."""

    _: dataclasses.KW_ONLY
    ridge: float | None = None
    stored_rounds = 0  # not a parameter: `prepare` sets it

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ridge is not None:
            self._set(ridge=checks.number("ridge", self.ridge, least=0, strict=True))

    def prepare(self, known: Contexts, episodes: int) -> Self:
        prepared = super().prepare(known, episodes)
        square = prepared._largest_square(known)
        ridge = self.ridge or (1.0 if prepared.units is None else math.sqrt(square) / 2)
        if ridge < _SMALLEST_RIDGE * square:
            raise ValueError(
                f"ridge = {ridge:g} would be lost to rounding beside arms of squared length "
                f"{square:g}. Use at least {_SMALLEST_RIDGE * square:.1e}, or scale the arms down."
            )
        stored = rounds_to_store(prepared._blocks(known), episodes)
        return prepared._with(ridge=ridge, stored_rounds=stored)

    def needs(self, known: Contexts, episodes: int) -> BanditNeeds:
        # The root shrinks by subtraction, which cancels float32's digits in a long run.
        shrinks_little = (self.ridge or 1.0) >= _FLOAT32_RIDGE * self._largest_square(known)
        return BanditNeeds(float64=not (shrinks_little and known.sums_suit_float32(episodes)))

    def report(self, state: RoundState) -> dict[str, Array]:
        return self._restored(state.fit.weights, state.seen.origin)

    def _empty(self, known: Contexts) -> RidgeFit:
        zeros = jnp.zeros(self._blocks(known))
        root = identity_times(
            cast(float, self.ridge) ** -0.5, self._blocks(known), self.stored_rounds
        )
        return RidgeFit(root, zeros, zeros, jnp.zeros(()))

    def _learn(self, fit: RidgeFit, seen: SeenRewards, features: Array, reward: Array) -> RidgeFit:
        """Recursive least squares in Potter's form."""
        block, row = locate(features, len(fit.weights))
        root = fit.root.block(block)
        whitened = root.times(row, transpose=True)
        direction, variance = root.times(whitened), 1 + jnp.sum(whitened**2)

        def updated(weights: jax.Array, target: Array | float) -> jax.Array:
            error = target - jnp.sum(weights[block] * row)
            return weights.at[block].set(weights[block] + error / variance * direction)

        return RidgeFit(
            fit.root.add(block, direction, -whitened / (variance + jnp.sqrt(variance))),
            updated(fit.weights, reward),
            updated(fit.level, 1.0),
            fit.squares + jnp.sum(row**2),
        )

    def _uncertainty(self, state: RoundState) -> Array:
        """The u for which u²·V⁻¹ is about the covariance of w's error.

        Along directions that were played that error comes from the noise σ. Along the others it is
        θ itself, whose entries have about the size of the rewards over that of an arm.
        """
        seen, squares = state.seen, state.fit.squares
        theta = seen.size * jnp.sqrt(seen.rounds / jnp.where(squares > 0, squares, 1))
        return jnp.maximum(self.noise, jnp.sqrt(cast(float, self.ridge)) * theta)

    def _largest_square(self, known: Contexts) -> float:
        return known.largest_square() if self.units is None else self.units.width
