"""Gamma draws for posterior sampling. On a CPU they run far faster than `jax.random`'s."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits
from jsparserl.common.pytree import Array

_MOST_ROUNDS = 32  # each accepts with probability above 0.95


def _uniforms(key: Array, stream: Array, shape: tuple[int, ...]) -> list[Array]:
    """Two independent tables of numbers in (0, 1)."""
    counters = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    pair = bits.threefry(bits.key_bits(key), stream, counters)
    return [((words >> 9).astype(jnp.int32).astype(float) + 0.5) / 2**23 for words in pair]


def log_gammas(key: Array, shapes: Array) -> Array:
    """Logarithms of Gamma(shapes) draws, by the method of Marsaglia and Tsang.

    A draw is Gamma(a + 1)·U^(1/a), which for a small `a` underflows unless it stays a logarithm.
    """
    d = shapes.reshape(-1) + 2 / 3

    def unfinished(carry: Any) -> Array:
        return (carry[0] <= _MOST_ROUNDS) & jnp.isnan(carry[1]).any()

    def propose(carry: Any) -> Any:
        stream, accepted = carry
        first, second = _uniforms(key, stream, d.shape)
        x = math.sqrt(2) * jax.lax.erf_inv(2 * first - 1)
        y = x / jnp.sqrt(9 * d)
        log_cube = 3 * jnp.log1p(y)  # NaN, and so refused, if y < −1
        fits = jnp.log(second) < x**2 / 2 + d * (log_cube - y * (3 + y * (3 + y)))
        return stream + 1, jnp.where(jnp.isnan(accepted) & fits, log_cube, accepted)

    accepted = jax.lax.while_loop(unfinished, propose, (jnp.uint32(1), d * jnp.nan))[1]
    boost = jnp.log(_uniforms(key, np.uint32(0), d.shape)[0]) / shapes.reshape(-1)
    return (jnp.log(d) + accepted + boost).reshape(shapes.shape)
