"""Multinomial draws that stay exact for int64 totals. They need float64.

`jax.random.binomial` loses its acceptance test to cancellation above 1e13 and returns floats.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.bits import key_bits, threefry
from jsparserl.common.pytree import Array, add_at, look_up

_SMALL_MEAN = 10.0
_LONGEST_SEARCH = 96  # a mean under 10 passes this with probability below 1e-55
_ATTEMPTS_PER_OUTCOME = 96  # each is accepted with probability above 0.7

_EXACT_TAILS = np.array(
    [math.lgamma(k + 1) - (k + 0.5) * math.log(k + 1) + k + 1 for k in range(10)]
) - 0.5 * math.log(2 * math.pi)


def _uniform(keys: Array, counter: Array, lanes: Array) -> Array:
    high, low = threefry(keys, counter.astype(jnp.uint32), lanes)
    return (high.astype(float) * 2.0**20 + (low >> 12).astype(float) + 0.5) * 2.0**-52


def _stirling_tail(k: Array) -> Array:
    """log k! minus Stirling's approximation at k + 1."""
    inverse = 1 / (k + 1)
    square = inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680)))
    for small, exact in enumerate(_EXACT_TAILS):
        series = jnp.where(k == small, exact, series)
    return series


def _by_inversion(u: Array, n: Array, p: Array) -> Array:
    """A binomial with a small mean, by walking up the distribution function from 0."""
    odds = p / (1 - p)

    def advance(carry: Any) -> Any:
        k, drawn, mass, rest = carry
        drawn = drawn + (rest > 0)
        mass = mass * odds * jnp.maximum(n - k, 0) * (1 / (k + 1))
        return k + 1, drawn, mass, jnp.where(mass > 0, rest - mass, 0)

    def unfinished(carry: Any) -> Array:
        return (carry[0] < _LONGEST_SEARCH) & jnp.any(carry[3] > 0)

    def search() -> Array:
        mass = jnp.exp(n * jnp.log1p(-p))
        return jax.lax.while_loop(unfinished, advance, (0.0, jnp.zeros_like(n), mass, u - mass))[1]

    drawn = jax.lax.cond(jnp.any(n * p > 0), search, lambda: jnp.zeros_like(n))
    return jnp.minimum(drawn, n).astype(int)


def _by_rejection(u: Array, v: Array, n: Array, p: Array) -> Array:
    """One attempt at a binomial with a large mean, or −1.

    It is Hörmann's (1993) transformed rejection, with every term taken relative to the mode.
    """
    deviation = jnp.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * p
    mode, edge = jnp.floor((n + 1) * p), 0.5 - jnp.abs(u - 0.5)
    step = jnp.floor((2 * a / edge + b) * (u - 0.5) + (n * p - mode + 0.5))
    k = mode + step
    log_ratio = (
        step * jnp.log(p * (n - k + 1) / ((1 - p) * (k + 1)))
        - (mode + 0.5) * jnp.log1p(step / (mode + 1))
        - (n - mode + 0.5) * jnp.log1p(-step / (n - mode + 1))
        + (_stirling_tail(mode) + _stirling_tail(n - mode))
        - (_stirling_tail(k) + _stirling_tail(n - k))
    )
    height = v * (2.83 + 5.1 / b) * deviation / (a / edge**2 + b)
    accepted = (k >= 0) & (k <= n) & (jnp.log(height) <= log_ratio)
    return jnp.where(accepted, mode.astype(int) + step.astype(int), -1)


@jax.custom_batching.custom_vmap
def _split(keys: Array, lanes: Array, totals: Array, shares: Array) -> Array:
    """Multinomials as chains of binomials: keys [2, L], lanes and totals [L], shares [K, L].

    Each lane moves to its next outcome as soon as an attempt is accepted. Waiting for all lanes
    at every outcome would take several times as many attempts.
    """
    outcomes, width = shares.shape
    everyone = jnp.arange(width, dtype=jnp.int32)

    def attempt(carry: Any) -> Any:
        attempts, outcome, rest, counts = carry
        place = jnp.minimum(outcome, outcomes - 1) * width + everyone
        share = look_up(shares, place)
        n, p = rest.astype(float), jnp.abs(share)
        u, v = _uniform(keys[:, None], 2 * attempts + jnp.arange(2)[:, None], lanes[None])
        small = n * p < _SMALL_MEAN
        rarer = jnp.where(
            small, _by_inversion(u, jnp.where(small, n, 0), p), _by_rejection(u, v, n, p)
        )
        drawn = jnp.where(rarer < 0, 0, jnp.where(jnp.signbit(share), rest - rarer, rarer))
        return attempts + 1, outcome + (rarer >= 0), rest - drawn, add_at(counts, place, drawn)

    def unfinished(carry: Any) -> Array:
        return (carry[0] < _ATTEMPTS_PER_OUTCOME * outcomes) & jnp.any(carry[2] > 0)

    start = (jnp.int32(0), jnp.zeros_like(everyone), totals, jnp.zeros(shares.size, int))
    return jax.lax.while_loop(unfinished, attempt, start)[3].reshape(shares.shape)


@_split.def_vmap
def _split_batch(size: int, batched: Any, *arrays: Array) -> tuple[Array, bool]:
    """A batch is only more lanes, so the loop's condition stays a single flag."""

    def widen(array: Array, mapped: bool) -> Array:
        array = array if mapped else jnp.broadcast_to(array, (size, *array.shape))
        return jnp.moveaxis(array, 0, -2).reshape(*array.shape[1:-1], -1)

    counts = _split(*map(widen, arrays, batched))
    return jnp.moveaxis(counts.reshape(len(counts), size, -1), 1, 0), True


def multinomial(key: Array, totals: Array, weights: Array) -> Array:
    """Splits `totals[...]` over the first axis of `weights[K, ...]`; the sums are exact."""
    if jnp.result_type(float) != np.float64:
        raise ValueError("sampling counts needs float64: call it under jax.enable_x64(True)")
    hit = weights.reshape(len(weights), -1)
    miss = jnp.pad(jax.lax.cumsum(hit, axis=0, reverse=True)[1:], ((0, 1), (0, 0)))
    # The rarer side is drawn, which keeps both tails accurate; the sign says which side it is.
    rarer = jnp.minimum(hit, miss)
    rarer = jnp.where(rarer > 0, rarer / (hit + miss), 0)
    width = hit.shape[1]
    counts = _split(
        jnp.broadcast_to(key_bits(key)[:, None], (2, width)),
        jnp.arange(width, dtype=jnp.uint32),
        jnp.broadcast_to(totals, weights.shape[1:]).astype(int).reshape(-1),
        jnp.where(hit > miss, -rarer, rarer),
    )
    return counts.reshape(weights.shape)
