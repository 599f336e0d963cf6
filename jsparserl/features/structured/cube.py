"""The cube {−1, 1}ⁿ. A rule is each coordinate's mean sign, and an action is packed bits.

With W words, coordinate j is bit j // W of word j % W, so that shifts act on whole rows.
"""

import dataclasses
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits
from jsparserl.common.pytree import Array, absolute, matmul, namespace, static
from jsparserl.features.structured.factor import Covariance, Factor
from jsparserl.regressors.solvers.design import Design

_PLACES = np.arange(32, dtype=np.uint32)[:, None]
_DIGITS = 31  # of a probability, as in categorical draws
_CHUNK = 8  # rows that are unpacked at a time


@dataclasses.dataclass(frozen=True)
class Cube(Factor):
    """Independent signs."""

    @property
    def count(self) -> int:
        return 2**self.size

    @property
    def width(self) -> int:
        return -(-self.size // 32)

    @property
    def rule_text(self) -> str:
        return f"{self.size} mean signs in [-1, 1]"

    def best(self, weights: Array) -> Array:
        return absolute(weights).sum()

    def gaps(self, weights: Array, slack: Array | float) -> Array:
        return jnp.where(2 * jnp.abs(weights) <= slack, 0, weights)

    def greedy(self, gaps: Array) -> Array:
        return jnp.sign(gaps)

    def mean_gap(self, rule: Array, gaps: Array) -> Array:
        return jnp.sum(jnp.abs(gaps) * (1 - rule * jnp.sign(gaps)))

    def uniform(self, xp: Any) -> Array:
        return xp.zeros(self.size)

    def covariance(self, rule: Array) -> Covariance:
        return Covariance(1 - rule**2, jnp.zeros_like(rule), jnp.zeros((), rule.dtype))

    def is_valid(self, rule: Array) -> Array:
        return cast(Array, (absolute(rule) <= 1).all())

    def sample(self, key: Array, stream: int, rules: Array, row: Array | int) -> Array:
        # One random uint32 settles a binary digit of 32 probabilities at once, from the last digit
        # that any of them has. Fair and certain signs have one digit, so they take one pass.
        levels = _folded(jnp.round((1 + rules) * 2.0 ** (_DIGITS - 1)).astype(jnp.uint32))
        lowest_bits = jnp.where(levels > 0, levels & (~levels + 1), np.uint32(1 << _DIGITS))
        key, counters = bits.key_bits(key), jnp.arange(self.width, dtype=jnp.uint32)

        def digits(place: Array | np.uint32) -> Array:
            return jnp.sum(((levels >> place) & 1) << _PLACES[None], axis=1, dtype="u4")[row]

        def settle(place: Array, drawn: Array) -> Array:
            coins = bits.threefry(key, np.uint32(stream), _DIGITS * counters + place)[0]
            return (drawn & coins) | (digits(place) & (drawn | coins))

        first, end = _DIGITS - jax.lax.clz(lowest_bits.min()), np.uint32(_DIGITS)
        # The first pass is outside the loop, where a CPU vectorises it.
        drawn = jnp.where(first < end, settle(first, jnp.zeros_like(counters)), np.uint32(0))
        return jax.lax.fori_loop(first + 1, end, settle, drawn) | digits(end)

    def contains(self, action: Array) -> Array:
        return jnp.bool_(True)

    def design(self, actions: Array, held: Array) -> Design:
        size = len(held)
        (rows,) = jnp.nonzero(held, size=size + -size % _CHUNK, fill_value=size)
        chunks = (held.sum(dtype=jnp.int32) + _CHUNK - 1) // _CHUNK
        return PackedSigns(actions, held, rows.reshape(-1, _CHUNK), chunks, self.size)

    def vectors(self) -> np.ndarray:
        return 2.0 * ((np.arange(self.count)[:, None] >> np.arange(self.size)[None]) & 1) - 1

    def probabilities(self, rule: Array) -> Array:
        return namespace(rule).prod((1 + self.vectors() * rule[None]) / 2, axis=1)


class PackedSigns(Design):
    """Rows of packed signs. Products unpack a few at a time, and only those that are held."""

    words: Array  # [rows, W]
    held: Array  # [rows]
    chunks: Array  # [·, _CHUNK]: the held rows, then a row past the end
    used_chunks: Array
    size: int = static()

    @property
    def dim(self) -> int:
        return self.size

    def correlate(self, residual: Array) -> Array:
        def add(index: Array, total: Array) -> Array:
            words = self.words[self.chunks[index]]
            amounts = jnp.asarray(residual).at[self.chunks[index]].get(mode="fill", fill_value=0)
            # A CPU does not vectorise a sum in place, so each turn reverses the order of the bits.
            upright = (self.used_chunks - index) % 2 == 1  # as at the last turn
            total, places = total[::-1], jnp.where(upright, _PLACES, _PLACES[::-1])
            for row in range(_CHUNK):  # unrolled, so that the signs are never written out
                total += jnp.where((words[row, None] >> places) & 1, amounts[row], -amounts[row])
            return total

        zeros = jnp.zeros((32, self.words.shape[1]), residual.dtype)
        return jax.lax.fori_loop(0, self.used_chunks, add, zeros).reshape(-1)[: self.size]

    def predict(self, coef: Array) -> Array:
        padded = _folded(coef[None]).reshape(-1)

        def fill(index: Array, fitted: jax.Array) -> Array:
            rows = self.chunks[index]
            signs = 2 * ((self.words[rows][:, None] >> _PLACES[None]) & 1).astype(coef.dtype) - 1
            return fitted.at[rows].set(matmul(signs.reshape(_CHUNK, -1), padded), mode="drop")

        return jax.lax.fori_loop(0, self.used_chunks, fill, jnp.zeros(len(self.held), coef.dtype))

    def columns(self, indices: Array) -> Array:
        place, word = jnp.divmod(indices.astype(jnp.uint32), np.uint32(self.words.shape[1]))
        return (self.held[:, None] * jnp.where((self.words[:, word] >> place[None]) & 1, 1.0, -1)).T

    def mean_squares(self, weights: Array) -> Array:
        return jnp.full(self.size, jnp.sum(self.held * weights))


def _folded(rows: Array) -> Array:
    """[m, size] as [m, 32, W], in the order of the bits."""
    return jnp.pad(rows, ((0, 0), (0, -rows.shape[1] % 32))).reshape(len(rows), 32, -1)
