"""Ridge regression, one row at a time: recursive least squares in Potter's form.

With Λ = λI + Σ φφᵀ it keeps a root R with Λ⁻¹ = RᵀR, which rounding cannot make indefinite.
"""

from typing import NamedTuple

import jax.numpy as jnp

from jsparserl.common.pytree import Array


class RidgeStep(NamedTuple):
    """What a new row φ changes."""

    feature: Array  # φ
    gain: Array  # the weights move by the row's error times this
    root_change: Array  # R grows by root_change·(RᵀRφ)ᵀ
    drop: Array  # Λ⁻¹ shrinks by drop·dropᵀ

    def updated(self, weights: Array, target: Array) -> Array:
        """The weights [d] after the row, or those [m, d] of m regressions with a target each."""
        error = target - jnp.sum(weights * jnp.broadcast_to(self.feature, weights.shape), axis=-1)
        return weights + jnp.outer(error, jnp.asarray(self.gain)).reshape(weights.shape)


def ridge_step(feature: Array, whitened: Array, direction: Array) -> RidgeStep:
    """The step for φ, given Rφ and RᵀRφ. The caller keeps R, in whatever form suits it."""
    variance = 1 + jnp.sum(whitened**2)
    deviation = jnp.sqrt(variance)
    root_change = -whitened / (variance + deviation)
    return RidgeStep(feature, direction / variance, root_change, direction / deviation)
