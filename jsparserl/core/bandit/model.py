"""A linear bandit: the contexts and noise level that agents know, and the hidden θ."""

import abc
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, categorical, gamma
from jsparserl.common.described import Described
from jsparserl.common.pytree import Array, Node, static
from jsparserl.core.bandit.matrices import product, row_sums
from jsparserl.features.constant_weights import constant_weights
from jsparserl.features.units import ColumnUnits

_VALUE_SAMPLES = 2**21
_FLOAT32_ROUNDS = 4096


class Context(Node):
    """What a round shows."""

    vectors: Array  # [K, p]
    number: Array | None  # its place among finitely many contexts
    offered: Array | None = None  # [K], if an arm may be unavailable
    own_weights: bool = static(default=False)  # whether arm a's φ is its vector in block a of K

    @property
    def available(self) -> Array:
        """Which arms may be played, [K]."""
        return jnp.ones(len(self.vectors), bool) if self.offered is None else self.offered

    @property
    def features(self) -> Array:
        """φ of every arm, [K, d]."""
        arms = jnp.eye(len(self.vectors))
        return jax.vmap(self.mean)(arms) if self.own_weights else self.vectors

    def mean(self, shares: Array) -> jax.Array:
        """Σₐ sharesₐ·φₐ, [d]."""
        if self.own_weights:
            return jnp.reshape(shares[:, None] * self.vectors, -1)
        return product(self.vectors, shares, transpose=True)

    def scores(self, weights: Array) -> Array:
        """Each arm's φᵀw, [K], for weights in one block or in K."""
        if weights.size == self.vectors.shape[1]:
            return product(self.vectors, weights.reshape(-1))
        return row_sums(self.vectors * weights.reshape(self.vectors.shape))


class Pull(NamedTuple):
    """A round as it was played."""

    time: Array  # from 0
    context: Context
    arm: Array
    probability: Array  # that the agent gave this arm
    reward: Array

    @property
    def features(self) -> jax.Array:
        """φ of the arm, [d]."""
        # A product, not an index: XLA would fuse that, and redraw the arm for each use of an entry.
        return self.context.mean(jax.nn.one_hot(self.arm, len(self.context.vectors), dtype=float))


class Contexts(Node, abc.ABC):
    """What an agent may see: the distribution of contexts, and the noise's standard deviation."""

    noise: Array

    @property
    @abc.abstractmethod
    def num_arms(self) -> int:
        """K."""

    @property
    @abc.abstractmethod
    def dim(self) -> int:
        """d."""

    @property
    def blocks(self) -> tuple[int, int]:
        """d as B·p: one block of weights that the arms share, or one for each arm."""
        return 1, self.dim

    @abc.abstractmethod
    def units(self) -> ColumnUnits:
        """Standard units for the p columns, over all contexts and arms."""

    def constant_weights(self) -> Array:
        """Weights [p] that give every arm a score of 1, or zeros if there are no plain ones."""
        return np.zeros(self.blocks[1])

    def largest_square(self) -> float:
        """About the largest ‖φ‖²."""
        return self.dim

    def sums_suit_float32(self, rounds: int) -> bool:
        """Not where arms repeat: their sums round the same way each time, and columns collide."""
        return False

    @abc.abstractmethod
    def draw(self, key: Array) -> Context:
        """One round's context."""


class FiniteContexts(Contexts):
    """Finitely many contexts. Fixed arms are a single one."""

    features: Array  # [C, K, d]
    probabilities: Array  # [C]

    @property
    def num_arms(self) -> int:
        return self.features.shape[1]

    @property
    def dim(self) -> int:
        return self.features.shape[2]

    def units(self) -> ColumnUnits:
        weights = np.repeat(self.probabilities, self.num_arms)
        return ColumnUnits.of(self.features.reshape(-1, self.dim), weights)

    def constant_weights(self) -> Array:
        used = np.repeat(self.probabilities > 0, self.num_arms)
        return constant_weights(self.features.reshape(-1, self.dim), used, search=False)

    def largest_square(self) -> float:
        return float((self.features**2).sum(axis=2).max())

    def draw(self, key: Array) -> Context:
        number = categorical.draw(bits.random_bits(key, (1,))[0], self.probabilities)
        return Context(jnp.asarray(self.features)[number], number)


class GaussianContexts(Contexts):
    """Each coordinate is Gaussian across the arms; an arm that is too long is scaled down."""

    correlation: Array
    max_norm: Array
    shape: tuple[int, int] = static()

    @property
    def num_arms(self) -> int:
        return self.shape[0]

    @property
    def dim(self) -> int:
        return self.shape[1]

    def units(self) -> ColumnUnits:
        # The columns and the rewards have mean 0, so there is no use for an intercept.
        gain = max(1.0, math.sqrt(self.dim) / float(self.max_norm))
        return ColumnUnits(np.zeros(self.dim), np.full(self.dim, gain), intercept=False)

    def mean_size(self) -> float:
        """The standard deviation of the arms' mean, as a share of one arm's."""
        variance = (1 + (self.num_arms - 1) * float(self.correlation)) / self.num_arms
        return math.sqrt(variance) if variance > 1e-12 else 0.0

    def sums_suit_float32(self, rounds: int) -> bool:
        return rounds <= _FLOAT32_ROUNDS

    def draw(self, key: Array) -> Context:
        normals = gamma.normals(key, self.shape)
        common = product(normals, jnp.full(self.num_arms, 1 / self.num_arms), transpose=True)
        return Context(_arms(normals, common[None], self.correlation, self.max_norm, jnp), None)

    def best_projection(self) -> float:
        """E maxₐ φₐᵀu for any unit vector u, to about 0.1%, from a fixed sample."""
        return _best_projection(self.shape, float(self.correlation), float(self.max_norm))


def _arms(independent: Array, common: Array, correlation: Any, max_norm: Any, xp: Any) -> Array:
    """Gaussian arms, from independent normals [K, d] and their mean over the arms."""
    spread = xp.sqrt(xp.maximum(1 + (independent.shape[-2] - 1) * correlation, 0))
    features = xp.sqrt(1 - correlation) * (independent - common) + spread * common
    norms = xp.sqrt((features**2).sum(-1) if xp is np else row_sums(features**2))[..., None]
    return features / xp.maximum(1, norms / max_norm)


@functools.lru_cache
def _best_projection(shape: tuple[int, int], correlation: float, max_norm: float) -> float:
    normals = np.random.default_rng(0).normal(size=(-(-_VALUE_SAMPLES // math.prod(shape)), *shape))
    features = _arms(normals, normals.mean(axis=1, keepdims=True), correlation, max_norm, np)
    # Each coordinate is a unit vector. The mean over arms has expectation 0, and cancels noise.
    return float(np.mean(features.max(axis=1) - features.mean(axis=1)))


class Bandit(Described):
    """A linear bandit, as a pytree. Build one with `jsparserl.envs`."""

    known: Contexts
    theta: Array | None  # [d]; None if each seed draws its own
    sparsity: int = static()

    kind, name = "bandit", "custom bandit"

    @property
    def num_arms(self) -> int:
        """K."""
        return self.known.num_arms

    @property
    def dim(self) -> int:
        """d."""
        return self.known.dim

    @property
    def features(self) -> Array:
        """φ as [C, K, d], for finitely many contexts."""
        return self._finite().features

    @property
    def probabilities(self) -> Array:
        """The distribution of finitely many contexts, [C]."""
        return self._finite().probabilities

    @property
    def added_noise(self) -> Array | float:
        """The standard deviation of a reward around its mean."""
        return self.known.noise

    def means(self, context: Context, theta: Any) -> Array:
        """Each arm's mean reward, [K], given the seed's θ."""
        return context.scores(theta)

    def draw_theta(self, key: Array) -> Array | None:
        """A seed's θ."""
        if self.theta is not None:
            return jnp.asarray(self.theta)
        return sparse_theta(key, self.dim, self.sparsity)

    def gaps(self) -> np.ndarray:
        """Each arm's regret in each context, [C, K], in float64; 0 within rounding of 0."""
        theta = np.asarray(self.theta)
        means = self.features @ theta
        gaps = means.max(axis=1, keepdims=True) - means
        size = np.abs(self.features * theta).sum(axis=2).max(axis=1, keepdims=True)
        return np.where(gaps > 4 * np.finfo(float).eps * size, gaps, 0)

    def optimal_value(self) -> float:
        """The best arm's mean reward, averaged over contexts, and over θ if that is drawn.

        On Gaussian contexts it comes from a fixed sample that is good to about 0.1%. Regret does
        not use it.
        """
        if not isinstance(self.known, GaussianContexts):
            means = self.features @ np.asarray(self.theta)
            return float(self.probabilities @ means.max(axis=1))
        shape = (-(-_VALUE_SAMPLES // 8 // self.sparsity), self.sparsity)
        norms = np.linalg.norm(np.random.default_rng(0).uniform(1, 2, shape), axis=1)
        return float(norms.mean()) * self.known.best_projection()

    def sizes(self) -> dict[str, Any]:
        """The bandit's sizes by name."""
        finite = isinstance(self.known, FiniteContexts)
        return {
            "contexts": len(self.features) if finite else "Gaussian",
            "arms": self.num_arms,
            "features": self.dim,
            "sparsity": self.sparsity,
        }

    def _finite(self) -> FiniteContexts:
        if not isinstance(self.known, FiniteContexts):
            raise ValueError(
                "this needs a linear_bandit or a contextual_bandit: Gaussian contexts and rows of "
                "data have no table of arms"
            )
        return self.known


def sparse_theta(seed: Any, dim: int, sparsity: int) -> Array:
    """`sparsity` entries uniform on [1, 2], at random places."""
    ranks = bits.random_bits(seed, (dim,), stream=1).argsort(stable=True)
    return (ranks < sparsity) * (1 + bits.uniforms(seed, (dim,), stream=2))
