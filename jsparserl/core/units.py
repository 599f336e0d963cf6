"""Where a backward pass measures values from, and how it clips them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array
from jsparserl.core.model import Known
from jsparserl.regressors.base import Regressor


class Units(NamedTuple):
    """The pass works with the rewards r − origin, and clips targets to the `bounds`.

    The paper has 0 and [0, H], and so does every fit to rewards that span [0, 1]. A default penalty
    must not depend on the rewards' units, so with one the origin is the lowest reward, and the
    bounds follow the range.

    The data add an unknown reward to the target as it is. The pass then carries V − origin in
    place of V, so that the sum is the same.
    """

    origin: Array
    bounds: tuple[Array, Array]
    added_values: Array  # [H, 1]: what the origin takes from each stage's values
    added_weights: Array  # [H, d]: and from its weights

    @classmethod
    def of(cls, known: Known, regressor: Regressor) -> "Units":
        """For a prepared regressor."""
        constant, horizon = known.actions.constant_weights(), known.horizon
        origin, span = known.reward_units(linear=True)
        lowest = horizon * jnp.minimum(known.actions.reward_range()[0] - origin, 0)
        ours, papers = (origin, lowest, lowest + horizon * span), (0.0, *known.value_range(horizon))
        adapts = regressor.ignores_units(constant)
        origin, *bounds = jax.tree.map(lambda x, y: jnp.where(adapts, x, y), ours, papers)
        later = origin * jnp.arange(horizon - 1, -1, -1)[:, None]
        own = 0 * origin if known.rewards_known else origin
        added = later + own
        return cls(origin, (bounds[0] - own, bounds[1] - own), added, added * constant[None])
