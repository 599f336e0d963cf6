"""Multinomial draws that stay exact for int64 totals. They need float64.

`jax.random.binomial` loses its acceptance test to cancellation above 1e13 and returns floats.
An attempt at a binomial is straight-line arithmetic here, so that XLA makes one vectorised loop.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits
from jsparserl.common.pytree import Array, add_at, look_up

_SMALL_MEAN = 10.0
_LONGEST_SEARCH = 48  # a mean under 10 reaches this with probability below 1e-17
_ATTEMPTS_PER_OUTCOME = 96  # each is accepted with probability above 0.7

_EXACT_TAILS = np.array(
    [math.lgamma(k + 1) - (k + 0.5) * math.log(k + 1) + k + 1 for k in range(10)]
) - 0.5 * math.log(2 * math.pi)


def _uniform(keys: Array, counter: Array, lanes: Array) -> Array:
    high, low = bits.threefry(keys, counter.astype(jnp.uint32), lanes)
    return (high.astype(float) * 2.0**20 + (low >> 12).astype(float) + 0.5) * 2.0**-52


@jax.jit
def _log_ratio(top: Array, bottom: Array, difference: Array) -> Array:
    """log(top/bottom) for positive numbers. Near 1 it is as accurate as their `difference`.

    It is e·log 2 + 2·atanh(s) for a small s. XLA's own float64 logarithm does not vectorise.
    """
    above, below = (jax.lax.bitcast_convert_type(x, jnp.int64) for x in (top, bottom))
    exponent = (above - below + 2**51) >> 52
    scaled = jax.lax.bitcast_convert_type(below + (exponent << 52), jnp.float64)
    s = jnp.where(exponent == 0, difference, top - scaled) / (top + scaled)
    square = s * s
    fourth, series = square * square, 2 / 17 + 2 / 19 * square
    for power in (13, 9, 5, 1):  # two terms at a time, which halves the chain of dependent steps
        series = series * fourth + (2 / power + 2 / (power + 2) * square)
    return exponent.astype(jnp.int32).astype(float) * math.log(2) + s * series


@jax.jit
def _stirling_tail(k: Array) -> Array:
    """log k! minus Stirling's approximation at k + 1, for k of 10 or more."""
    inverse = 1 / (k + 1)
    square = inverse * inverse
    return inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680))))


def _by_inversion(u: Array, n: Array, p: Array) -> Array:
    """A binomial with a small mean, by walking up the distribution function from 0."""
    odds, term = p / (1 - p), jnp.exp(n * _log_ratio(1 - p, jnp.ones_like(p), -p))
    first, drawn = n * odds, jnp.zeros_like(n)
    for k in range(_LONGEST_SEARCH):  # `term` is k! times the probability of k
        u = u - term * (1 / math.factorial(k))
        drawn = jnp.where(u > 0, k + 1.0, drawn)
        term = term * (first - k * odds)
    return jnp.where(drawn < _LONGEST_SEARCH, jnp.minimum(drawn, n), -1).astype(jnp.int32)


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

    fewer = jnp.minimum(k, n - k)
    tail = _stirling_tail(fewer)
    for small, exact in enumerate(_EXACT_TAILS):
        tail = jnp.where(fewer == small, exact, tail)
    rising, falling = p * (n - k + 1), (1 - p) * (k + 1)
    log_probability = (  # of k, less that of the mode
        step * _log_ratio(rising, falling, rising - falling)
        - (mode + 0.5) * _log_ratio(k + 1, mode + 1, step)
        - (n - mode + 0.5) * _log_ratio(n - k + 1, n - mode + 1, -step)
        + (_stirling_tail(mode) + _stirling_tail(n - mode))
        - (tail + _stirling_tail(jnp.maximum(k, n - k)))
    )
    height, hat = v * (2.83 * b + 5.1) * deviation * edge**2, b * (a + b * edge**2)
    accepted = (fewer >= 0) & (_log_ratio(height, hat, height - hat) <= log_probability)
    return jnp.where(accepted, mode.astype(int) + step.astype(int), -1)


def _attempt(uniforms: Array, rest: Array, share: Array) -> Array:
    """How many of `rest` take an outcome; or, with none drawn, −1 less the outcomes to skip."""
    (u, v), n, p = uniforms, rest.astype(float), jnp.abs(share)
    small, zeros = n * p < _SMALL_MEAN, jnp.zeros(rest.shape, jnp.int32)
    few = jax.lax.cond((small & (n * p > 0)).any(), lambda: _by_inversion(u, n, p), lambda: zeros)
    rarer = jnp.where(small, few, _by_rejection(u, v, n, p))
    drawn = jnp.where(jnp.signbit(share) & (rarer >= 0), rest - rarer, rarer)
    return jnp.where(share >= 1, -1 - share.astype(jnp.int32), drawn)


@jax.custom_batching.custom_vmap
def _split(keys: Array, lanes: Array, totals: Array, shares: Array) -> Array:
    """Multinomials as chains of binomials: keys [2, L], lanes and totals [L], shares [K, L].

    Each lane moves to its next outcome as soon as an attempt is accepted. Waiting for all lanes
    at every outcome would take several times as many attempts.
    """
    outcomes, width = shares.shape
    everyone = jnp.arange(width, dtype=jnp.int32)

    def place(outcome: Array) -> Array:
        return jnp.minimum(outcome, outcomes - 1) * width + everyone

    # The uniforms and the attempt's result are each used one turn after they are made. Within a
    # turn, XLA would compute them again for every one of their readers.
    def turn(carry: Any) -> Any:
        time, outcome, rest, counts, uniforms, result = carry
        drawn = jnp.maximum(result, 0)
        counts, rest = add_at(counts, place(outcome), drawn), rest - drawn
        outcome += jnp.where(result >= 0, 1, -1 - result).astype(jnp.int32)
        result = jnp.where(time > 0, _attempt(uniforms, rest, look_up(shares, place(outcome))), -1)
        uniforms = _uniform(keys[:, None], 2 * time + jnp.arange(2)[:, None], lanes[None])
        return time + 1, outcome, rest, counts, uniforms, result

    def unfinished(carry: Any) -> Array:
        time, outcome, rest, *_ = carry
        return (time < _ATTEMPTS_PER_OUTCOME * outcomes) & ((outcome < outcomes) & (rest > 0)).any()

    empty, nothing = jnp.zeros(shares.size, int), jnp.full(width, -1, int)
    start = jnp.int64(0), jnp.zeros_like(everyone), totals, empty, jnp.zeros((2, width)), nothing
    return jax.lax.while_loop(unfinished, turn, start)[3].reshape(shares.shape)


@_split.def_vmap
def _split_batch(size: int, batched: Any, *arrays: Array) -> tuple[Array, bool]:
    """A batch is only more lanes, so the loop's condition stays a single flag."""

    def widen(array: Array, mapped: bool) -> Array:
        array = array if mapped else jnp.broadcast_to(array, (size, *array.shape))
        return jnp.moveaxis(array, 0, -2).reshape(*array.shape[1:-1], -1)

    counts = _split(*map(widen, arrays, batched))
    return jnp.moveaxis(counts.reshape(len(counts), size, -1), 1, 0), True


def _shares(weights: Array) -> Array:
    """Each outcome's probability, given that no earlier one happened.

    Above 1/2 it is minus the complement: drawing the rarer side keeps both tails accurate. For an
    impossible outcome it is the distance to the next possible one, so that a lane skips them all.
    """

    def step_back(carry: Any, hit: Array) -> tuple[Any, Array]:
        miss, distance = carry
        distance = jnp.where(hit > 0, 0, distance + 1)
        share = jnp.where(hit > miss, -jnp.abs(miss), hit) / (hit + miss)
        return (hit + miss, distance), jnp.where(hit > 0, share, distance)

    zeros = jnp.zeros(weights.shape[1:])
    return jax.lax.scan(step_back, (zeros, zeros), weights, reverse=True)[1]


def multinomial(key: Array, totals: Array, weights: Array) -> Array:
    """Splits `totals[...]` over the first axis of `weights[K, ...]`; the sums are exact.

    The other axes broadcast. Each call in a program is another loop for XLA to compile.
    """
    if jnp.result_type(float) != np.float64:
        raise ValueError("sampling counts needs float64: set JAX_ENABLE_X64=1 before starting")
    shape = jnp.broadcast_shapes(jnp.shape(totals), weights.shape[1:])
    width = math.prod(shape)
    counts = _split(
        jnp.broadcast_to(bits.key_bits(key)[:, None], (2, width)),
        jnp.arange(width, dtype=jnp.uint32),
        jnp.broadcast_to(totals, shape).astype(int).reshape(-1),
        jnp.broadcast_to(_shares(weights), (len(weights), *shape)).reshape(-1, width),
    )
    return counts.reshape(-1, *shape)
