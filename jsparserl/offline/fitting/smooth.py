"""Q as a smooth function of a few columns: their basis, under a ridge that the data choose."""

import dataclasses
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jsparserl.common import checks
from jsparserl.common.compilation.stages import call_cached
from jsparserl.common.pytree import in_float64
from jsparserl.features.automatic import Basis
from jsparserl.offline.averages import group_means
from jsparserl.offline.fitting.iteration import Outcome, iterate
from jsparserl.offline.fitting.points import Points
from jsparserl.offline.fitting.problem import FOLDS, Problem, rounded_up
from jsparserl.offline.fitting.ridge import SharedRidge, likeliest_penalties

FIRST_PENALTIES = 10.0, 1.0  # own and shared, until there are targets to choose them by

# The sizes of the terms, which say how much of each the ridge expects.
_CONSTANT, _LINE, _FAINT_LINE = 3.0, 0.5, 0.1


class Curved(NamedTuple):
    """An outcome in the log's own rows."""

    coef: np.ndarray  # [stages, A, m]
    targets: np.ndarray  # [stages, n]
    outcome: Outcome


@dataclasses.dataclass(frozen=True, eq=False)
class Smooth:
    """The terms are a constant, the `lines`, and the bumps of the basis, all centred."""

    points: Points
    stages: int  # that have their own rows, or 1
    lines: np.ndarray  # the columns with a linear term, among which are all those of the basis
    basis: Basis | None
    faint: int = 0  # how many of the last lines are there only in case

    @cached_property
    def _scaled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The terms, their centres and their scales, and which features of the basis they use."""
        rows, raw = len(self.points.log.rewards), [self.points.states(self.lines).astype(float)]
        scales = np.where(np.ptp(raw[0][:rows], axis=0) > 0, raw[0][:rows].std(axis=0), np.inf)
        is_faint = np.arange(len(scales)) >= len(scales) - self.faint
        scales, used = np.where(is_faint, _FAINT_LINE, _LINE) / scales, np.zeros(0, int)
        if self.basis:
            used = len(self.basis.slopes) + np.flatnonzero(self.basis.heights)
            raw.append(np.asarray(self.basis.at(self.points.states(self.basis.columns)))[:, used])
        scales = np.append(scales, np.ones(len(used)))
        width = 16 * (len(scales) // 16 + 1)  # so that similar logs share a compilation
        grams = self.stages * len(self.points.log.labels) * width
        checks.fits_memory("the fit", 48 * width * (len(self.points) + grams), "Use fewer columns.")
        terms, values = np.zeros((len(self.points), width)), np.column_stack(raw)
        centres = values[:rows].mean(axis=0)
        terms[:, 0], terms[:, 1 : 1 + len(scales)] = _CONSTANT, (values - centres) * scales
        return terms, centres, scales, used

    @property
    def terms(self) -> np.ndarray:
        """[P, m]."""
        return self._scaled[0]

    def moments(self, values: Any = None, rows: Any = True) -> np.ndarray:
        """For each stage and action, on the marked rows: Σ z·zᵀ, or Σ z·value."""
        groups, order = self._groups
        order = order[np.broadcast_to(rows, groups.shape)[order]]
        shape = self.stages, len(self.points.log.labels)
        ends = np.searchsorted(groups[order], np.arange(1, shape[0] * shape[1] + 1))
        parts = ((self.terms[own], own) for own in np.split(order, ends)[:-1])
        found = np.array([z.T @ (z if values is None else values[own]) for z, own in parts])
        return found.reshape(*shape, *found.shape[1:])

    @cached_property
    def _groups(self) -> tuple[np.ndarray, np.ndarray]:
        log = self.points.log
        groups = self.points.own_stages[: len(log.actions)] * len(log.labels) + log.actions
        return groups, np.argsort(groups, kind="stable")

    @cached_property
    def grams(self) -> np.ndarray:
        """[stages, A, m, m], on all the rows."""
        return self.moments()

    def ridge(self, penalties: Any, held_out: np.ndarray | None = None) -> SharedRidge:
        """The regressor for all the rows but those that are held out."""
        grams = self.grams if held_out is None else self.grams - self.moments(rows=held_out)
        return SharedRidge.of(grams, np.broadcast_to(penalties, (self.stages, 2)))

    def penalties_for(self, targets: np.ndarray) -> np.ndarray:
        """Each stage's likeliest ones, [stages, 2], for a target for each row."""
        rows = [self.points.at(stage)[0] for stage in range(self.stages)]
        centred = self._centred(targets)
        parts = zip(self.grams, self.moments(centred), (centred[own] for own in rows), strict=True)
        return np.array([likeliest_penalties(gram, sums, y @ y, len(y)) for gram, sums, y in parts])

    def solve(
        self, problem: Problem, penalties: Any, held_out: Any = None, guess: Any = None
    ) -> Curved:
        """Iterates in float64, from the coefficients `guess` if there is no horizon."""
        if held_out is not None:
            problem = problem.without(held_out)
        size, (rows, actions) = rounded_up(len(self.points)), (len(problem.counts), problem.actions)
        terms = np.pad(self.terms, [(0, size - len(self.points)), (0, 0)])
        task = problem.task(terms, np.pad(self.points.successors, (0, size - rows)))
        guess = np.zeros(actions * terms.shape[1]) if guess is None else guess[0].ravel()
        outcome = in_float64(call_cached, iterate, task, self.ridge(penalties, held_out), guess)
        coef = outcome.weights.reshape(len(outcome.weights), actions, -1)
        return Curved(coef, outcome.targets[:, :rows], outcome)

    def fields(self, coef: np.ndarray) -> dict[str, Any]:
        """Coefficients as the fields of a `Fit`, in the log's own units."""
        _, centres, scales, used = self._scaled
        slopes = coef[..., 1 : 1 + len(scales)] * scales
        weights = np.zeros((*coef.shape[:2], len(self.points.log.features)))
        weights[..., self.lines], curves = slopes[..., : len(self.lines)], None
        if self.basis:
            curves = np.zeros((*coef.shape[:2], self.basis.size))
            curves[..., used] = slopes[..., len(self.lines) :]
        intercepts = _CONSTANT * coef[..., 0] - slopes @ centres
        return {"weights": weights, "intercepts": intercepts, "basis": self.basis, "curves": curves}

    def gain(self, targets: np.ndarray, penalties: Any, support: np.ndarray, folds: Any) -> float:
        """How much better it predicts held-out targets than straight lines, in standard errors.

        Those are least squares on each stage's and action's own `support[stages, A, p]`.
        """
        targets, (groups, _), width = self._centred(targets), self._groups, len(self.lines) + 1
        kept = np.concatenate([np.ones_like(support[..., :1]), support[..., self.lines]], axis=-1)
        gains, is_used = np.zeros(len(targets)), groups < self.stages * support.shape[1]
        for fold in range(FOLDS):
            held_out = folds == fold
            grams, sums = self.grams - self.moments(rows=held_out), self.moments(targets, ~held_out)
            ridge = SharedRidge.of(grams, penalties)
            curved = np.array([ridge.solve(x, stage) for stage, x in enumerate(sums)])
            grams = grams[..., :width, :width] * kept[..., None] * kept[..., None, :]
            sums = (sums[..., :width] * kept)[..., None]
            straight = np.linalg.solve(grams + 1e-3 * np.eye(width), sums)[..., 0]
            rows = np.flatnonzero(held_out & is_used)
            for coef, sign in (straight, 1), (curved, -1):
                own = coef.reshape(-1, coef.shape[-1])[groups[rows]]
                predicted = np.sum(self.terms[rows, : own.shape[1]] * own, axis=1)
                gains[rows] += sign * (targets[rows] - predicted) ** 2
        return float(gains.sum() / (np.linalg.norm(gains - gains.mean()) + 1e-9 * targets.var()))

    def _centred(self, targets: np.ndarray) -> np.ndarray:
        return targets - group_means(targets, self.points.own_stages[: len(targets)])
