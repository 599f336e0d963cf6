"""The Lasso's working sets, around the whole iteration, and its cross-validation.

A step on all p columns would read the whole log. So the iteration runs on a few columns, one pass
then checks the optimality conditions of all the others, and it runs again with those that fail.
"""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse

from jsparserl.offline.averages import group_means
from jsparserl.offline.fitting.problem import FOLDS, Problem, Solved
from jsparserl.offline.log import Log
from jsparserl.regressors.residual_noise import AtResidualNoise
from jsparserl.regressors.solvers.working_set import TOLERANCE
from jsparserl.regressors.sparse import L1Penalised, default_lam, tail_lam

FIRST_WIDTH = 32

_MARGIN = 1.6 / 1.4  # the deviation of residuals has none of the slack that sd(y) has
_ROUNDS_PER_WIDTH = 5
_CACHED_NUMBERS = 2**16
_MULTIPLES = 2 ** np.arange(1.5, -3.1, -0.5)  # of the default λ


def solve_sparse(problem: Problem, regressor: L1Penalised, multiple: float = 1.0) -> Solved:
    """The iteration with an ℓ₁ penalty, whose default follows the residuals, times `multiple`."""
    log, dim = problem.log, len(problem.log.features)
    counts = np.array([problem.counts_at(stage) for stage in range(problem.blocks)])
    size = np.maximum(counts.sum(axis=1), 1)
    actions, is_default = len(log.labels), bool(np.isnan(regressor.lam[0]))

    def solve(columns: np.ndarray, width: int, earlier: Solved | None) -> tuple[Solved, Any]:
        """With each stage's λ. The rule must count all the log's columns, and not only these."""
        if not is_default:
            return problem.solve(regressor, columns, width, earlier), regressor.lam
        whole, own = (default_lam(1.0, actions * count, size) for count in (dim, 1 + width))
        method = AtResidualNoise(regressor, np.asarray(multiple * _MARGIN * np.mean(whole / own)))
        solved = problem.solve(method, columns, width, earlier)
        return solved, own * solved.outcome.noise

    if dim <= 2 * FIRST_WIDTH:
        return solve(np.arange(dim), max(dim, FIRST_WIDTH), None)[0]

    sizes, peaks = zip(*(_column_sizes(log, own) for own in counts), strict=True)

    def slopes(residuals: np.ndarray, stage: int, lam: float, tails: float) -> np.ndarray:
        """|gradient| over the penalty, [p], for the action where that is largest."""
        stage %= len(counts)
        terms = (2 * residuals * counts[stage] / size[stage]).astype(log.states.dtype)
        layout = terms, log.actions, np.arange(len(terms) + 1)
        by_action = scipy.sparse.csc_array(layout, (actions, len(terms)))
        penalties = lam * (sizes[stage] + tails * peaks[stage] if is_default else 1)
        return np.max(
            np.abs(by_action @ log.states) / np.where(sizes[stage] > 0, penalties, np.inf), axis=0
        )

    def tails(targets: np.ndarray, stage: int, width: int) -> float:
        """`tail_lam` over `default_lam`, as the loop has them."""
        own, columns = counts[stage % len(counts)], actions * (1 + width)
        squares, rows = (targets - group_means(targets, log.actions, own)) ** 2, max(own.sum(), 1)
        kurtosis = rows * (own @ squares**2) / max((own @ squares) ** 2, 1e-300)
        return float(tail_lam(1.0, kurtosis, columns, rows) / default_lam(1.0, columns, rows))

    centred = log.rewards - group_means(log.rewards, log.actions)
    scores, used = slopes(centred, 0, 1, 0), np.zeros(dim, bool)
    width, rounds, solved = FIRST_WIDTH, 0, None
    while True:
        columns = np.sort(np.argsort(np.where(used, -np.inf, -scores), kind="stable")[:width])
        solved, lams = solve(columns, width, solved)
        lams = np.maximum(lams, 1e-100)
        stages = enumerate(zip(solved.residuals, solved.targets, lams, strict=True))
        scores = np.max([slopes(x, h, lam, tails(y, h, width)) for h, (x, y, lam) in stages], 0)
        scores[columns] = np.minimum(scores[columns], 1)
        if not (violators := np.sum(scores > 1 + TOLERANCE)):
            return solved
        used, rounds = np.isin(np.arange(dim), solved.kept), rounds + 1
        if used.sum() + min(violators, width // 4) > width or rounds == _ROUNDS_PER_WIDTH:
            width, rounds = min(4 * width, dim), 0


def cross_validated(problem: Problem, regressor: L1Penalised, targets: np.ndarray) -> float:
    """The multiple of the default λ that best predicts `targets[n]` in held-out episodes."""
    log = problem.log
    if len(log.first_rows) < FOLDS:
        raise ValueError(f"lam='cv' needs at least {FOLDS} episodes. Leave `lam` out")
    # A discount of 0 makes every stage one regression of the targets.
    horizon = None if problem.stages is None else problem.horizon
    one_step = Problem(
        dataclasses.replace(log, rewards=targets), 0.0, horizon, problem.counts, problem.stages
    )
    folds = problem.folds(np.random.default_rng(0))
    errors: list[float] = []
    for multiple in _MULTIPLES:
        errors.append(0)
        for fold in range(FOLDS):
            training = one_step.without(folds == fold)
            residuals = problem.own(solve_sparse(training, regressor, multiple).residuals)
            errors[-1] += np.square(residuals[folds == fold]).sum()
        if errors[-1] > min(errors):  # a smaller λ is slower, and would only overfit more
            break
    return float(_MULTIPLES[np.argmin(errors)])


def reselected(resample: Problem, solved: Solved) -> np.ndarray:
    """The columns that the same iteration keeps on a resample, among those that were close."""
    width = solved.outcome.weights.shape[1] // resample.actions - 1
    rough = dataclasses.replace(resample, tolerance=0.05)
    return rough.solve(solved.method, solved.columns, width, solved).kept


def _column_sizes(log: Log, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The root mean squares of each action's centred columns, [A, p], and a floor on peaks, [p]."""
    spans = np.zeros(len(log.features))
    sums, squares = np.zeros((2, len(log.labels), len(log.features)))
    for action in range(len(log.labels)):
        own = np.flatnonzero((log.actions == action) & (counts > 0))
        for rows in np.array_split(own, 1 + len(own) * len(log.features) // _CACHED_NUMBERS):
            states = log.states[rows]
            states -= log.states[own[:1]]  # a constant column becomes exactly 0
            sums[action] += counts[rows].astype(states.dtype) @ states
            squares[action] += counts[rows].astype(states.dtype) @ np.square(states, out=states)
            spans = np.maximum(spans, states.max(axis=0, initial=0))
    rows = np.maximum(np.bincount(log.actions, counts, len(sums)), 1)[:, None]
    variances = np.maximum(squares - sums**2 / rows, 0) / max(counts.sum(), 1)
    return np.sqrt(variances), np.sqrt(spans) / 2
