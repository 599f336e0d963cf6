"""Categorical draws in integer arithmetic.

Probabilities are rounded to multiples of 2⁻³¹ and summed exactly, so an outcome of probability 0
is never drawn and a rare one is not inflated, as it would be by a float32 uniform.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.pytree import Array, look_up

_BITS = 31
LARGEST_TABLE = 2**18  # beyond it, an outcome's integer weight would be visibly rounded


def _integer_weights(probabilities: Array) -> Array:
    return jnp.round(probabilities * 2.0**_BITS).astype(jnp.uint32)


def _apportioned(probabilities: Array) -> Array:
    """Integer weights that sum to exactly 2³¹, for probabilities that sum to nearly 1.

    They are rescaled in integers: the last bit of a float division differs between devices.
    """
    totals, whole = jnp.cumsum(_integer_weights(probabilities)), np.uint32(1 << _BITS)
    short = totals[-1] < whole
    change = _high_product(totals, 2 * jnp.where(short, whole - totals[-1], totals[-1] - whole))
    totals = jnp.where(short, totals + change, totals - change)
    weights = jnp.diff(totals, prepend=np.uint32(0))
    return weights + (jnp.arange(len(weights)) == jnp.argmax(weights)) * (whole - totals[-1])


def _high_product(left: Array, right: Array) -> Array:
    """⌊left·right / 2³²⌋ without 64-bit integers."""
    a, b, c, d = left >> 16, left & 0xFFFF, right >> 16, right & 0xFFFF
    middle = a * d + ((b * d) >> 16)
    return a * c + (middle >> 16) + ((b * c + (middle & 0xFFFF)) >> 16)


def cumulative(probabilities: Array) -> Array:
    """Integer running totals along the last axis, for `locate`."""
    return jax.lax.associative_scan(
        jnp.add, _integer_weights(probabilities), axis=probabilities.ndim - 1
    )


def locate(bits: Array, totals: Array) -> jax.Array:
    """The outcome that a random uint32 selects, given one row of running totals."""
    return jnp.sum(totals[:-1] <= _high_product(bits, totals[-1]), dtype=jnp.int32)


def draw(bits: Array, probabilities: Array) -> jax.Array:
    """The outcome that a random uint32 selects from one row of probabilities."""
    return locate(bits, cumulative(probabilities))


def alias_table(probabilities: Array) -> Array:
    """Walker's alias table of one row, for many draws at one look-up each.

    The row is padded to a power of two. Each entry packs a bucket's alias above its threshold.
    """
    index_bits = max(1, (probabilities.size - 1).bit_length())
    size, capacity = 1 << index_bits, np.uint32(1 << (_BITS - index_bits))
    weights = jnp.pad(_apportioned(probabilities), (0, size - probabilities.size))

    # Lay the deficits and the surpluses along two lines of equal length. A light bucket is filled
    # by the surplus beside its start; a heavy one that gave too much is refilled by the next.
    heavy = weights > capacity
    deficit = jnp.where(heavy, 0, capacity - weights)
    owed, spare = jnp.cumsum(deficit), jnp.cumsum(jnp.where(heavy, weights - capacity, 0))
    alias = jnp.searchsorted(spare, jnp.where(heavy, spare, owed - deficit), side="right")
    overdraft = owed[jnp.searchsorted(owed, spare, side="left")] - spare
    threshold = jnp.where(heavy, capacity - overdraft, weights)
    return (jnp.minimum(alias, size - 1).astype(jnp.uint32) << (32 - index_bits)) | threshold


def alias_draw(bits: Array, tables: Array, row: Array | int) -> jax.Array:
    """The outcomes that random uint32s select from the given rows of `tables[rows, size]`."""
    size = tables.shape[1]
    shift = 32 - (size.bit_length() - 1)
    bucket = (bits >> shift).astype(jnp.int32)
    packed = look_up(tables, row * size + bucket)
    stays = (bits & ((1 << (shift - 1)) - 1)) < (packed & ((1 << shift) - 1))
    return jnp.where(stays, bucket, (packed >> shift).astype(jnp.int32))
