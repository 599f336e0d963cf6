"""The means and scales of a log's rows."""

import numpy as np


def group_means(
    values: np.ndarray, groups: np.ndarray, counts: np.ndarray | None = None
) -> np.ndarray:
    """For each row, the mean of its group, in which rows count `counts` times. It is 0 for none."""
    totals = np.bincount(groups, values if counts is None else values * counts)
    return (totals / np.maximum(np.bincount(groups, counts), 1))[groups]


def deviations(states: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, or 1 if it is constant."""
    return np.where(np.ptp(states, axis=0) > 0, states.std(axis=0), 1)


def standardised(states: np.ndarray) -> np.ndarray:
    """Columns with mean 0 and variance 1 or 0, in float64."""
    states = states.astype(float)
    return (states - states.mean(axis=0)) / deviations(states)
