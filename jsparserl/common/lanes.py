"""Seeds along the last axis, where a CPU's vector units can use them.

`vmap` puts seeds first, so the innermost loop over a small table is two or three long.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.products import einsum
from jsparserl.common.pytree import Array, look_up
from jsparserl.common.workarounds import BARRIERS_HOLD

_SHORT = 8
_SPELLED_OUT = 64
_SMALL = 512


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


def scan(step: Callable[..., Any], start: Any, stages: Any, reverse: bool = False) -> Any:
    """`lax.scan`, with each stage copied in and out as flat arrays.

    XLA would fuse the slices into the step's arithmetic, and then not vectorise it.
    """
    if not BARRIERS_HOLD:
        return jax.lax.scan(step, start, stages, reverse=reverse)
    shapes: list[Any] = []

    def flat(tree: Any, *first: int) -> Any:
        return jax.lax.optimization_barrier(jax.tree.map(lambda x: x.reshape(*first, -1), tree))

    def flat_step(carry: Any, stage: Any) -> tuple[Any, Any]:
        stage = jax.tree.map(lambda x, all_: x.reshape(all_.shape[1:]), flat(stage), stages)
        carry, kept = step(carry, stage)
        shapes.append(jax.tree.map(jnp.shape, kept))
        return carry, flat(kept)

    length = len(jax.tree.leaves(stages)[0])
    last, kept = jax.lax.scan(flat_step, start, flat(stages, length), reverse=reverse)
    return last, jax.tree.map(lambda x, shape: x.reshape(length, *shape), kept, shapes[-1])


def fold(combine: Any, array: Any, axis: int = 0) -> jax.Array:
    """A reduction by a ufunc. Over a short axis it is spelled out, since XLA is slow at those."""
    if array.shape[axis] > _SPELLED_OUT:
        return combine.reduce(array, axis=axis)
    parts = (jax.lax.index_in_dim(array, i, axis, keepdims=False) for i in range(array.shape[axis]))
    return functools.reduce(combine, parts)


total = functools.partial(fold, jnp.add)
largest = functools.partial(fold, jnp.maximum)


def pick(table: Array, rows: Array) -> jax.Array:
    """Each seed's row of `table[R, K]`. Among a few, comparing with all beats a look-up."""
    count, size, seeds = table.shape
    if count <= 2 * _SHORT:
        picked = jnp.broadcast_to(table[0], (size, len(rows)))
        for row in range(1, count):
            picked = jnp.where(rows[None] == row, table[row], picked)
        return jax.lax.optimization_barrier(picked)
    entries = np.arange(size * seeds, dtype=np.int32).reshape(size, seeds)
    return look_up(table, entries + rows[None] * (size * seeds))


def is_small(rows: int, columns: int) -> bool:
    """Whether such a matrix is multiplied faster with the seeds last."""
    return rows <= _SHORT or (rows <= _SPELLED_OUT and rows * columns <= _SMALL)


def times(matrix: Any) -> Callable[[jax.Array], jax.Array]:
    """The function v ↦ Σᵢ matrix[i, j]·v[i]. Make it outside a loop that uses it."""

    def spelled_out(vectors: jax.Array) -> jax.Array:
        terms = (row * entry[None] for row, entry in zip(matrix, vectors, strict=True))
        return jax.lax.optimization_barrier(functools.reduce(jnp.add, terms))

    if is_small(*matrix.shape[:2]):
        return spelled_out
    if matrix.shape[-1] == 1:
        return functools.partial(einsum, "ji,in->jn", matrix[..., 0].T)
    # Each seed's matrix in one piece, which a CPU reads three times as fast.
    own = jnp.moveaxis(matrix, -1, 0)
    return lambda vectors: jax.lax.optimization_barrier(einsum("ni,nij->nj", vectors.T, own).T)


def product(matrix: Any, vectors: jax.Array) -> jax.Array:
    """`times`, for a result that later products read. Without barriers, each would redo it."""
    if BARRIERS_HOLD:
        return times(matrix)(vectors)
    return jnp.sum(matrix * vectors[:, None], axis=0)
