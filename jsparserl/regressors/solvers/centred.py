"""A design with a row for each sample, and an unpenalised intercept for each group of rows."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp

from jsparserl.common.products import product
from jsparserl.common.pytree import Array, matmul
from jsparserl.regressors.solvers.design import Design

_BLOCK_ENTRIES = 2**16
_FEW_GROUPS = 4


class Centred(Design):
    """G groups of rows, each with its own p coefficients: the columns are [G, p], flattened.

    Within each group the columns and the targets are centred. That gives any regressor an
    intercept, which `restore` puts on the constant column. It holds for one set of row weights.
    """

    rows: Array  # [n, p]: less a row of their group, so that a large mean costs no precision
    member: Array  # [G, n]: 1 where the row is in the group
    offsets: Array  # [G, p]: the matrix is (rows − offsets)·kept
    kept: Array  # [G, p]: 0 for a column that is empty, or that centring leaves so
    means: Array  # [G, p]: what centring took from the raw rows
    constant: Array  # [p]: c with rawᵀc = 1; zeros if nothing is centred
    squares: Array  # [G, p]: the columns' mean squares
    largest: Array  # [G, p]: bounds on their absolute entries

    @classmethod
    def of(
        cls,
        rows: Array,
        references: Array,
        member: Array,
        weights: Array,
        choose_constant: Callable[[Array], Array],
    ) -> Self:
        """From the raw rows, a row of each group `references[G, p]`, and each row's weight.

        `choose_constant` gets the c of the first constant column, or zeros, and returns c.
        """
        references = _stored(references)
        # Padding may hold a terminal state, whose features need not exist.
        rows = jnp.where(weights[:, None] > 0, rows - _for_rows(references, member), 0)
        rows = jax.lax.optimization_barrier(rows)  # or XLA keeps the raw rows, and two copies
        shares = member * weights[None]
        totals = shares.sum(axis=1, keepdims=True)
        shifts = product(shares, rows) / jnp.where(totals > 0, totals, 1)
        spreads, farthest = _spreads(shares, rows, shifts)
        means = references + shifts
        eps, tiny = jnp.finfo(rows.dtype).eps, jnp.finfo(rows.dtype).tiny
        level = spreads <= totals * (4 * eps * means) ** 2
        # A bump far from all the data is so faint that a solver's step on it would overflow.
        visible = ~(spreads + totals * means**2 < tiny / eps)
        found = level[0] & visible[0]
        first = found & (jnp.arange(len(found)) == jnp.argmax(found))
        constant = choose_constant(first / jnp.where(found, means[0], 1))
        moves = (constant.any() & (constant == 0))[None]
        kept = (visible & ~(moves & level)).astype(rows.dtype)
        squares = kept * (spreads + ~moves * totals * means**2)
        offsets = jnp.where(moves, shifts, -references)
        largest = kept * jax.lax.stop_gradient(jnp.sqrt(farthest)[None] + ~moves * jnp.abs(means))
        return cls(rows, member, offsets, kept, moves * means, constant, squares, largest)

    def centre(self, targets: Array, weights: Array) -> tuple[Array, Array]:
        """The centred targets [n], and each group's level [G]. An empty group gets the lowest."""
        free, shares = self.constant.any(), self.member * weights[None]
        lowest = free * jnp.min(targets, where=weights > 0, initial=targets.max())
        # Measured from the lowest, equal targets become exact zeros, and their actions stay tied.
        totals, targets = shares.sum(axis=1), targets - lowest
        means = free * jnp.sum(shares * targets[None], axis=1) / jnp.where(totals > 0, totals, 1)
        return targets - matmul(means, self.member), lowest + means

    def restore(self, levels: Array, coef: Array) -> Array:
        """The weights of the raw rows, from a fit to the centred ones. A NaN in a row shows."""
        coef = coef.reshape(self.means.shape) * self.kept
        intercepts = levels - jnp.sum(self.means * coef, axis=1) + 0 * self.squares.sum()
        return (coef + intercepts[:, None] * self.constant[None]).reshape(-1)

    @property
    def dim(self) -> int:
        return self.means.size

    def correlate(self, residual: Array) -> Array:
        parts = self.member * residual[None]
        products = product(parts, self.rows) - parts.sum(axis=1, keepdims=True) * self.offsets
        return (products * self.kept).reshape(-1)

    def predict(self, coef: Array) -> Array:
        coef = coef.reshape(self.means.shape) * self.kept
        products = (
            product(coef, self.rows, transpose=True) - jnp.sum(self.offsets * coef, axis=1)[:, None]
        )
        return jnp.sum(products * self.member, axis=0)

    def columns(self, indices: Array) -> Array:
        group, column = jnp.divmod(indices, self.rows.shape[1])
        offsets, kept = (jnp.ravel(x)[indices][:, None] for x in (self.offsets, self.kept))
        picked = jnp.take(self.rows, column, axis=1, mode="clip").T
        return (picked - offsets) * kept * jnp.asarray(self.member)[group]

    def mean_squares(self, weights: Array) -> Array:
        return self.squares.reshape(-1)

    def peaks(self, weights: Array) -> Array:
        return self.largest.reshape(-1)

    def gram(self, weights: Array) -> Array:
        """XᵀWX of each group, [G, p, p], at a cost that does not grow with G."""
        (groups, length), width = self.member.shape, self.rows.shape[1]
        # The rows are put in blocks of one group each, so only a block is ever copied.
        group, ranks = jnp.argmax(self.member, axis=0), jnp.cumsum(self.member > 0, axis=1)
        size = max(8, length // (8 * groups))
        owned = -(-ranks[:, -1] // size)
        places = size * (jnp.cumsum(owned) - owned)[group] + ranks[group, jnp.arange(length)] - 1
        slots = jnp.full((length // size + groups) * size, -1).at[places].set(jnp.arange(length))
        rows, offsets, kept = map(jnp.asarray, (self.rows, self.offsets, self.kept))

        def add_block(gram: jax.Array, slots: jax.Array) -> tuple[jax.Array, None]:
            sources = jnp.maximum(slots, 0)
            owner, shares = group[sources[0]], jnp.asarray(weights)[sources] * (slots >= 0)
            block = (rows[sources] - offsets[owner][None]) * kept[owner][None]
            return gram.at[owner].add(matmul((block * shares[:, None]).T, block)), None

        zeros = jnp.zeros((groups, width, width), rows.dtype)
        return jax.lax.scan(add_block, zeros, slots.reshape(-1, size))[0]

    def dense(self) -> Array:
        blocks = (self.rows[:, None] - self.offsets[None]) * self.kept[None]
        return (blocks * self.member.T[:, :, None]).reshape(-1, self.dim)


def _stored(table: Array) -> Array:
    """The same numbers, through a product, or XLA would compute them again for every row."""
    return product(jnp.eye(len(table), 2 * len(table), dtype=table.dtype), jnp.tile(table, (2, 1)))


def _spreads(shares: Array, rows: Array, shifts: Array) -> tuple[Array, Array]:
    """shares·(rows − shifts)², and its largest term [p], in blocks that stay in a CPU's cache."""
    size = min(len(rows), max(_BLOCK_ENTRIES // rows.shape[1], 32))

    def add_block(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        start = jnp.minimum(index * size, len(rows) - size)  # the last block overlaps
        block = jax.lax.dynamic_slice_in_dim(rows, start, size)
        some = jax.lax.dynamic_slice_in_dim(shares, start, size, axis=1)
        some *= (start + jnp.arange(size) >= index * size)[None]
        squares = jnp.where(some.any(axis=0)[:, None], (block - _for_rows(shifts, some)) ** 2, 0)
        return sums[0] + product(some, squares), jnp.maximum(sums[1], squares.max(axis=0))

    zeros = jnp.zeros_like(shifts)
    return jax.lax.fori_loop(0, -(-len(rows) // size), add_block, (zeros, zeros[0]))


def _for_rows(table: Array, member: Array) -> Array:
    """Each row's entry of `table[G, p]`, as [n, p] or [1, p]."""
    if len(table) > _FEW_GROUPS:
        return jnp.asarray(table)[jnp.argmax(member, axis=0)]
    entries = table[:1]  # XLA would store the result of a look-up, which is as large as the rows
    for group in range(1, len(table)):
        entries = jnp.where(member[group][:, None] > 0, table[group][None], entries)
    return entries
