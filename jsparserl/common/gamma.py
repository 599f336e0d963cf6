"""Gamma draws that are the same at either precision. On a CPU they beat `jax.random`'s speed."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, lanes
from jsparserl.common.pytree import Array

_MOST_ROUNDS = 32  # each accepts with probability above 0.95


def log_gammas(key: Array, shapes: Array) -> Array:
    """Logarithms of Gamma(shapes) draws, by the method of Marsaglia and Tsang.

    A draw is Gamma(a + 1)·U^(1/a), which for a small `a` underflows unless it stays a logarithm.
    """
    return _log_gammas(bits.key_bits(key), shapes.reshape(-1)).reshape(shapes.shape)


@lanes.seeds_last
def _log_gammas(key: Array, shapes: Array) -> Array:
    d, counters = shapes + 2 / 3, jnp.arange(len(shapes), dtype=jnp.uint32)[:, None]

    def uniforms(stream: Array | np.uint32) -> list[Array]:
        pair = bits.threefry(key[:, None], stream, counters)
        return [((half >> 9).astype(jnp.int32).astype(float) + 0.5) / 2**23 for half in pair]

    def earliest(carry: Any) -> Array:
        _, accepted, latest = carry
        return jnp.where(jnp.isnan(accepted), latest, accepted)

    def unfinished(carry: Any) -> Array:
        return (carry[0] <= _MOST_ROUNDS) & jnp.isnan(earliest(carry)).any()

    # A proposal is merged one round later: XLA does not vectorise an update in place.
    def propose(carry: Any) -> Any:
        first, second = uniforms(carry[0])
        x = math.sqrt(2) * jax.lax.erf_inv(2 * first - 1)
        y = x / jnp.sqrt(9 * d)
        log_cube = 3 * jnp.log1p(y)  # NaN, and so refused, if y < −1
        fits = jnp.log(second) < x**2 / 2 + d * (log_cube - y * (3 + y * (3 + y)))
        return carry[0] + 1, earliest(carry), jnp.where(fits, log_cube, jnp.nan)

    boost = jnp.log(uniforms(np.uint32(0))[0]) / shapes
    none = jnp.full_like(boost, jnp.nan)
    accepted = earliest(jax.lax.while_loop(unfinished, propose, (jnp.uint32(1), none, none)))
    return jnp.log(d) + accepted + boost
