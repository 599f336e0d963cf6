"""Seeds along the last axis, where a CPU's vector units can use them.

`vmap` puts seeds first, so the innermost loop over a small table is two or three long.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import matmul

_SHORT = 8
_SPELLED_OUT = 64


def one_lane(function: Callable[..., Any]) -> Callable[..., Any]:
    """`seeds_last` without its batching rule: under `vmap` the seeds come first, as usual."""

    def one_seed(*trees: Any) -> Any:
        results = function(*jax.tree.map(lambda leaf: jnp.expand_dims(leaf, -1), trees))
        return jax.tree.map(lambda leaf: leaf[..., 0], results)

    return one_seed


def seeds_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of one seed's arrays, from one whose arrays all end in an axis of seeds.

    That axis has length 1 in an array that the seeds share. The result has no reverse-mode
    derivative.
    """
    one_seed = jax.custom_batching.custom_vmap(one_lane(function))

    @one_seed.def_vmap
    def many_seeds(seeds: int, batched: Any, *trees: Any) -> tuple[Any, Any]:
        def inwards(leaf: Any, own: bool) -> Any:
            return jnp.moveaxis(leaf, 0, -1) if own else jnp.expand_dims(leaf, -1)

        def outwards(leaf: Any) -> Any:
            return jnp.moveaxis(jnp.broadcast_to(leaf, (*leaf.shape[:-1], seeds)), -1, 0)

        results = function(*jax.tree.map(inwards, trees, tuple(batched)))
        return jax.tree.map(outwards, results), jax.tree.map(lambda _: True, results)

    return one_seed


def width(*trees: Any) -> int:
    """The number of seeds, inside a `seeds_last` function."""
    return max(leaf.shape[-1] for leaf in jax.tree.leaves(trees))


def total(array: jax.Array, axis: int = 0) -> jax.Array:
    """A sum. Over a short axis it is spelled out, since XLA's CPU library is slow at small ones."""
    if array.shape[axis] > _SPELLED_OUT:
        return array.sum(axis=axis)
    parts = (jax.lax.index_in_dim(array, i, axis, keepdims=False) for i in range(array.shape[axis]))
    return functools.reduce(jnp.add, parts)


def product(matrix: jax.Array, vectors: jax.Array) -> jax.Array:
    """Σᵢ matrix[i, j]·vectors[i]. A long matrix that the seeds share makes it one matmul."""
    if matrix.shape[-1] == 1 and len(matrix) > _SHORT:
        return matmul(vectors.T, matrix[..., 0]).T
    if len(matrix) > _SPELLED_OUT:
        return jnp.sum(matrix * vectors[:, None], axis=0)
    terms = (row * entry[None] for row, entry in zip(matrix, vectors, strict=True))
    return jax.lax.optimization_barrier(functools.reduce(jnp.add, terms))
