"""The evidence that a column predicts a target, given the K columns that are held.

The targets are the outcomes, and then the held columns' next values. A column is a group of terms:
itself, two curves, and its products with each action and with each held column.
"""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.pytree import Array, Node, matmul
from jsparserl.features.selection.rows import BOUND, Rows, unit
from jsparserl.regressors.solvers.fista import fista, grouped

_LEVEL = 0.02  # about the chance that some column passes a test by luck
_FOR_A_TERM = 1.7  # what a term adds to the far quantiles of χ²
# A simulator without noise makes any fault of the terms significant, and correlates would mend it.
_NEGLIGIBLE = 1e-3  # as a share of what is explained already
_RIDGE = 1e-4
_CANDIDATES = 4  # the group Lasso's working set
_SHORTLIST = 128  # columns whose products with each other are all tried


class Evidence(Node):
    """The least-squares fit of T targets on the D terms of the held columns."""

    rows: Rows
    held: Array  # [K], with -1 for an empty slot
    partners: Array  # [A - 1 + K, n]: what a column is multiplied by
    terms: Array  # [D, n]
    sizes: Array  # [D]: their root mean squares, before they were made 1
    whitener: Array  # [D, D]: the inverse of the Cholesky factor of their Gram matrix
    projections: Array  # [D, T]: the targets' coordinates on the whitened terms
    residuals: Array  # [T, n], with their outliers clipped
    unexplained: Array  # [T]: their variances before that
    floors: Array  # [T]: the least variance that is worth a column
    samples: Array  # [p, T]: the independent samples that a test is worth
    promise: Array  # [p]: the best χ² of a single term

    @classmethod
    def of(cls, rows: Rows, held: Array) -> Self:
        """Fits the targets, and measures every column against what is left of them."""
        curves = rows.curves[:, held] * (held >= 0)[:, None]
        changes = rows.changes[held] * (held >= 0)[:, None]
        terms = _terms(rows, rows.columns[held] * (held >= 0)[:, None], curves)
        sizes = jnp.sqrt(rows.mean(terms**2))
        terms /= jnp.where(sizes > 0, sizes, 1)[:, None]
        targets = jnp.concatenate([rows.outcomes, changes])
        whitener = _whitener(rows.products(terms, terms), _RIDGE)

        def fitted(targets: Array) -> tuple[Array, Array]:
            projections = matmul(whitener, rows.products(terms, targets))
            return projections, targets - matmul(matmul(projections.T, whitener), terms)

        projections, residuals = fitted(targets)
        unexplained = rows.mean(residuals**2)
        bounds = BOUND * jnp.sqrt(unexplained)[:, None]
        residuals = fitted(jnp.clip(residuals, -bounds, bounds))[1]
        # Of a slow column it is the change that must be explained, and of a fast one the value.
        variances = jnp.minimum(rows.mean(targets**2), 1)
        floors = _NEGLIGIBLE * jnp.maximum(variances - unexplained, 0) + 1e-8

        partners = jnp.concatenate([rows.actions, curves[0]])
        samples, promise = _screen(rows, partners, residuals, variances > 0)
        samples *= jnp.maximum(1 - jnp.sum(sizes > 0) / jnp.maximum(jnp.sum(rows.shares > 0), 1), 0)
        promise = jnp.where(unexplained > floors, promise, 0).max(axis=1)
        fit = terms, sizes, whitener, projections, residuals, unexplained, floors
        return cls(rows, held, partners, *fit, samples, promise)

    def entrants(self, allowed: Array) -> tuple[Array, Array]:
        """The most promising of the `allowed[p]` columns, and which of them a group Lasso keeps.

        Each group is whitened, and its penalty is the correlation that luck could give it.
        """
        rows, count = self.rows, min(_CANDIDATES, len(allowed))
        columns = jax.lax.top_k(jnp.where(allowed, self.promise, -1), count)[1]
        own = rows.curves[:, columns].swapaxes(0, 1) * allowed[columns, None, None]
        groups = unit(jnp.concatenate([own, own[:, :1] * self.partners], axis=1), rows.shares)
        terms, width = groups.reshape(-1, groups.shape[-1]), groups.shape[1]
        known = matmul(self.whitener, rows.products(self.terms, terms))
        gram = rows.products(terms, terms) - matmul(known.T, known)
        blocks = gram.reshape(count, width, count, width)[np.arange(count), :, np.arange(count)]
        whitener = jax.scipy.linalg.block_diag(*jax.lax.map(lambda x: _whitener(x, 1e-3), blocks))
        gram = matmul(matmul(whitener, gram + 1e-3 * jnp.eye(len(gram))), whitener.T)
        correlations = matmul(whitener, rows.products(terms, unit(self.residuals, rows.shares)))
        freedom = jnp.any(groups != 0, axis=2).sum(axis=1)
        needed = self._needed(self.samples[columns], freedom[:, None])
        penalties = jnp.clip(self.floors / (self.unexplained + 1e-30), needed, 2) ** 0.5

        def lengths(coef: Array) -> Array:
            return jnp.linalg.norm(coef.reshape(count, width), axis=1).repeat(width)

        def solve(correlation: Array, penalty: Array) -> Array:
            return fista(
                lambda coef: matmul(gram, coef) - correlation,
                jnp.ones(len(gram)),
                penalty,
                jnp.zeros(len(gram)),
                penalty / 100,
                np.asarray(200),
                accelerate=True,
                penalised=grouped(lengths),
            )[0]

        coef = jax.vmap(solve)(correlations.T, penalties.repeat(width, axis=0).T)
        return columns, jnp.any(coef.reshape(-1, count, width) != 0, axis=(0, 2))

    def strengths(self) -> tuple[Array, Array]:
        """What each held column adds to the others, [K, T], and the action, [T]. 1 is the bar."""
        slots, actions = len(self.held), len(self.rows.actions)
        coef = matmul(self.whitener.T, self.projections)
        # The target was a change, and the question is about the next value.
        coef = coef.at[1 + np.arange(slots), np.arange(-slots, 0)].add(self.sizes[1 : 1 + slots])

        def gain(group: Array) -> Array:
            part = self.whitener[:, group]
            return jnp.sum(matmul(_whitener(matmul(part.T, part), 0), coef[group]) ** 2, axis=0)

        groups, acting = _groups(slots, actions), len(self.terms) - actions * (1 + slots)
        live = self.sizes > 0
        samples = self.samples[self.held]
        of_columns = self._strength(
            jax.lax.map(gain, groups), samples, live[groups].sum(1)[:, None]
        )
        # The action's terms come last, so what they add is in the last coordinates.
        moved = jnp.sum(self.projections[acting:] ** 2, axis=0)
        of_action = self._strength(moved, self.samples.max(axis=0), live[acting:].sum())
        return of_columns * (self.held >= 0)[:, None], of_action

    def best_pair(self, allowed: Array) -> tuple[Array, Array]:
        """The two columns whose product alone predicts most, and whether it passes its test."""
        rows = self.rows
        residuals = unit(self.residuals, rows.shares) * (self.unexplained > self.floors)[:, None]
        # Such columns show in the size of the residuals.
        spread = rows.products(rows.curves[1], jnp.sum(residuals**2, axis=0, keepdims=True))[:, 0]
        count = min(_SHORTLIST, len(allowed))
        listed = jax.lax.top_k(jnp.where(allowed, jnp.abs(spread), -1), count)[1]
        columns = rows.curves[0, listed] * allowed[listed, None]
        table = jnp.triu(jnp.abs(rows.products(columns, columns * residuals.sum(axis=0))), 1)
        places = jnp.stack(jnp.unravel_index(table.argmax(), table.shape))
        product = unit(columns[places].prod(axis=0), rows.shares)
        explained = rows.mean(product * residuals) ** 2
        needed = self._needed(self.samples[listed[places]].max(axis=0), 1, len(allowed) ** 2)
        passes = (explained > needed) & (explained * self.unexplained > self.floors)
        return listed[places], passes.any() & (table.max() > 0)

    def followers(self) -> Array:
        """[p]: how well the action and the held columns predict each column's next value.

        It is 0 unless they add to the column's own value, and that adds to them.
        """
        rows = self.rows
        now, change = (
            matmul(self.whitener, rows.products(x, self.terms).T)
            for x in (rows.columns, rows.changes)
        )
        together, size = rows.mean(rows.columns * rows.changes), rows.mean(rows.changes**2)
        own = jnp.maximum(1 - jnp.sum(now**2, axis=0), _RIDGE)
        slope = (together - jnp.sum(now * change, axis=0)) / own
        left = jnp.maximum(size - jnp.sum(change**2, axis=0) - slope**2 * own, 0) + 1e-8
        explained, memory = 1 - left / (size - together**2 + 1e-8), (1 + slope) ** 2 * own
        samples = 1 / jnp.maximum(jnp.sum(rows.shares**2), 1e-30)
        follows = explained > self._needed(samples, jnp.sum(self.sizes > 0))
        remembers = (memory > 0.05 * left) & (own > _NEGLIGIBLE)
        return jnp.where(follows & remembers & (size > 1e-7), explained, 0)

    def _needed(self, samples: Array, freedom: Array | int, tried: int | None = None) -> Array:
        """The share of a variance that luck does not reach, by the likelihood ratio."""
        return -jnp.expm1(-self._bar(freedom, tried) / jnp.maximum(samples, 1e-3))

    def _bar(self, freedom: Array | int, tried: int | None = None) -> Array:
        """The χ² that luck does not reach in all the tests together."""
        tests = (tried or len(self.samples)) * jnp.maximum(jnp.sum(self.unexplained > 0), 1)
        return 2 * (jnp.log(tests) - math.log(_LEVEL)) + _FOR_A_TERM * freedom

    def _strength(self, gains: Array, samples: Array, freedom: Array) -> Array:
        """Wald's statistic over its bar, unless the gain is negligible."""
        statistic = samples * gains / (self.unexplained + 1e-30)
        return jnp.minimum(statistic / self._bar(freedom), gains / self.floors)


def _terms(rows: Rows, columns: Array, curves: Array) -> jax.Array:
    """In order: the constant, columns, curves, pairs, actions, and actions times columns."""
    first, second = np.triu_indices(curves.shape[1], 1)
    acting = rows.actions[:, None] * columns
    parts = jnp.ones_like(rows.shares), columns, curves[1:], columns[first] * columns[second]
    return jnp.concatenate(
        [part.reshape(-1, len(rows.shares)) for part in (*parts, rows.actions, acting)]
    )


def _groups(slots: int, actions: int) -> np.ndarray:
    """The places in `_terms` of each slot's terms, [K, 3 + K - 1 + A - 1]."""
    own, none = np.eye(slots, dtype=bool), np.zeros((1, slots), bool)
    pairs = np.logical_or(*(own[side] for side in np.triu_indices(slots, 1)))
    uses = np.concatenate([none, own, own, own, pairs, *[none] * actions, *[own] * actions])
    return np.nonzero(uses.T)[1].reshape(slots, -1)


def _screen(rows: Rows, partners: Array, residuals: Array, live: Array) -> tuple[Array, Array]:
    """For each column and target: the samples that its least certain term has, and its best χ²."""

    def measure(curve: Array, series: Array) -> tuple[Array, Array]:
        variances = rows.variances(curve, series)
        return variances, rows.products(curve, series) ** 2 / (variances + 1e-30)

    def with_partners(index: Array, found: Array) -> Array:
        target = order[index]
        terms = jnp.stack(measure(rows.curves[0], partners * residuals[target]))
        return found.at[:, :, target].max(terms.max(axis=2))  # type: ignore[union-attr]

    found = jnp.stack(jax.lax.map(lambda curve: measure(curve, residuals), rows.curves)).max(axis=1)
    order = jnp.flatnonzero(live, size=len(live))
    variances, promise = jax.lax.fori_loop(0, live.sum(), with_partners, found)
    return jnp.where(variances > 0, rows.mean(residuals**2) / (variances + 1e-30), 0), promise


def _whitener(gram: Array, ridge: float) -> jax.Array:
    identity = jnp.eye(len(gram))
    factor = jnp.linalg.cholesky(gram + ridge * identity)
    return jax.scipy.linalg.solve_triangular(factor, identity, lower=True)
