"""Unit vectors and k-sparse signs. An action lists its nonzero coordinates."""

import abc
import dataclasses
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, categorical, ties
from jsparserl.common.arrays import SUM_TOLERANCE
from jsparserl.common.pytree import Array, absolute, is_traced, namespace, static
from jsparserl.features.structured.factor import Covariance, Factor
from jsparserl.regressors.solvers.design import Design

_MOST_PASSES = 16  # beyond this, sorting is cheaper than repeated maxima


class Nonzeros(Design):
    """Rows with k nonzeros each."""

    places: Array  # [rows, k]
    values: Array  # [rows, k]
    size: int = static()

    @property
    def dim(self) -> int:
        return self.size

    def correlate(self, residual: Array) -> Array:
        terms = self.values * residual[:, None]
        return jnp.zeros(self.size, terms.dtype).at[self.places].add(terms)

    def predict(self, coef: Array) -> Array:
        return jnp.sum(self.values * coef[self.places], axis=1)

    def columns(self, indices: Array) -> Array:
        return jnp.sum((indices[:, None, None] == self.places[None]) * self.values[None], axis=2)

    def mean_squares(self, weights: Array) -> Array:
        return self.replace(values=self.values**2).correlate(weights)


class _Sparse(Factor):
    """A factor whose actions have a word for each nonzero."""

    @abc.abstractmethod
    def nonzeros(self, actions: Array) -> tuple[Array, Array]:
        """The places and the signs of the nonzeros, each of the shape of `actions`."""

    def contains(self, action: Array) -> Array:
        places = self.nonzeros(action)[0]
        repeats = jnp.sum(places[:, None] == places[None]) - self.width
        return jnp.all((places >= 0) & (places < self.size)) & (repeats == 0)

    def design(self, actions: Array, held: Array) -> Design:
        places, signs = self.nonzeros(actions)
        return Nonzeros(places, held[:, None] * signs.astype(float), self.size)


@dataclasses.dataclass(frozen=True)
class Units(_Sparse):
    """e₁ … eₙ. A rule is their probabilities, and an action is an index."""

    @property
    def count(self) -> int:
        return self.size

    @property
    def width(self) -> int:
        return 1

    @property
    def rule_text(self) -> str:
        return f"{self.size} probabilities that sum to 1"

    def nonzeros(self, actions: Array) -> tuple[Array, Array]:
        return actions.astype(jnp.int32), jnp.ones(actions.shape, jnp.int32)

    def best(self, weights: Array) -> Array:
        return weights.max()

    def gaps(self, weights: Array, slack: Array | float) -> Array:
        loss = weights.max() - weights
        return jnp.where(loss <= slack, 0, loss)

    def greedy(self, gaps: Array) -> Array:
        return ties.uniform_over((gaps == 0).astype(gaps.dtype))

    def mean_gap(self, rule: Array, gaps: Array) -> Array:
        return jnp.sum(rule * gaps)

    def uniform(self, xp: Any) -> Array:
        return xp.full(self.size, 1 / self.size, float)

    def covariance(self, rule: Array) -> Covariance:
        return Covariance(rule, rule, -jnp.ones((), rule.dtype))

    def is_valid(self, rule: Array) -> Array:
        return (rule >= 0).all() & (abs(rule.sum() - 1) <= SUM_TOLERANCE)

    def normalised(self, rule: np.ndarray) -> np.ndarray:
        return rule / rule.sum()

    def sample(self, key: Array, stream: int, rules: Array, row: Array | int) -> Array:
        # A group of √n, then a member: a draw costs √n, and small probabilities keep their digits.
        side = math.isqrt(self.size - 1) + 1
        grid = jnp.pad(rules, ((0, 0), (0, side**2 - self.size))).reshape(-1, side, side)
        masses = grid.sum(axis=-1)
        shares = grid / jnp.where(masses > 0, masses, 1)[..., None]
        totals = categorical.cumulative(jnp.concatenate([shares, masses[:, None]], axis=1))
        random_bits = bits.random_bits(key, (2,), stream)
        group = categorical.locate(random_bits[0], totals[row, side])
        member = categorical.locate(random_bits[1], totals[row, group])
        return (group * side + member).astype(jnp.uint32)[None]

    def vectors(self) -> np.ndarray:
        return np.eye(self.size)

    def probabilities(self, rule: Array) -> Array:
        return rule


@dataclasses.dataclass(frozen=True)
class SparseSigns(_Sparse):
    """Vectors in {−1, 0, 1}ⁿ with k nonzeros. A word of an action is 2·index + (sign > 0).

    A rule is each coordinate's probability of being nonzero, then its mean sign if it is. The
    coordinates at 1 are *forced*, and those in (0, 1) are a *pool*, from which a uniformly random
    subset fills the remaining places. Signs are independent.
    """

    k: int

    @property
    def count(self) -> int:
        return math.comb(self.size, self.k) * 2**self.k

    @property
    def width(self) -> int:
        return self.k

    @property
    def rule_shape(self) -> tuple[int, ...]:
        return (2, self.size)

    @property
    def rule_text(self) -> str:
        return (
            f"two rows of {self.size}: probabilities of being nonzero, which sum to {self.k} and "
            "are 0, 1 or one common value, and mean signs in [-1, 1]"
        )

    def split(self, rule: Array) -> tuple[Array, Array, Array, Array]:
        """The forced coordinates, the pool, the places that the pool fills, and the mean signs."""
        inclusion, signs = rule[: self.size], rule[self.size :]
        forced = inclusion >= 1
        return forced, (inclusion > 0) & ~forced, self.k - forced.sum(), signs

    def nonzeros(self, actions: Array) -> tuple[Array, Array]:
        return (actions >> 1).astype(jnp.int32), 2 * (actions & 1).astype(jnp.int32) - 1

    def _threshold(self, sizes: Array) -> Array:
        """The k-th largest."""
        if not is_traced(sizes):
            return np.partition(sizes, -self.k)[-self.k]
        if self.k > _MOST_PASSES:
            return jax.lax.top_k(sizes, self.k)[0][-1]

        def lower(_: Array, level: Array) -> Array:
            below = jnp.max(jnp.where(sizes < level, sizes, 0))
            return jnp.where(jnp.sum(sizes >= level) >= self.k, level, below)

        return sizes.max() if self.k == 1 else jax.lax.fori_loop(1, self.k, lower, sizes.max())

    def best(self, weights: Array) -> Array:
        sizes = absolute(weights)
        level = self._threshold(sizes)
        excess = sizes - level
        return namespace(weights).where(excess > 0, excess, 0).sum() + self.k * level

    def gaps(self, weights: Array, slack: Array | float) -> tuple[Array, Array]:
        """How far each size is above the k-th largest, and the weights whose signs matter."""
        weights = jnp.where(2 * jnp.abs(weights) <= slack, 0, weights)
        excess = jnp.abs(weights) - self._threshold(jnp.abs(weights))
        return jnp.where(jnp.abs(excess) <= slack, 0, excess), weights

    def greedy(self, gaps: Any) -> Array:
        excess, weights = gaps
        forced, tied = excess > 0, excess == 0
        places, rivals = self.k - forced.sum(), tied.sum()
        share = jnp.where(places == rivals, 1, places / rivals).astype(excess.dtype)
        return jnp.concatenate([forced + share * tied, jnp.sign(weights)])

    def mean_gap(self, rule: Array, gaps: Any) -> Array:
        (excess, weights), (inclusion, signs) = gaps, rule.reshape(2, -1)
        misplaced = jnp.where(excess > 0, 1 - inclusion, inclusion) * jnp.abs(excess)
        flipped = inclusion * jnp.abs(weights) * (1 - signs * jnp.sign(weights))
        return jnp.sum(misplaced + flipped)

    def uniform(self, xp: Any) -> Array:
        return xp.concatenate([xp.full(self.size, self.k / self.size, float), xp.zeros(self.size)])

    def mean(self, rule: Array) -> Array:
        return rule[: self.size] * rule[self.size :]

    def covariance(self, rule: Array) -> Covariance:
        _, pool, places, signs = self.split(rule)
        rivals = jnp.maximum(pool.sum(), 2).astype(rule.dtype)
        # Two members of the pool compete for its places.
        weight = -(places / rivals) * (1 - places / rivals) / (rivals - 1) * (pool.sum() > 1)
        vector = pool * signs
        diagonal = rule[: self.size] - self.mean(rule) ** 2 - weight * vector**2
        return Covariance(diagonal, vector, weight)

    def is_valid(self, rule: Array) -> Array:
        _, pool, places, _ = self.split(rule)
        inclusion = rule[: self.size]
        even = abs(inclusion * pool.sum() - places) <= SUM_TOLERANCE * places
        filled = (places >= 0) & (places <= pool.sum())
        return filled & ((even | ~pool) & (inclusion >= 0)).all() & (absolute(rule) <= 1).all()

    def normalised(self, rule: np.ndarray) -> np.ndarray:
        forced, pool, places, signs = self.split(rule)
        return np.concatenate([forced + pool * places / max(1, pool.sum()), signs])

    def sample(self, key: Array, stream: int, rules: Array, row: Array | int) -> Array:
        forced, pool, _, signs = jax.vmap(self.split)(rules)
        # A queue holds the forced coordinates and then the pool; Floyd's algorithm picks from it.
        totals = jnp.cumsum(jnp.concatenate([forced, pool], axis=1), axis=1, dtype=jnp.int32)
        certain, queued = totals[row, self.size - 1], totals[row, -1]
        random_bits = bits.random_bits(key, (2, self.k), stream)

        def pick(place: Array, taken: jax.Array) -> Array:
            last = queued - self.k + place
            span = jnp.maximum(last + 1 - certain, 1).astype(jnp.uint32)
            drawn = certain + (random_bits[0, place] % span).astype(jnp.int32)
            drawn = jnp.where(jnp.any(taken == drawn), last, drawn)
            return taken.at[place].set(jnp.where(place < certain, place, drawn))

        def halve(_: Array, bounds: Any) -> Any:
            middle = (bounds[0] + bounds[1]) >> 1
            beyond = totals[row, middle] <= taken
            return jnp.where(beyond, middle + 1, bounds[0]), jnp.where(beyond, bounds[1], middle)

        taken = jax.lax.fori_loop(jnp.int32(0), self.k, pick, jnp.full(self.k, -1, jnp.int32))
        bounds = jnp.zeros_like(taken), jnp.full_like(taken, 2 * self.size - 1)
        places = jax.lax.fori_loop(0, (2 * self.size).bit_length(), halve, bounds)[0] % self.size
        positive = (random_bits[1] >> 1) < jnp.round((1 + signs[row, places]) * 2.0**30).astype(
            "u4"
        )
        return 2 * places.astype(jnp.uint32) + positive

    def vectors(self) -> np.ndarray:
        places = np.array(list(itertools.combinations(range(self.size), self.k)))
        signs = np.array(list(itertools.product((-1.0, 1.0), repeat=self.k)))
        vectors = np.zeros((len(places), len(signs), self.size))
        np.put_along_axis(vectors, places[:, None], signs[None], axis=2)
        return vectors.reshape(-1, self.size)

    def probabilities(self, rule: Array) -> Array:
        forced, pool, _, signs = (part[None] for part in self.split(rule))
        xp, vectors = namespace(rule), self.vectors()
        chances = xp.where(vectors != 0, (forced | pool) * (1 + vectors * signs) / 2, ~forced)
        return chances.prod(axis=1) / chances.prod(axis=1).sum()
