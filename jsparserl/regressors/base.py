"""What fitted Q-iteration asks of a regressor."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks
from jsparserl.common.parameters import Configurable
from jsparserl.common.pytree import Array, is_traced, matmul
from jsparserl.regressors.solvers.design import Matrix, Regression, Solution


class Samples(NamedTuple):
    """One regression, with what the default penalties are made from."""

    regression: Regression
    size: Array  # n
    variance: Callable[[], Array]  # of the targets; a function, since few fits need it
    stage: Array | int = 0  # from 0, for a λ that differs between stages
    one_hot: bool = False
    restore: Callable[[Array], Array] = lambda coef: coef  # the features' weights, from a fit


class Regressor(Configurable):
    """A way to fit weights."""

    def prepare(self, stages: int) -> Self:
        """A copy that is ready for `fit`, with a λ for each of so many stages."""
        return self

    def fit(self, samples: Samples, start: Solution) -> Solution:
        """The weights with their certificate. `start` is an earlier fit, as a warm start."""
        raise NotImplementedError

    def ignores_units(self, constant: Array) -> Array | bool:
        """Whether its fit scales with the targets, and may use the features in `constant[d]`."""
        return False

    def smallest_lam(self) -> float | None:
        """The least positive ℓ₁ penalty that it was given as a number, to choose a precision."""
        return None

    def __call__(self, X: Any, y: Any, weights: Any = None) -> Array:
        """The coefficients [d] for X[n, d], y[n], and how many samples each row stands for."""
        X, y = jnp.asarray(X, float), jnp.asarray(y, float)
        weights = jnp.ones_like(y) if weights is None else jnp.asarray(weights, float)
        shares = weights / weights.sum()
        regression = Regression(Matrix(X.T), shares, shares * y)
        samples = Samples(
            regression, weights.sum(), lambda: matmul(shares, (y - matmul(shares, y)) ** 2)
        )
        solution = self.prepare(1).fit(
            samples, Solution.zero(regression).with_hint(regression, None)
        )
        return jnp.where(solution.converged, solution.coef, jnp.nan)  # it has no other way to say


def stage_penalties(lam: Any, stages: int | None = None, name: str = "lam") -> Array:
    """One λ, or one for each stage, as [stages].

    None, the default rule, becomes NaN: the choice is then data, and compiles nothing.
    """
    stages = np.size(lam) if stages is None else stages
    if lam is None:
        return np.full(stages, np.nan)
    if np.shape(lam) not in ((), (1,), (stages,)):
        raise ValueError(f"{name} must be one number or H = {stages} of them, got {np.size(lam)}")
    if is_traced(lam):
        return jnp.broadcast_to(jnp.asarray(lam, float), (stages,))
    return np.array([checks.number(name, x, least=0) for x in np.broadcast_to(lam, stages)])
