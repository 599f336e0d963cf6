"""Keys and random bits that are the same on the host, under jit and at either precision."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks
from jsparserl.common.pytree import Array, is_traced, namespace

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def key_bits(seed: Any) -> Array:
    """The two uint32s of an integer seed below 2⁶⁴, or of a JAX key of any type."""
    if isinstance(seed, jax.Array) and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
        if seed.shape:
            raise ValueError(f"expected one key, got an array of {list(seed.shape)}: use jax.vmap")
        with jax.ensure_compile_time_eval():
            return _folded(jax.random.key_data(seed))
    if np.shape(seed) in ((2,), (4,)) and getattr(seed, "dtype", None) == np.uint32:
        return _folded(seed)
    if is_traced(seed):
        if seed.shape or not jnp.issubdtype(seed.dtype, jnp.integer):
            raise ValueError(f"a seed is one integer or key, got {seed.dtype}{list(seed.shape)}")
        high = seed >> 32 if seed.dtype.itemsize == 8 else 0 * seed
        return jnp.stack([high, seed]).astype(jnp.uint32)
    return np.array(divmod(checks.count("seed", seed, least=0, most=2**64 - 1), 2**32), np.uint32)


def _folded(data: Array) -> Array:
    """64 bits that depend on all of a key's. An rbg key that repeats a Threefry key gives it."""
    xp = namespace(data)
    data = xp.asarray(data)
    if len(data) == 2:
        return data
    key, rest = xp.resize(data, 4).reshape(2, 2)
    return xp.where((key == rest).all(), key, xp.concatenate(threefry(key, rest[:1], rest[1:])))


def as_key(seed: Any) -> jax.Array:
    """A threefry key, whose draws do not depend on batching or sharding."""
    return jax.random.wrap_key_data(jnp.asarray(key_bits(seed)), impl="threefry2x32")


def threefry(
    key: Array | Sequence[Array], high: Array | np.uint32, low: Array
) -> tuple[Array, Array]:
    """Two random uint32s for each counter (high, low): JAX's own cipher, Threefry-2x32-20.

    It is spelled out so that it fuses with its consumer, keeps both halves and runs in NumPy too.
    """
    schedule = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    left, right = high + schedule[0], low + schedule[1]
    for block in range(1, 6):
        for turn in _ROTATIONS[(block - 1) % 2]:
            left = left + right
            right = left ^ ((right << np.uint32(turn)) | (right >> np.uint32(32 - turn)))
        left = left + schedule[block % 3]
        right = right + schedule[(block + 1) % 3] + np.uint32(block)
    return left, right


def random_bits(seed: Any, shape: tuple[int, ...], stream: int = 0) -> Array:
    """Random uint32s. Different streams of one seed are independent."""
    key = key_bits(seed)
    xp, size = namespace(key), math.prod(shape)
    counters = xp.arange((size + 1) // 2, dtype=np.uint32)
    pair = threefry(key, xp.full_like(counters, stream), counters)
    return xp.concatenate(pair)[:size].reshape(shape)


def uniforms(seed: Any, shape: tuple[int, ...], stream: int = 0) -> Array:
    """Uniform numbers in (0, 1), for building instances: exact in float32 and float64 alike."""
    return ((random_bits(seed, shape, stream) >> np.uint32(9)).astype(float) + 0.5) / 2**23


def normals(key: Array, shape: tuple[int, ...]) -> jax.Array:
    """Standard normals that are the same at either precision, up to rounding."""
    return as_normal(uniforms(key, shape))


def as_normal(uniform: Array) -> jax.Array:
    """The standard normal number at each quantile."""
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform - 1)


def signs(seed: Any, shape: tuple[int, ...], stream: int = 0) -> Array:
    """Independent ±1 as int8."""
    size = math.prod(shape)
    packed = random_bits(seed, (-(-size // 32), 1), stream)
    places = np.arange(32, dtype=np.uint32)[None]
    bits = ((packed >> places) & np.uint32(1)).astype(np.int8)
    return (2 * bits - 1).reshape(-1)[:size].reshape(shape)
