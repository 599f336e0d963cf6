"""What fitted Q-iteration asks of its data."""

from typing import Self

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node
from jsparserl.features.base import Features
from jsparserl.regressors.base import Regressor, Samples
from jsparserl.regressors.solvers.design import Regression


class Dataset(Node):
    """Transitions, in folds that are stacked along a first axis.

    One fold has the rows of a regression: `weights` and `total` give a number for each.
    A transition's target is y = values(x′), plus its reward if the rewards are unknown.
    """

    @property
    def num_folds(self) -> int:
        """The length of the first axis."""
        return len(jax.tree.leaves(self)[0])

    def fold(self, index: Array | int) -> Self:
        """One of the stacked folds."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], self)

    def aligned(self, features: Features, regressor: Regressor | None = None) -> "Dataset":
        """One fold, with the rows that `features.design` has."""
        return self

    def weights(self) -> Array:
        """The number of transitions in each row."""
        raise NotImplementedError

    def total(self, values: Array) -> Array:
        """Σ y over each row's transitions."""
        raise NotImplementedError

    def squares(self, values: Array, centre: Array) -> Array:
        """Σ (y − centre)² over all the transitions."""
        raise NotImplementedError

    def samples(self, features: Features, targets: Array, stage: Array | int = 0) -> Samples:
        """The regression of y, with `targets` as its values, on φ(x, a), over one fold."""
        fold = self.aligned(features)
        weights, totals = fold.weights().astype(targets.dtype), fold.total(targets)
        count = jnp.where(weights.sum() > 0, weights.sum(), 1)
        regression = Regression(features.design(fold), weights / count, totals / count)

        def variance() -> Array:  # centred before squaring, so that a large mean does not swamp it
            return fold.squares(targets, regression.sums.sum()) / count

        return Samples(regression, count, variance, stage, features.one_hot)
