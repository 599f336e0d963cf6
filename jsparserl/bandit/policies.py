"""Probabilities of a round's arms."""

import jax.numpy as jnp

from jsparserl.common import ties
from jsparserl.common.pytree import Array


def uniform(features: Array) -> Array:
    """Every arm alike."""
    return jnp.full(len(features), 1 / len(features))


def greedy(scores: Array, size: Array) -> Array:
    """Uniform over the best arms. `size` is that of the terms that were summed into a score."""
    tied = ties.is_tied(scores.max() - scores, 2 * size.max())
    return ties.uniform_over(tied.astype(scores.dtype))


def linear_greedy(features: Array, weights: Array) -> Array:
    """Uniform over the arms that maximise φᵀw."""
    terms = features * weights[None]
    return greedy(terms.sum(axis=1), jnp.abs(terms).sum(axis=1))
