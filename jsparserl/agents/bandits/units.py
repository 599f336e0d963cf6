"""What keeps the bandit learners' defaults free of the units of rewards and columns.

A learner that was given no number with units sees standard columns and an intercept, and measures
rewards from their mean. One that was given such a number sees both as they are.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp

from jsparserl.agents.bandits.protocol import BanditAgent
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.model import Context, Contexts
from jsparserl.features.units import ColumnUnits, with_levels


@dataclasses.dataclass(frozen=True, repr=False)
class Standardising(BanditAgent):
    """Shows a subclass its contexts in standard units, unless the user's numbers are about them."""

    _: dataclasses.KW_ONLY
    scale: float = 1.0
    with_units: ClassVar[tuple[str, ...]]  # the parameters that have units; None by default
    # Not parameters: `prepare` sets them.
    units = None
    constant = None  # [p]: weights that add 1 to every score, or zeros
    noise = 0.0

    def __post_init__(self) -> None:
        self._set(scale=checks.number("scale", self.scale, least=0, strict=True))

    def prepare(self, known: Contexts, episodes: int) -> Self:
        prepared = self._with(noise=float(known.noise))
        if any(getattr(self, name) is not None for name in self.with_units):
            return prepared
        return prepared._with(units=self._units(known), constant=known.constant_weights())

    def view(self, context: Context) -> Context:
        if self.units is None:
            return context
        return context.replace(vectors=self.units.standard(context.vectors))

    @property
    def centres(self) -> bool:
        """Whether it has an intercept, and so can move the rewards' origin."""
        return self.units is not None and self.units.intercept

    def _units(self, known: Contexts) -> ColumnUnits:
        return known.units()

    def _blocks(self, known: Contexts) -> tuple[int, int]:
        """The shape of the weights, [B, p]."""
        return known.blocks[0], known.blocks[1] + self.centres

    def _restored(self, weights: Array, origin: Array | float) -> dict[str, Array]:
        """Weights [B, p] for the rewards minus `origin`, in the user's units."""
        intercepts = jnp.zeros(len(weights))
        if self.units is not None:
            weights, intercepts = self.units.restore(weights)
            weights, intercepts = with_levels(weights, intercepts + origin, self.constant)
        return {"weights": weights.reshape(-1), "intercepts": intercepts}


class SeenRewards(NamedTuple):
    """A summary of the rewards so far."""

    rounds: Array
    mean: Array
    scatter: Array  # the sum of their squared distances from the mean
    origin: Array  # what the learner measures them from
    size: Array  # the most that their root mean square about it has been

    @property
    def doubled(self) -> Array:
        """Whether their number is a power of 2."""
        return self.rounds & (self.rounds - 1) == 0

    def including(self, reward: Array, centres: bool) -> "SeenRewards":
        """After one more. With `centres`, the origin moves to the mean in rounds 1, 2, 4, …"""
        rounds = self.rounds + 1
        mean = self.mean + (reward - self.mean) / rounds
        scatter = self.scatter + (reward - self.mean) * (reward - mean)
        origin = jnp.where(centres & self._replace(rounds=rounds).doubled, mean, self.origin)
        size = jnp.sqrt(scatter / rounds + (mean - origin) ** 2)
        return SeenRewards(rounds, mean, scatter, origin, jnp.maximum(size, self.size))


class RoundState(NamedTuple):
    """What a learner that updates every round carries."""

    seen: SeenRewards
    fit: Any


@dataclasses.dataclass(frozen=True, repr=False)
class RoundLearner(Standardising):
    """Learns after every round, from rewards that are measured from `SeenRewards.origin`.

    Fits shrink towards that origin, so an arm that was never played is expected to pay what the
    learner has been earning.
    """

    def init(self, key: Array, known: Contexts) -> RoundState:
        return RoundState(SeenRewards(jnp.int32(0), *jnp.zeros(4)), self._empty(known))

    def update(self, key: Array, state: RoundState, features: Any, reward: Array) -> RoundState:
        seen, fit = state.seen.including(reward, self.centres), state.fit
        if self.centres:
            fit = fit.shifted(state.seen.origin - seen.origin)
        return RoundState(seen, self._learn(fit, seen, features, reward - seen.origin))

    def _empty(self, known: Contexts) -> Any:
        """The fit to no data. `fit.shifted(c)` is the fit had every reward been higher by c."""
        raise NotImplementedError

    def _learn(self, fit: Any, seen: SeenRewards, features: Any, reward: Array) -> Any:
        """The fit after a round, which `seen` includes."""
        raise NotImplementedError
