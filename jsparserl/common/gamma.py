"""Gamma, Dirichlet and normal draws with the seeds last. They are the same at either precision.

On a CPU they beat `jax.random`'s speed. The barriers keep XLA from fusing their arithmetic into a
transposition, where it would not be vectorised.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, lanes
from jsparserl.common.pytree import Array

_GROUP = 8  # draws that share one more proposal in each round: over 95% need none
_MOST_ROUNDS = 64


def normals(key: Array, shape: tuple[int, ...]) -> Array:
    """The numbers of `bits.normals`."""
    size = math.prod(shape)

    @lanes.seeds_last
    def draw(key: Any) -> Array:
        halves = [bits.as_normal(half) for half in _uniforms(key, np.uint32(0), ((size + 1) // 2,))]
        return jnp.concatenate(jax.lax.optimization_barrier(halves))

    return draw(tuple(bits.key_bits(key)))[:size].reshape(shape)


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
        masses = jax.lax.optimization_barrier(jnp.exp(logs - logs.max(axis=0, keepdims=True)))
        return masses * jax.lax.optimization_barrier(1 / lanes.total(masses))[None]

    return draw(tuple(bits.key_bits(key)), shapes)


def _log_gammas(key: Any, shapes: Array) -> jax.Array:
    *layout, seeds = shapes.shape
    size = math.prod(layout)
    padded = jnp.pad(
        shapes.reshape(size, seeds), ((0, -size % _GROUP), (0, 0)), constant_values=1
    ).reshape(_GROUP, -1, seeds)
    d, places = jax.lax.optimization_barrier(padded + 2 / 3), np.arange(_GROUP)[:, None, None]

    def retry(carry: Any) -> Any:
        turn, logs, waiting = carry
        chosen = places == waiting[None]
        own = jax.lax.optimization_barrier(lanes.total(jnp.where(chosen, d, 0)))
        logs = jnp.where(chosen, _proposal(key, turn, own)[None], logs)
        return turn + 1, logs, first_refused(logs)

    def first_refused(logs: Array) -> Array:
        indices = [jnp.where(jnp.isnan(row), place, _GROUP) for place, row in enumerate(logs)]
        return functools.reduce(jnp.minimum, indices)

    first = _proposal(key, np.uint32(1), d)
    logs = jax.lax.while_loop(
        lambda carry: (carry[0] <= _MOST_ROUNDS) & (carry[2] < _GROUP).any(),
        retry,
        (jnp.uint32(2), first, first_refused(first)),
    )[1]
    logs += jnp.log(d) + jnp.log(_uniforms(key, np.uint32(0), d.shape[:-1])[0]) / padded
    logs = jax.lax.optimization_barrier(logs)
    return logs.reshape(-1, logs.shape[-1])[:size].reshape(*layout, -1)


def _proposal(key: Any, stream: Any, d: Array) -> jax.Array:
    """log(a Gamma(d + ⅓) draw / d), or NaN where it is refused."""
    first, second = _uniforms(key, stream, d.shape[:-1])
    x = bits.as_normal(first)
    y = x / jnp.sqrt(9 * d)
    log_cube = 3 * jnp.log1p(y)  # NaN, and so refused, if y < −1
    fits = jnp.log(second) < x**2 / 2 + d * (log_cube - y * (3 + y * (3 + y)))
    return jax.lax.optimization_barrier(jnp.where(fits, log_cube, jnp.nan))


def _uniforms(key: Any, stream: Any, shape: tuple[int, ...]) -> list[Array]:
    counters = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(*shape, 1)
    pair = bits.threefry(
        [jnp.expand_dims(half, range(len(shape))) for half in key], stream, counters
    )
    return [((half >> 9).astype(jnp.int32).astype(float) + 0.5) / 2**23 for half in pair]
