"""The rewards' units, which no default may depend on."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, namespace
from jsparserl.core.environment import Known
from jsparserl.regressors.base import Regressor


def reward_units(known: Known, *, linear: bool) -> tuple[Array, Array, Array]:
    """The rewards' origin, their lowest value from it, and the span of their range.

    The origin is the lowest reward. A `linear` learner can move it there only if its features hold
    a constant; otherwise it is 0, and the range is widened to reach it.
    """
    (lowest, highest), xp = known.actions.reward_range(), namespace(known)
    origin = xp.where(known.actions.constant_weights().any(), lowest, 0) if linear else lowest
    lowest = xp.minimum(lowest - origin, 0)
    return origin, lowest, xp.maximum(highest - origin, 0) - lowest


class Units(NamedTuple):
    """A backward pass works with the rewards r − origin, and clips targets to the `bounds`.

    The paper has 0 and [0, H], and so does every fit to rewards that span [0, 1]. A default penalty
    must not depend on the rewards' units, so with one the origin is the lowest reward, and the
    bounds follow the range.

    The data add an unknown reward to the target as it is. The pass then carries V − origin in
    place of V, so that the sum is the same. A simulator's fit has an intercept, so there it is
    enough that the bounds `drift`.
    """

    origin: Array
    bounds: tuple[Array, Array]
    drift: Array  # what the bounds gain for each step that follows
    added_values: Array  # [H, 1]: what the origin takes from each stage's values
    added_weights: Array  # [H, d]: and from its weights

    @classmethod
    def of(cls, known: Known, regressor: Regressor, data: Any = None) -> "Units":
        """For a prepared regressor. A simulator's `data` tell whether its episodes can end."""
        constant, horizon = known.actions.constant_weights(), known.horizon
        (origin, lowest, span), drift = reward_units(known, linear=True), jnp.zeros(())
        if data is not None and not known.is_finite:
            endless = ~jnp.any(data.terminated & (data.weights() > 0))
            drift, lowest, span = (
                jnp.where(endless, moved, fixed)
                for moved, fixed in zip(
                    reward_units(known, linear=False), (0, lowest, span), strict=True
                )
            )
        ours = origin, drift, horizon * lowest, horizon * (lowest + span)
        papers, adapts = (0.0, 0.0, *known.value_range(horizon)), regressor.ignores_units(constant)
        origin, drift, *bounds = jax.tree.map(lambda x, y: jnp.where(adapts, x, y), ours, papers)
        later = origin * jnp.arange(horizon - 1, -1, -1)[:, None]
        own = 0 * origin if known.rewards_known else origin
        added = later + own
        return cls(origin, (bounds[0] - own, bounds[1] - own), drift, added, added * constant[None])

    def bounds_at(self, steps_after: Array) -> tuple[Array, Array]:
        """The bounds on the value of so many steps."""
        return self.bounds[0] + steps_after * self.drift, self.bounds[1] + steps_after * self.drift
