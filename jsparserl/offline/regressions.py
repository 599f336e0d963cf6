"""One step of fitted Q-iteration on a log: a regression for each action, with a free intercept.

The rows never change, only the targets do. So the Lasso and least squares see them through each
action's Gram matrix, and then cost the same for any number of rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular

from jsparserl.common.parameters import Parameters
from jsparserl.common.pytree import Array, Node, static
from jsparserl.regressors.base import Samples
from jsparserl.regressors.solvers.centred import Centred
from jsparserl.regressors.solvers.design import Matrix, Regression, Solution

_JITTER = 1e-9  # on a unit diagonal, so that dependent columns have a Cholesky factor
_LEAST_NOISE = 1e-3  # of sd(y): with no noise at all, λ must still select


class Rows(Node):
    """States in blocks of one action each, so that products cost the same for any A."""

    states: Array  # [blocks, size, k]
    owners: Array  # [blocks, A]: 1 for the block's action
    counts: Array  # [blocks, size]: how often each row counts; 0 for padding

    def total(self, values: Array) -> Array:
        """Σ counts·values over each action's rows, over n, [A]."""
        return (self.counts * values).sum(axis=1) @ self.owners / self.counts.sum()

    def correlate(self, values: Array) -> Array:
        """The same of values·states, [A, k]."""
        sums = jnp.einsum("bi,bik->bk", self.counts * values, self.states)
        return self.owners.T @ sums / self.counts.sum()

    def mean(self, values: Array) -> Array:
        """Each action's mean, [A]. A resample may lack an action, which then has the others'."""
        shares, totals = self.total(jnp.ones(())), self.total(values)
        return jnp.where(shares > 0, totals / jnp.where(shares > 0, shares, 1), totals.sum())

    def centres(self) -> Array:
        """Each action's mean state, [A, k]."""
        shares = self.total(jnp.ones(()))
        return self.correlate(jnp.ones(())) / jnp.where(shares > 0, shares, 1)[:, None]

    def centred(self) -> Array:
        """The states less their action's mean. A column that only rounding moves becomes 0."""
        centred = self.states - (self.owners @ self.centres())[:, None]
        return jnp.where(jnp.abs(centred) > 1e-12 * jnp.abs(self.states), centred, 0)

    def gram(self) -> tuple[Array, Array]:
        """Each action's centred columns: their correlations [A, k, k], and 1/their size [A, k]."""
        centred = self.centred()
        blocks = jnp.einsum("bij,bik->bjk", centred * self.counts[..., None], centred)
        gram = jnp.einsum("ba,bjk->ajk", self.owners, blocks) / self.counts.sum()
        squares = jnp.diagonal(gram, axis1=1, axis2=2)
        inverse = jnp.where(squares > 0, jax.lax.rsqrt(squares), 0)
        return gram * inverse[:, :, None] * inverse[:, None], inverse


class Step(NamedTuple):
    """What one step found."""

    coef: Array  # [A, k]
    lam: Array  # the ℓ₁ penalty, on columns of size 1 if it is the default
    converged: Array
    warm: Any  # what the next step starts from
    shrunk: Array | None = None  # [A, k]: the Lasso's own weights, where `coef` is their refit


# From targets [blocks, size] whose mean is 0 for each action, the stage, and the step before.
Regress = Callable[[Array, Array, Any], Step]


class Sparse(Node):
    """The Lasso or the elastic net. The default λ is `level` times the residuals' deviation."""

    regressor: Parameters
    level: Array
    refit: bool = static()

    def on(self, rows: Rows) -> tuple[Regress, Any]:
        """The step on these rows, and its cold start."""
        regressor, (gram, inverse) = self.regressor.build(), rows.gram()
        is_default, size = jnp.isnan(regressor.lam[0]), rows.counts.sum()
        # With RᵀR = XᵀX, the k rows of R and the targets R⁻ᵀXᵀy have the same squared error.
        lower = _cholesky(gram, inverse > 0)
        units = jnp.where(is_default | (inverse == 0), inverse, 1)
        designs = Matrix(lower * jnp.where(inverse > 0, units / inverse, 0)[..., None])

        def regress(targets: Array, stage: Array, warm: Any) -> Step:
            moments, variance = rows.correlate(targets) * inverse, rows.total(targets**2).sum()
            sums = solve_triangular(lower, moments[..., None], lower=True)[..., 0]

            def fit(warm: tuple[Solution, Array, Array], _: None) -> tuple[Any, None]:
                last, factor, lam = warm
                kept = last.coef != 0
                refit = _solve(factor, kept * moments)
                spare = jnp.maximum(size - kept.sum() - len(kept), 1)
                noise = (variance - jnp.sum(refit * moments)) * size / spare
                default = self.level * jnp.sqrt(jnp.maximum(noise, _LEAST_NOISE**2 * variance))
                # λ ignores a change as small as one feature makes, or it would enter and leave
                # for ever.
                is_near = jnp.abs(default - lam) < jnp.minimum(self.level**2 / 2, 0.1) * lam
                lam = jnp.where(is_default, jnp.where(is_near, lam, default), regressor.lam[stage])
                tuned = regressor._with(lam=jnp.full_like(regressor.lam, lam))

                def solve(design: Matrix, sums: Array, start: Solution) -> Solution:
                    regression = Regression(design, jnp.ones_like(sums), sums)
                    return tuned.fit(Samples(regression, size, lambda: variance, stage), start)

                found = jax.lax.map(lambda x: solve(*x), (designs, sums, last))
                support = found.coef != 0
                same = jnp.all(support == kept)
                factor = jax.lax.cond(same, lambda: factor, lambda: _cholesky(gram, support))
                return (found, factor, lam), None

            # The first fit improves the estimate of the noise.
            found, factor, lam = warm = jax.lax.scan(fit, warm, length=2)[0]
            step = Step(found.coef * units, lam, found.converged.all(), warm)
            if self.refit:
                coef = _solve(factor, (found.coef != 0) * moments) * inverse
                return step._replace(coef=coef, shrunk=step.coef)
            return step

        cold = jax.vmap(lambda x, y: Solution.zero(Regression(x, y, y)))(designs, inverse)
        identity = jnp.broadcast_to(jnp.eye(gram.shape[1]), gram.shape)
        return regress, (cold, identity, jnp.zeros_like(self.level))


class Refit(Node):
    """Least squares on each action's `support[A, k]`."""

    support: Array

    def on(self, rows: Rows) -> tuple[Regress, Any]:
        """The step on these rows, and its cold start."""
        gram, inverse = rows.gram()
        lower, inverse = _cholesky(gram, self.support), inverse * self.support

        def regress(targets: Array, stage: Array, warm: None) -> Step:
            coef = _solve(lower, rows.correlate(targets) * inverse) * inverse
            return Step(coef, jnp.zeros(()), jnp.isfinite(coef).all(), None)

        return regress, None


class General(Node):
    """Any regressor, on the design that it gets in a simulator: p columns for each action."""

    regressor: Parameters

    def on(self, rows: Rows) -> tuple[Regress, Any]:
        """The step on these rows, and its cold start."""
        size, (_, length, dim) = rows.counts.sum(), rows.states.shape
        shares, member = rows.counts.ravel() / size, jnp.repeat(rows.owners.T, length, axis=1)
        centred, zeros = rows.centred().reshape(-1, dim), jnp.zeros((len(member), dim))
        design = Centred.of(centred, zeros, member, shares, jnp.zeros_like)

        def regress(targets: Array, stage: Array, warm: Solution) -> Step:
            regression = Regression(design, shares, shares * targets.ravel())
            samples = Samples(regression, size, lambda: rows.total(targets**2).sum(), stage)
            found = self.regressor.build().fit(samples, warm)
            return Step(found.coef.reshape(-1, dim), jnp.zeros(()), found.converged, found)

        return regress, Solution.zero(Regression(design, shares, shares))


def _cholesky(gram: Array, kept: Array) -> Array:
    """Of each action's kept columns, with the identity in the others' places."""
    diagonal = jnp.where(kept, _JITTER, 1)[..., None] * jnp.eye(kept.shape[1])[None]
    return jnp.linalg.cholesky(gram * kept[:, :, None] * kept[:, None] + diagonal)


def _solve(lower: Array, moments: Array) -> Array:
    return cho_solve((lower, True), moments[..., None])[..., 0]
