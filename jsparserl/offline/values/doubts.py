"""Where a log cannot tell a policy's value, and how much bias that may leave."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from jsparserl.offline.averages import standardised
from jsparserl.offline.fitting.points import Points
from jsparserl.offline.values.occupancy import Occupancy
from jsparserl.offline.values.policies import Rules

OVERLAP = "the log hardly shows some of the policy's choices"
MISFIT = "the state still predicts the residuals"

_BEYOND = 0.25  # of a column's logged range
_NEIGHBOURS, _TESTED_ROWS, _SUMMED_ROWS, _MOST_COLUMNS = 8, 2000, 10_000, 6
_CLEAR = 3.0  # standard errors


def uncovered_visits(
    points: Points, columns: np.ndarray, rules: Rules, visits: np.ndarray, reach: np.ndarray
) -> float:
    """The policy's discounted number of choices that no reweighting of the log can stand for.

    Args:
        points: of the log.
        columns: those that Q depends on. Far outside their range, nothing is covered.
        rules: the policy.
        visits: [stages, P].
        reach: [P, A]: the most probability that the log can account for.
    """
    states = points.states(columns)
    logged = states[: len(points.log.rewards)]
    low, high = logged.min(axis=0), logged.max(axis=0)
    margin = _BEYOND * (high - low)
    is_near = ((states >= low - margin) & (states <= high + margin)).all(axis=1)
    total = 0.0
    for stage, own in enumerate(visits):
        covered = is_near * np.minimum(rules.at(stage)[:, :-1], reach).sum(axis=1)
        shares = np.maximum(own, 0)  # estimated visits can be negative
        total += max(own.sum(), 0) * (shares @ (1 - covered)) / max(shares.sum(), 1e-300)
    # Nothing that follows a start is covered if the start is not.
    return max(total, visits.sum() * np.mean(~is_near[points.starts]), 0.0)


def misfit(
    points: Points,
    columns: np.ndarray,
    groups: np.ndarray,
    residuals: np.ndarray,
    rules: Rules,
    occupancy: Occupancy,
) -> float:
    """The bias that is left if neighbouring rows share their residuals, and otherwise 0.

    The neighbours' mean then stands for the error of Q. The weights should give it the same total
    as the policy's own choices do, and what they miss is bias.
    """
    log, random, actions = points.log, np.random.default_rng(0), len(points.log.labels)
    if not len(columns) or residuals.std() == 0:
        return 0.0
    states = standardised(log.states[:, columns[:_MOST_COLUMNS]])
    states += 1e-6 * random.standard_normal(states.shape)  # so that equal states take turns
    members = {x: np.flatnonzero(groups == x) for x in np.unique(groups)}
    trees = {x: KDTree(states[own]) for x, own in members.items() if len(own) > _NEIGHBOURS}

    def nearby(rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The mean residual of other episodes' rows in the wanted groups."""
        means = np.zeros(len(rows))
        for group in set(np.unique(wanted)) & set(trees):
            own = wanted == group
            found: Any = trees[group].query(states[rows[own]], _NEIGHBOURS, eps=1)[1]
            found = members[group][found]
            others = log.episodes[found] != log.episodes[rows[own], None]
            means[own] = (residuals[found] * others).sum(axis=1) / np.maximum(others.sum(axis=1), 1)
        return means

    rows = random.permutation(len(groups))[:_SUMMED_ROWS]
    some = rows[:_TESTED_ROWS]
    products = residuals[some] * nearby(some, groups[some])
    if products.sum() <= _CLEAR * np.sqrt(2 * np.sum(products**2)):  # most pairs count twice
        return 0.0
    choices: Any = sum(
        x[rows, None] * rules.at(h)[rows, :-1] for h, x in enumerate(occupancy.spread)
    )
    sizes = np.abs(choices).cumsum(axis=1)
    drawn = np.sum(sizes[:, :-1] < random.random((len(rows), 1)) * sizes[:, -1:], axis=1)
    wanted = choices.sum(axis=1) @ nearby(rows, groups[rows] // actions * actions + drawn)
    weighted = occupancy.weights.sum(axis=0)[rows] @ nearby(rows, groups[rows])
    return float(abs(wanted - weighted) * len(groups) / len(rows))
