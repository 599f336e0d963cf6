"""Whether a log's episodes run in stages, as a trial's do, so that each needs its own weights."""

from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.offline.fitting.relevance import by_group, predictors
from jsparserl.offline.log import Log

FEWEST_ENDINGS = 10

_MOST_TESTED = 6  # in longer episodes the step is a clock, and no stage
_CLEAR = 4.5  # standard errors


def count_stages(log: Log, horizon: int | None, stages: Any) -> int:
    """How many stages learn from their own rows alone, or 0 if all learn from the whole log."""
    if stages is not None and not checks.flag("stages", stages):
        return 0
    length, longest = ending_on_the_clock(log), np.bincount(log.episodes).max()
    if horizon and (length or (stages and log.terminated[log.steps == longest - 1].all())):
        return min(horizon, int(longest))
    if stages and not (horizon and horizon <= longest):
        raise ValueError(f"stages=True needs a `horizon` of at most the log's {longest} steps")
    is_testable = horizon and 1 < longest <= _MOST_TESTED and horizon <= longest
    return horizon if horizon and (stages or (is_testable and _differ(log))) else 0


def ending_on_the_clock(log: Log) -> int | None:
    """The length at which all the longest episodes terminate, if they are many and do."""
    lengths, ended = np.bincount(log.episodes), log.terminated[log.last_rows]
    longest = lengths == lengths.max()
    # An episode that was cut off at that length may have lost its last row, as a next state.
    cut = np.sum(~ended[lengths == lengths.max() - 1])
    is_common = longest.sum() >= max(FEWEST_ENDINGS, 2 * cut)
    return int(lengths.max()) if lengths.max() > 1 and is_common and ended[longest].all() else None


def _differ(log: Log) -> bool:
    """Whether the step predicts what one regression for all steps leaves of the rewards."""
    columns = predictors(log.states, by_group(log.rewards, log.actions), most=32)
    design = log.states[:, columns] - log.states[:, columns].mean(axis=0, dtype=float)
    design, residuals = np.column_stack([np.ones(len(design)), design]), log.rewards.copy()
    for action in range(len(log.labels)):
        own = log.actions == action
        residuals[own] -= design[own] @ np.linalg.lstsq(design[own], residuals[own])[0]
    if residuals.std() <= 1e-6 * log.rewards.std():
        return False
    groups = log.steps * len(log.labels) + log.actions
    variances = np.bincount(groups, residuals**2 + residuals.var() / 10)
    if np.any(np.bincount(groups, residuals) ** 2 > _CLEAR**2 * variances):
        return True
    # Only straight lines were taken out, so a curve that all steps share must not count.
    shared = predictors(log.states, by_group(residuals, log.actions))
    return bool(len(predictors(log.states, by_group(residuals, groups), shared, most=1)))
