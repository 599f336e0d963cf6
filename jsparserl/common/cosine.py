"""A cosine in plain arithmetic, which a CPU vectorises.

`jnp.cos` calls a scalar routine there, and would be most of a run on Fourier features.
"""

import math

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array


@jax.jit
def cos_of_turns(turns: Array) -> jax.Array:
    """cos(2π·turns), to within a few units of rounding."""
    return _small_sine(2 * math.pi * (0.25 - jnp.abs(turns - jnp.round(turns))))


def _small_sine(angle: Array) -> jax.Array:
    """By its series, for angles within about ±π/2."""
    square, series = angle * angle, 0.0
    for k in reversed(range(11 if angle.dtype == jnp.float64 else 7)):
        series = series * square + (-1) ** k / math.factorial(2 * k + 1)
    return jnp.clip(angle * series, -1, 1)  # rounding must not make an arccos of it NaN
