"""`vmap` for work that is too large to hold at once."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def map_in_chunks(function: Callable[[Any], Any], inputs: Any, size: int) -> Any:
    """`vmap(function)(inputs)`, for `size` of them at a time.

    `lax.map` would copy all inputs and results to deal with a last, short chunk. Here it overlaps.
    """
    count, size, mapped = len(jax.tree.leaves(inputs)[0]), max(size, 1), jax.vmap(function)
    if size >= count:
        return mapped(inputs)

    def fill(index: jax.Array, results: Any) -> Any:
        start = jnp.minimum(index * size, count - size)
        part = mapped(jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), inputs))
        return jax.tree.map(
            lambda whole, new: jax.lax.dynamic_update_slice_in_dim(whole, new, start, 0),
            results,
            part,
        )

    empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(mapped, inputs))
    return jax.lax.fori_loop(0, -(-count // size), fill, empty)
