"""What the Bellman step asks of a regressor, and what those with a λ share."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks, user_code
from jsparserl.common.pytree import Array, Pytree, is_traced
from jsparserl.regressors.rows import Rows, Samples, Targets
from jsparserl.regressors.solvers.design import Matrix, Solution


class Fitted(NamedTuple):
    """One regression's result."""

    weights: Array  # [d], with any intercept
    converged: Array
    solution: Solution  # the solver's own, from which the next fit starts
    notes: Any = None  # whatever else the regressor carries from fit to fit
    number: Array | int = 0  # of the fits so far


class Regress(NamedTuple):
    """A regressor on one design."""

    fit: Callable[[Targets, Fitted, Array | int], Fitted]  # takes the fit before it, and the stage
    zero: Fitted  # to stand before the first


# From one regression and the fit before it to the new coefficients, solution and notes.
Solver = Callable[[Samples, Fitted], tuple[Array, Solution, Any]]


class Regressor(Pytree):
    """A way to fit weights."""

    selects = False  # whether most of its weights are usually 0

    @property
    def reads_rows(self) -> bool:
        """Whether Gram matrices cannot stand in for them. A user's code may expect rows."""
        return user_code.holds_users_code(self)

    def prepare(self, stages: int) -> Self:
        """A copy that is ready for `on`, with a λ for each of so many stages."""
        return self

    def on(self, rows: Rows) -> Regress:
        """Does the work that all targets on these rows share, and returns the fit."""
        solve, notes = self.solver(rows)

        def fit(targets: Targets, previous: Fitted, stage: Array | int = 0) -> Fitted:
            samples, start = rows.samples(targets, stage), previous.solution
            if rows.moments is None:  # the first fit has no other to pick its first working set
                hinted = partial(start.with_hint, samples.regression, rows.column_means)
                start = jax.lax.cond(previous.number > 0, lambda: previous.solution, hinted)
            coef, solution, notes = solve(samples, previous._replace(solution=start))
            weights, number = samples.restore(coef), previous.number + 1
            return Fitted(weights, solution.converged, solution, notes, number)

        coef = jnp.zeros(rows.design.dim)
        fitted = jnp.zeros_like(rows.counts if rows.moments is None else coef)
        cold = Solution(coef, fitted, coef, jnp.int32(0), jnp.bool_(True))
        return Regress(fit, Fitted(coef, cold.converged, cold, notes, jnp.int32(0)))

    def solver(self, rows: Rows) -> tuple[Solver, Any]:
        """The solver for these rows, and its first notes. By default it is `fit`."""

        def solve(samples: Samples, previous: Fitted) -> tuple[Array, Solution, None]:
            solution = self.fit(samples, previous.solution)
            return solution.coef, solution, None

        return solve, None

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
        counts = jnp.ones_like(y) if weights is None else jnp.asarray(weights, float)
        regress = self.prepare(1).on(Rows(Matrix(X.T), counts))
        fit = regress.fit(Targets.of(y, counts), regress.zero, 0)
        return jnp.where(fit.converged, fit.weights, jnp.nan)  # it has no other way to say


@dataclasses.dataclass(frozen=True, repr=False)
class Penalised(Regressor):
    """`lam` is a number, one for each stage, or None for the default rule."""

    lam: Any = None

    def __post_init__(self) -> None:
        if self.lam is not None:
            stage_penalties(self.lam)

    def prepare(self, stages: int) -> Self:
        return self._with(lam=stage_penalties(self.lam, stages))

    def ignores_units(self, constant: Array) -> Array:
        return jnp.isnan(self.lam[0])

    def default_penalty(self, samples: Samples) -> Array:
        """Each column's penalty where no λ is given, [d]."""
        raise NotImplementedError

    def penalty(self, samples: Samples) -> Array:
        """Each column's penalty, [d]. On one-hot features the default is 0."""
        zeros = jnp.zeros(samples.regression.dim, samples.regression.sums.dtype)
        lam = jnp.asarray(self.lam, zeros.dtype)[samples.stage]
        return jax.lax.cond(
            jnp.isnan(lam),
            lambda: zeros if samples.one_hot else self.default_penalty(samples),
            lambda: zeros + lam,
        )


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
