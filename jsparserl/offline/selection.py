"""The Lasso's working sets, around the whole iteration, its cross-validation, and its refit.

A step on all p columns would read the whole log. So the iteration runs on a few columns, one pass
then checks the optimality conditions of all the others, and it runs again with those that fail.
"""

import dataclasses
import math
from typing import Any

import numpy as np
import scipy.sparse

from jsparserl.offline.log import Log
from jsparserl.offline.problem import Problem, Solved
from jsparserl.regressors.dense import LeastSquares
from jsparserl.regressors.residual_noise import AtResidualNoise
from jsparserl.regressors.solvers.working_set import TOLERANCE
from jsparserl.regressors.sparse import L1Penalised, default_lam

FIRST_WIDTH = 32

_MARGIN = 1.6 / 1.4  # the deviation of residuals has none of the slack that sd(y) has
_ROUNDS_PER_WIDTH = 5
_CACHED_NUMBERS = 2**16
_ROWS_PER_WEIGHT = 10
_MOST_PREDICTORS = 16
_FOLDS = 5
_MULTIPLES = 2 ** np.arange(1.5, -3.1, -0.5)  # of the default λ


def solve_sparse(problem: Problem, regressor: L1Penalised, multiple: float = 1.0) -> Solved:
    """The iteration with an ℓ₁ penalty, whose default follows the residuals, times `multiple`."""
    log, dim, size = problem.log, len(problem.log.features), problem.counts.sum()
    actions, is_default = len(log.labels), bool(np.isnan(regressor.lam[0]))

    def solve(columns: np.ndarray, width: int, earlier: Solved | None) -> tuple[Solved, Any]:
        """With each stage's λ. The rule must count all the log's columns, and not only these."""
        if not is_default:
            return problem.solve(regressor, columns, width, earlier), regressor.lam
        whole, own = (default_lam(1.0, actions * count, size) for count in (dim, 1 + width))
        method = AtResidualNoise(regressor, np.asarray(multiple * _MARGIN * whole / own))
        solved = problem.solve(method, columns, width, earlier)
        return solved, own * solved.outcome.noise

    if dim <= 2 * FIRST_WIDTH:
        return solve(np.arange(dim), max(dim, FIRST_WIDTH), None)[0]

    sizes = _column_sizes(log, problem.counts)
    units = np.where(sizes > 0, sizes if is_default else 1, np.inf)

    def slopes(residuals: np.ndarray) -> np.ndarray:
        """|gradient| in the penalty's units, [p], for the action where it is largest."""
        terms = (2 * residuals * problem.counts / size).astype(log.states.dtype)
        by_action = scipy.sparse.csc_array((terms, log.actions, np.arange(len(terms) + 1)))
        return np.max(np.abs(by_action @ log.states) / units, axis=0)

    means = np.bincount(log.actions, log.rewards) / np.bincount(log.actions)
    scores, used = slopes(log.rewards - means[log.actions]), np.zeros(dim, bool)
    width, rounds, solved = FIRST_WIDTH, 0, None
    while True:
        columns = np.sort(np.argsort(np.where(used, -np.inf, -scores), kind="stable")[:width])
        solved, lams = solve(columns, width, solved)
        lams = np.maximum(lams, 1e-100)
        scores = np.max([slopes(x) / lam for x, lam in zip(solved.residuals, lams, strict=True)], 0)
        scores[columns] = np.minimum(scores[columns], 1)
        if not (violators := np.sum(scores > 1 + TOLERANCE)):
            return solved
        used, rounds = np.isin(np.arange(dim), solved.kept), rounds + 1
        if used.sum() + min(violators, width // 4) > width or rounds == _ROUNDS_PER_WIDTH:
            width, rounds = min(4 * width, dim), 0


def cross_validated(problem: Problem, regressor: L1Penalised, targets: np.ndarray) -> float:
    """The multiple of the default λ that best predicts `targets[n]` in held-out episodes."""
    log = problem.log
    if len(log.first_rows) < _FOLDS:
        raise ValueError(f"lam='cv' needs at least {_FOLDS} episodes. Leave `lam` out")
    one_step = Problem.of(dataclasses.replace(log, rewards=targets), 0, None)
    folds = np.random.default_rng(0).permutation(len(log.first_rows))[log.episodes] % _FOLDS
    errors: list[float] = []
    for multiple in _MULTIPLES:
        errors.append(0)
        for fold in range(_FOLDS):
            training = dataclasses.replace(one_step, counts=1.0 * (folds != fold))
            residuals = solve_sparse(training, regressor, multiple).residuals[0]
            errors[-1] += np.square(residuals[folds == fold]).sum()
        if errors[-1] > min(errors):  # a smaller λ is slower, and would only overfit more
            break
    return float(_MULTIPLES[np.argmin(errors)])


def refit_after(log: Log, selected: Solved) -> tuple[LeastSquares, np.ndarray, int]:
    """Least squares after the Lasso, its columns, and their number with padding.

    A weak feature that is left out biases a value. So an action with enough rows also takes those
    that other actions selected, those that predict them, and all the features if they are few.
    """
    dim, rows = len(log.features), np.bincount(log.actions)[:, None]
    support, kept = np.count_nonzero(selected.weights, axis=0) > 0, selected.kept
    following = log.next_states[:, kept].astype(float)
    following[log.terminated] = following.mean(axis=0)
    for wider in (
        kept,
        np.union1d(kept, predictors(log, following, kept)),
        range(dim * (dim <= FIRST_WIDTH)),
    ):
        support[:, wider] |= rows >= _ROWS_PER_WEIGHT * len(wider)
    columns = np.flatnonzero(support.any(axis=0))
    width = 16 * (len(columns) // 16 + 1)
    support = np.pad(support[:, columns], [(0, 0), (1, width - len(columns))])
    return LeastSquares(support.ravel()), columns, width


def predictors(log: Log, outcomes: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The few columns, besides `kept`, that correlate most clearly with one of `outcomes[n, k]`."""
    if not outcomes.size:
        return kept
    outcomes = outcomes - outcomes.mean(axis=0)
    outcomes /= np.maximum(np.linalg.norm(outcomes, axis=0), 1e-100)
    one_action = dataclasses.replace(log, actions=0 * log.actions, labels=log.labels[:1])
    (sizes,) = _column_sizes(one_action, np.ones(len(outcomes)))
    products = outcomes.T.astype(log.states.dtype) @ log.states
    scores = np.abs(products).max(axis=0) / np.where(sizes > 0, sizes, np.inf)  # in standard errors
    scores[kept] = 0
    best = np.argsort(-scores)[:_MOST_PREDICTORS]
    return best[scores[best] > math.sqrt(2 * math.log(2 * products.size))]


def _column_sizes(log: Log, counts: np.ndarray) -> np.ndarray:
    """The root mean square of each action's centred columns, [A, p]."""
    sums, squares = np.zeros((2, len(log.labels), len(log.features)))
    for action in range(len(log.labels)):
        own = np.flatnonzero(log.actions == action)
        for rows in np.array_split(own, 1 + len(own) * len(log.features) // _CACHED_NUMBERS):
            states = log.states[rows]
            states -= log.states[own[0]]  # a constant column becomes exactly 0
            sums[action] += counts[rows].astype(states.dtype) @ states
            squares[action] += counts[rows].astype(states.dtype) @ np.square(states, out=states)
    rows = np.maximum(np.bincount(log.actions, counts), 1)[:, None]
    return np.sqrt(np.maximum(squares - sums**2 / rows, 0) / counts.sum())
