"""Gamma, Dirichlet and normal draws in bulk. They are the same at either precision.

On a CPU they beat `jax.random`'s speed. The barriers split their arithmetic into short kernels,
which XLA vectorises and a core overlaps.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, lanes
from jsparserl.common.pytree import Array
from jsparserl.common.workarounds import BARRIERS_HOLD

_GROUP = 16  # draws that share one more proposal in each round: over 95% need none
_MOST_ROUNDS = 64
_alone = jax.lax.optimization_barrier


def normals(key: Array, shape: tuple[int, ...]) -> jax.Array:
    """The numbers of `bits.normals`, in more kernels that together take less time."""
    size = math.prod(shape)
    pair = _uniforms(bits.key_bits(key), np.uint32(0), jnp.arange((size + 1) // 2, dtype=np.uint32))
    halves = _alone([bits.as_normal(half) for half in pair])
    return jnp.concatenate(halves)[:size].reshape(shape)


def log_gammas(key: Array, shapes: Array) -> Array:
    """Logarithms of Gamma(shapes) draws, by the method of Marsaglia and Tsang.

    A draw is Gamma(a + 1)·U^(1/a), which for a small `a` underflows unless it stays a logarithm.
    """
    return lanes.seeds_last(_log_gammas)(tuple(bits.key_bits(key)), shapes)


def dirichlets(key: Array, shapes: Array) -> Array:
    """A Dirichlet draw for each column of `shapes`."""

    @lanes.seeds_last
    def draw(key: Any, shapes: Array) -> Array:
        logs = _log_gammas(key, shapes)
        masses = _alone(jnp.exp(logs - _alone(lanes.largest(logs))[None]))
        return _alone(masses * _alone(1 / lanes.total(masses))[None])

    return draw(tuple(bits.key_bits(key)), shapes)


def _log_gammas(key: Any, shapes: Array) -> jax.Array:
    *layout, seeds = shapes.shape
    size, places = math.prod(layout), np.arange(_GROUP)[:, None, None]
    padding = (0, -size % _GROUP), (0, 0)
    padded = _alone(jnp.pad(shapes.reshape(size, seeds), padding, constant_values=1))
    padded = padded.reshape(_GROUP, -1, seeds)

    def retry(carry: Any) -> Any:
        turn, logs, waiting = carry
        chosen = places == waiting[None]
        own = _alone(lanes.total(jnp.where(chosen, padded, 0)))
        logs = jnp.where(chosen, _proposal(key, turn, own)[None], logs)
        return turn + 1, logs, first_refused(logs)

    def first_refused(logs: Array) -> Array:
        indices = [jnp.where(jnp.isnan(row), place, _GROUP) for place, row in enumerate(logs)]
        return functools.reduce(jnp.minimum, indices)

    first = _proposal(key, np.uint32(1), padded)
    logs = jax.lax.while_loop(
        lambda carry: (carry[0] <= _MOST_ROUNDS) & (carry[2] < _GROUP).any(),
        retry,
        (jnp.uint32(2), first, first_refused(first)),
    )[1]
    return logs.reshape(-1, logs.shape[-1])[:size].reshape(*layout, -1)


def _proposal(key: Any, stream: Any, shapes: Array) -> jax.Array:
    """The logarithm of a Gamma(shapes) draw, or NaN where it is refused."""
    counters = jnp.arange(math.prod(shapes.shape[:-1]), dtype=np.uint32).reshape(
        *shapes.shape[:-1], 1
    )
    key = [jnp.expand_dims(half, range(shapes.ndim - 1)) for half in key]
    first, second = _uniforms(key, stream, counters)
    x, d = _alone(bits.as_normal(_alone(first))), shapes + 2 / 3
    y = _alone(x * jax.lax.rsqrt(9 * d))
    log_cube = _alone(3 * jnp.log1p(y))  # NaN, and so refused, if y < −1
    # A uniform number that fell below the chance of acceptance is uniform there: it gives U too.
    log_u = _alone(jnp.log(second) - (x**2 / 2 + d * (log_cube - y * (3 + y * (3 + y)))))
    return _alone(jnp.where(log_u < 0, jnp.log(d) + log_cube + log_u / shapes, jnp.nan))


def _uniforms(key: Any, stream: Any, counters: Array) -> tuple[Array, Array]:
    """Two for each counter. A kernel has one result, so as a complex one the cipher runs once."""
    pair = bits.threefry(key, stream, counters)
    first, second = (((x >> 9).astype(jnp.int32).astype(float) + 0.5) / 2**23 for x in pair)
    if not BARRIERS_HOLD:
        return first, second
    both = _alone(jax.lax.complex(first, second))
    return both.real, both.imag
