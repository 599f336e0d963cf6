"""`from_arrays`: a log from arrays, checked against each other."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jsparserl.common import checks
from jsparserl.common.arrays import mask, shaped
from jsparserl.offline.columns import MAX_CATEGORIES, Feature, Table
from jsparserl.offline.episodes import chained, check_order, resets
from jsparserl.offline.log import Log, action_mask, state_rows, unnamed


def from_arrays(
    states: Any,
    actions: Any,
    rewards: Any,
    next_states: Any,
    terminated: Any = None,
    episodes: Any = None,
    names: Sequence[str] | None = None,
    *,
    truncated: Any = None,
    propensities: Any = None,
    available: Any = None,
    next_available: Any = None,
    autoreset: bool | None = None,
) -> Log:
    """A log from one row for each transition. Arrays of floats are not copied.

    Wherever the shape is [n], it may be [n, 1].

    Give `episodes` if you have them, since they decide the start states and the interval. Without
    them, rows that meet no more often than by chance are not joined.

    Args:
        states: [n, p] numbers. For text columns, use `load`.
        actions: [n], any labels.
        rewards: [n].
        next_states: [n, p]. The rows of terminated transitions are not read.
        terminated: [n], true where the episode really ended, and not where the log or a time limit
            cut it off. By default none did.
        episodes: [n], any labels; an episode's rows are in the order of time. By default a row
            continues the one above if it starts where that one ended.
        names: the p features' names; by default a DataFrame's columns, or x0, x1 and so on.
        truncated: [n], true where the episode was cut off. It matters only without `episodes`.
        propensities: [n], the probability that each logged action had of being chosen.
        available: [n, A], true for the actions that were allowed, in the order of sorted labels.
        next_available: the same for the next states.
        autoreset: whether a row is spent on each reset, as Gymnasium's vector environments do.
            By default the rows show it.

    >>> from_arrays([[0], [1]], ["up", "up"], [0, 1], [[1], [2]], terminated=[False, True])
    Log(2 transitions, 1 episodes, 1 terminated, 1 features, 1 actions)
    """
    if isinstance(states, pd.DataFrame):
        names = list(states.columns) if names is None else names
        if isinstance(next_states, pd.DataFrame) and set(next_states) == set(states):
            next_states = next_states[states.columns]
    states, next_states = state_rows("states", states), state_rows("next_states", next_states)
    rows, dim = states.shape
    if next_states.shape != states.shape:
        raise ValueError(f"next_states must be {[rows, dim]}, got {list(next_states.shape)}")
    ends, cuts = (
        np.asarray(mask(name, np.zeros(rows) if x is None else _flat(x), "[n]", (rows,)))
        for name, x in [("terminated", terminated), ("truncated", truncated)]
    )
    if not np.isfinite(states.sum() + next_states.sum()):
        unread = ends[:, None] & ~np.isfinite(next_states)
        next_states = np.where(unread, states, next_states)
        checks.finite("states", states)
        checks.finite("next_states", next_states)

    features = unnamed(dim) if names is None else tuple(Feature(str(name)) for name in names)
    if len(features) != dim or len(set(features)) != dim:
        raise ValueError(f"names must be p = {dim} different names, got {len(set(features))}")
    labels, actions = np.unique(_column("actions", actions, rows).labels("actions"), False, True)
    if len(labels) > MAX_CATEGORIES:
        raise ValueError(
            f"there are {len(labels):,} different actions, and the limit is {MAX_CATEGORIES}. "
            "Group a continuous action into a few ranges, as pandas.cut does"
        )
    if episodes is None:
        episodes = chained(states, next_states, ends | cuts)
    else:
        table = _column("episodes", episodes, rows)
        cells = table.frame["episodes"]
        episodes = pd.factorize(cells if cells.dtype.kind in "iu" else table.text("episodes"))[0]
    rewards = np.asarray(shaped("rewards", _flat(rewards), "[n]", (rows,)))
    log = Log(states, actions, rewards, next_states, ends, episodes, labels, features)
    if propensities is not None:
        chances = np.asarray(shaped("propensities", _flat(propensities), "[n]", (rows,)))
        log = dataclasses.replace(log, propensities=chances)
    if available is not None or next_available is not None:
        log = _with_masks(log, available, next_available)
    return _checked(log, autoreset)


def _checked(log: Log, autoreset: bool | None) -> Log:
    """Without the rows that a reset took, and with the others checked against each other."""
    reasons = resets(log, None if autoreset is None else checks.flag("autoreset", autoreset))
    if counts := {why: int(rows.sum()) for why, rows in reasons.items() if rows.any()}:
        log = log.take(~np.any(list(reasons.values()), axis=0))
        used, actions = np.unique(log.actions, return_inverse=True)
        masks = {x: getattr(log, x) for x in ("available", "next_available")}
        masks = {name: x[:, used] for name, x in masks.items() if x is not None}
        log = dataclasses.replace(
            log, actions=actions, labels=log.labels[used], left_out=counts, **masks
        )
    check_order(log)
    if log.propensities is not None:
        _check_propensities(log, log.propensities)
    if log.available is not None and log.next_available is not None:
        if (barred := ~log.available[np.arange(len(log.actions)), log.actions]).any():
            row = barred.argmax()
            raise ValueError(
                f"transition {row} takes {log.labels[log.actions[row]].item()!r} where that is "
                f"not available, as {barred.sum():,} do in all. Correct the flags"
            )
        if (stuck := ~log.next_available.any(axis=1)).any():
            row = stuck.argmax()
            raise ValueError(f"no action is available after transition {row}: is it terminated?")
    return log


def _with_masks(log: Log, available: Any, next_available: Any) -> Log:
    if available is None or (next_available is None and not log.terminated.all()):
        raise ValueError("give both `available` and `next_available`")
    now, then = (
        action_mask(name, value, len(log.actions), log.labels)
        for name, value in [
            ("available", available),
            ("next_available", available if next_available is None else next_available),
        ]
    )
    return dataclasses.replace(log, available=now, next_available=then | log.terminated[:, None])


def _check_propensities(log: Log, chances: np.ndarray) -> None:
    """An action's rows, each counted 1/chance times, stand for all the rows where it could be."""
    if (stray := (chances <= 0) | (chances > 1 + 1e-6)).any():
        raise ValueError(
            f"the propensity of transition {stray.argmax()} is {chances[stray][0]:g}. It must be "
            "the probability of the logged action, above 0 and at most 1"
        )

    def excess(chances: np.ndarray) -> np.ndarray:
        """In standard errors, [A]."""
        totals, squares = (np.bincount(log.actions, chances**-power) for power in (1, 2))
        return (totals - len(chances)) / np.sqrt(squares)

    found, treated = excess(chances), (log.actions == 1) | (chances >= 1)
    is_score = len(log.labels) == 2 and np.abs(found).max() > 5
    is_score = is_score and np.abs(excess(np.where(treated, chances, 1 - chances))).max() < 3
    if found.max() > 6 or is_score:
        raise ValueError(
            "the propensities do not match how often the actions were taken. Each must be the "
            "probability of its own row's action, so 1 − p for the untreated if p is the chance "
            "of treatment. Correct them, or leave them out and they will be estimated"
        )


def _flat(values: Any) -> Any:
    """[n] in place of [n, 1]."""
    if np.shape(values)[1:] != (1,):
        return values
    return values.iloc[:, 0] if isinstance(values, pd.DataFrame) else np.asanyarray(values)[:, 0]


def _column(name: str, values: Any, rows: int) -> Table:
    if np.shape(values := _flat(values)) != (rows,):
        raise ValueError(f"{name} must have shape [n] = [{rows}], got {list(np.shape(values))}")
    return Table(pd.DataFrame({name: np.asarray(values)}))
