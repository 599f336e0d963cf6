"""A scatter-add that stays one-dimensional under vmap, so XLA builds no table of index pairs."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, add_at


def _plain(places: Array, amounts: Array, size: int) -> Array:
    return add_at(jnp.zeros(size, amounts.dtype), places, amounts)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def sums_by_place(places: Array, amounts: Array, size: int) -> Array:
    """For each of `size` places, the sum of the `amounts[n]` whose `places[n]` name it."""
    add = jax.custom_batching.custom_vmap(partial(_plain, size=size))

    @add.def_vmap
    def add_batch(batch: int, _: Any, places: Array, amounts: Array) -> tuple[Array, bool]:
        if batch * size >= 2**31:  # the joined places would not fit in int32
            places, amounts = (jnp.broadcast_to(x, (batch, x.shape[-1])) for x in (places, amounts))
            return jax.vmap(partial(_plain, size=size))(places, amounts), True
        joined = jnp.atleast_2d(places) + size * jnp.arange(batch, dtype=jnp.int32)[:, None]
        amounts = jnp.broadcast_to(amounts, joined.shape)
        return _plain(joined.ravel(), amounts.ravel(), batch * size).reshape(batch, size), True

    return add(places, amounts)


@sums_by_place.defjvp
def _linear(size: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    sums = sums_by_place(*primals, size)
    if not jnp.issubdtype(sums.dtype, jnp.floating):
        return sums, jnp.zeros(sums.shape, jax.dtypes.float0)
    return sums, _plain(primals[0], tangents[1], size)
