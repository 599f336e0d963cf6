"""A linear bandit: the contexts and noise level that agents know, and the hidden θ."""

import abc
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, categorical
from jsparserl.common.described import Described
from jsparserl.common.pytree import Array, Node, static

_VALUE_SAMPLES = 2**21


class Context(NamedTuple):
    """What a round shows."""

    features: Array  # [K, d]
    number: Array | None  # its place among finitely many contexts


class Contexts(Node, abc.ABC):
    """What an agent may see: the distribution of contexts, and the noise's standard deviation."""

    noise: Array

    @property
    def reward_unit(self) -> float:
        """What agents' defaults are measured in: the noise, or 1 if there is none."""
        return float(self.noise) or 1.0

    @property
    @abc.abstractmethod
    def num_arms(self) -> int:
        """K."""

    @property
    @abc.abstractmethod
    def dim(self) -> int:
        """d."""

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

    def draw(self, key: Array) -> Context:
        return Context(self._features(bits.normals(key, self.shape), jnp), None)

    def best_projection(self) -> float:
        """E maxₐ φₐᵀu for any unit vector u, to about 0.1%, from a fixed sample."""
        rounds = -(-_VALUE_SAMPLES // math.prod(self.shape))
        features = self._features(np.random.default_rng(0).normal(size=(rounds, *self.shape)), np)
        # Each coordinate is such a u. The mean over arms has expectation 0, and cancels noise.
        return float(np.mean(features.max(axis=1) - features.mean(axis=1)))

    def _features(self, independent: Array, xp: Any) -> Array:
        common = independent.mean(axis=-2, keepdims=True)
        spread = xp.sqrt(xp.maximum(1 + (self.num_arms - 1) * self.correlation, 0))
        features = xp.sqrt(1 - self.correlation) * (independent - common) + spread * common
        norms = xp.sqrt(xp.sum(features**2, axis=-1, keepdims=True))
        return features / xp.maximum(1, norms / self.max_norm)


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

    def draw_theta(self, key: Array) -> Array:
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
        """The best arm's mean reward, averaged over contexts, and over θ if that is drawn."""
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
            raise ValueError("this bandit draws new Gaussian arms each round, so it has no table")
        return self.known


def sparse_theta(seed: Any, dim: int, sparsity: int) -> Array:
    """`sparsity` entries uniform on [1, 2], at random places."""
    ranks = bits.random_bits(seed, (dim,), stream=1).argsort(stable=True)
    return (ranks < sparsity) * (1 + bits.uniforms(seed, (dim,), stream=2))
