"""Probabilities of a round's arms. An arm that is not available gets none."""

import jax.numpy as jnp

from jsparserl.common import ties
from jsparserl.common.pytree import Array, absolute
from jsparserl.core.bandit.model import Context


def uniform(context: Context) -> Array:
    """Every arm alike."""
    return ties.uniform_over(context.available.astype(float))


def greedy(context: Context, weights: Array, bonus: Array | float = 0.0) -> Array:
    """Uniform over the arms that maximise φᵀw + bonus."""
    scores = jnp.where(context.available, context.scores(weights) + bonus, -jnp.inf)
    sizes = context.replace(vectors=absolute(context.vectors))
    size = jnp.max(sizes.scores(absolute(weights)) + bonus)
    return ties.uniform_over(ties.is_tied(scores.max() - scores, 2 * size).astype(scores.dtype))
