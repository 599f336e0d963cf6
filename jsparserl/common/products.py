"""Products of a large matrix with a few vectors, in the forms that a CPU runs well."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jsparserl.common import tuning
from jsparserl.common.pytree import Array, matmul

CHUNK = 8  # columns that are read together, of those that a sparse fit uses


def einsum(order: str, *arrays: Array) -> jax.Array:
    """A product at full precision, which a CPU always has.

    If JAX 0.12 is asked for it there, it multiplies a matrix and a vector 25 times more slowly.
    """
    usual, highest = (partial(jnp.einsum, order, precision=x) for x in ("default", "highest"))
    return jax.lax.platform_dependent(*arrays, cpu=usual, default=highest)


def product(few: Array, rows: Array, transpose: bool = False) -> Array:
    """few·rows, or few·rowsᵀ. With one vector XLA on a CPU would use a ten times slower loop."""
    padded = jnp.pad(few, ((0, int(len(few) == 1)), (0, 0)))
    return (matmul(rows, padded.T).T if transpose else matmul(padded, rows))[: len(few)]


def sum_over_used(weights: Array, term: Callable[[Array, Array], Array], zeros: Array) -> Any:
    """Σ term(columns[CHUNK], their weights[G, CHUNK]), over those that `weights[G, p]` use."""
    used, width = jnp.any(weights != 0, axis=0), weights.shape[1]
    order = jnp.flatnonzero(used, size=width + CHUNK, fill_value=width)
    weights = jnp.pad(weights, ((0, 0), (0, 1)))

    def add_chunk(index: Array, total: Array) -> Array:
        chosen = jax.lax.dynamic_slice_in_dim(order, index * CHUNK, CHUNK)
        return total + term(chosen, weights[:, chosen])

    return jax.lax.fori_loop(0, -(-used.sum() // CHUNK), add_chunk, zeros)


@jax.custom_jvp
def sparse_product(weights: Array, columns: Array) -> Array:
    """weights[G, p]·columns[p, n], reading only the columns that have a weight."""
    if not tuning.for_platform().skips_zeros:
        return product(weights, columns)

    def term(chosen: Array, weights: Array) -> Array:
        return product(weights, jnp.take(columns, chosen, axis=0, mode="clip"))

    zeros = jnp.zeros((len(weights), columns.shape[1]), jnp.result_type(weights, columns))
    return sum_over_used(weights, term, zeros)


@sparse_product.defjvp
def _bilinear(primals: Any, tangents: Any) -> tuple[Array, Array]:
    change = product(tangents[0], primals[1]) + product(primals[0], tangents[1])
    return sparse_product(*primals), change
