"""Square matrices that change by rank one in each round, such as XᵀX.

Where each arm has its own weights they are block diagonal, and a round changes one block. So there
are B blocks of size p: one for each arm, or a single one that all arms share.
"""

import abc
from typing import Self

import jax
import jax.numpy as jnp

from jsparserl.common.products import einsum
from jsparserl.common.pytree import Array, Node


class BlockMatrix(Node, abc.ABC):
    """B blocks, each a multiple of the identity plus outer products."""

    @abc.abstractmethod
    def add(self, block: Array, left: Array, right: Array) -> Self:
        """With left·rightᵀ added to one block."""

    @abc.abstractmethod
    def block(self, block: Array) -> Self:
        """One block, as a matrix with B = 1."""

    def times(self, vectors: Array, transpose: bool = False) -> jax.Array:
        """Each of `vectors[K, p]` times its own block, or any vectors times the only one."""
        return self._times(padded(vectors), transpose)[..., : vectors.shape[-1]]

    @abc.abstractmethod
    def _times(self, vectors: Array, transpose: bool) -> jax.Array:
        """`times`, on padded vectors."""


class Dense(BlockMatrix):
    """Every entry, however many rounds there are."""

    # [B, p, p], or [p, p] for one block: XLA would fuse a reshape into a ten times slower product.
    entries: jax.Array

    def add(self, block: Array, left: Array, right: Array) -> Self:
        changed = self.block(block).entries + jnp.outer(padded(left), padded(right))
        if self.entries.ndim == 3:
            changed = jax.lax.dynamic_update_index_in_dim(self.entries, changed, block, 0)
        return self.replace(entries=changed)

    def block(self, block: Array) -> Self:
        if self.entries.ndim == 2:
            return self
        return self.replace(entries=jax.lax.dynamic_index_in_dim(self.entries, block, 0, False))

    def _times(self, vectors: Array, transpose: bool) -> jax.Array:
        if self.entries.ndim == 2:
            return product(self.entries, vectors, transpose)
        order = "kji,kj->ki" if transpose else "kij,kj->ki"
        return einsum(order, self.entries, vectors)


class Factored(BlockMatrix):
    """The factors of the outer products, for far more features than rounds."""

    diagonal: Array
    left: jax.Array  # [N, p]
    right: jax.Array  # [N, p]
    member: jax.Array  # [B, N], or [N] for one block: 1 where a product belongs to a block
    filled: Array

    def add(self, block: Array, left: Array, right: Array) -> Self:
        return self.replace(
            left=self.left.at[self.filled].set(padded(left)),
            right=self.right.at[self.filled].set(padded(right)),
            member=self.member.at[block, self.filled].set(1),
            filled=self.filled + 1,
        )

    def block(self, block: Array) -> Self:
        return self.replace(member=self.member[block])

    def _times(self, vectors: Array, transpose: bool) -> jax.Array:
        left, right = (self.right, self.left) if transpose else (self.left, self.right)
        along = product(right, vectors)
        return self.diagonal * vectors + product(
            left, along * jnp.broadcast_to(self.member, along.shape), transpose=True
        )


def padded(vectors: Array) -> jax.Array:
    """With zeros up to whole vector registers, so that a product has no slow remainder."""
    return jnp.pad(vectors, [(0, 0)] * (vectors.ndim - 1) + [(0, -vectors.shape[-1] % 8)])


def product(matrix: Array, vectors: Array, transpose: bool = False) -> jax.Array:
    """One seed's matrix, or its transpose, times a vector or each row of `vectors`."""
    order = "ji,...j->...i" if transpose else "ij,...j->...i"
    return einsum(order, matrix, vectors)


def row_sums(matrix: Array) -> jax.Array:
    """As a product, since older JAX does not vectorise a sum along rows on a CPU."""
    return product(matrix, jnp.ones(matrix.shape[-1], matrix.dtype))


def rounds_to_store(shape: tuple[int, int], episodes: int) -> int:
    """All the rounds where factors are cheaper than entries, and otherwise none."""
    return episodes if 2 * episodes < shape[1] else 0


def identity_times(value: Array | float, shape: tuple[int, int], stored: int) -> BlockMatrix:
    """value·I in (B, p) blocks, with room for `stored` products or, if that is 0, any number."""
    blocks, size = shape
    if not stored:
        one = jnp.diag(padded(jnp.full(size, value, float)))
        return Dense(one if blocks == 1 else jnp.tile(one, (blocks, 1, 1)))
    factors, member = padded(jnp.zeros((stored, size))), jnp.zeros((blocks, stored))
    return Factored(jnp.asarray(value, float), factors, factors, member, jnp.int32(0))


def locate(features: Array, blocks: int) -> tuple[jax.Array, jax.Array]:
    """The one block in which an arm's features [B·p] are not 0, and its p numbers."""
    parts = jnp.reshape(features, (blocks, -1))
    return jnp.argmax(parts.any(axis=1)), parts.sum(axis=0)
