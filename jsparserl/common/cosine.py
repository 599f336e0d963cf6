"""A cosine in plain arithmetic, which a CPU vectorises. `jnp.cos` calls a scalar routine."""

import math

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array


@jax.jit
def cos_of_turns(turns: Array) -> jax.Array:
    """cos(2π·turns), to within a few units of rounding."""
    angle = 2 * math.pi * (0.25 - jnp.abs(turns - jnp.round(turns)))  # its sine is that cosine
    square, series = angle * angle, 0.0
    for k in reversed(range(11 if angle.dtype == jnp.float64 else 6)):
        series = series * square + (-1) ** k / math.factorial(2 * k + 1)
    return angle * series
