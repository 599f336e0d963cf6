"""A log of transitions, and how to make one from arrays."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jsparserl.common import checks
from jsparserl.common.arrays import mask, shaped
from jsparserl.common.containers import REAL_KINDS, to_numpy
from jsparserl.offline.columns import MAX_CATEGORIES, Feature, Table, check_size


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Log:
    """n transitions with p features. Build one with `load`, `from_arrays` or `collect`."""

    states: np.ndarray  # [n, p]
    actions: np.ndarray  # [n]: places in `labels`
    rewards: np.ndarray  # [n]
    next_states: np.ndarray  # [n, p]
    terminated: np.ndarray  # [n]: whether nothing can be earned after this transition
    episodes: np.ndarray  # [n]: numbered from 0, in the order in which they first appear
    labels: np.ndarray  # [A]: the actions as the user calls them, sorted
    features: tuple[Feature, ...]

    @property
    def names(self) -> list[str]:
        """The features' names, in the order of the states' columns."""
        return [feature.name for feature in self.features]

    @property
    def first_rows(self) -> np.ndarray:
        """Where each episode starts, [episodes]."""
        return np.unique(self.episodes, return_index=True)[1]

    def to_frame(self) -> pd.DataFrame:
        """A row for each transition, as `load` reads it. Save it with `.to_csv`."""
        roles = {
            "episode": self.episodes,
            "action": self.labels[self.actions],
            "reward": self.rewards,
            "terminated": self.terminated,
        }
        now, then = (pd.DataFrame(x, columns=self.names) for x in (self.states, self.next_states))
        return pd.concat([pd.DataFrame(roles), now, then.add_prefix("next_")], axis=1)

    def __repr__(self) -> str:
        return (
            f"Log({len(self.actions):,} transitions, {len(self.first_rows):,} episodes, "
            f"{self.terminated.sum():,} terminated, {len(self.features):,} features, "
            f"{len(self.labels)} actions)"
        )


def from_arrays(
    states: Any,
    actions: Any,
    rewards: Any,
    next_states: Any,
    terminated: Any = None,
    episodes: Any = None,
    names: Sequence[str] | None = None,
) -> Log:
    """A log from one row for each transition. Arrays of floats are not copied.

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
    ends = np.zeros(rows) if terminated is None else terminated
    ends = np.asarray(mask("terminated", ends, "[n]", (rows,)))
    if not np.isfinite(states.sum() + next_states.sum()):
        next_states = np.where(ends[:, None], states, next_states)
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
        episodes = _chained(states, next_states, ends)
    else:
        episodes = pd.factorize(_column("episodes", episodes, rows).text("episodes"))[0]
    rewards = np.asarray(shaped("rewards", rewards, "[n]", (rows,)))
    return Log(states, actions, rewards, next_states, ends, episodes, labels, features)


def unnamed(dim: int) -> tuple[Feature, ...]:
    """The features of an array without names."""
    return tuple(Feature(f"x{place}") for place in range(dim))


def state_rows(name: str, value: Any) -> np.ndarray:
    """Floats [n, p], in the user's memory if possible. [n] is one feature."""
    array = to_numpy(name, value)
    if array.dtype.kind not in REAL_KINDS or array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"{name} must be numbers [n, p], got {array.dtype} {list(array.shape)}")
    array = array.reshape(len(array), -1)
    check_size(*array.shape)
    return array.astype(np.result_type(array, np.float32), copy=False)


def _column(name: str, values: Any, rows: int) -> Table:
    if np.shape(values) != (rows,):
        raise ValueError(f"{name} must have shape [n] = [{rows}], got {list(np.shape(values))}")
    return Table(pd.DataFrame({name: np.asarray(values)}))


def _chained(states: np.ndarray, next_states: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Episode numbers. Among few states, independent rows also meet by chance."""

    def meet(others: np.ndarray) -> np.ndarray:
        equal = np.ones(len(others), bool)
        for first in range(0, states.shape[1], 64):  # independent rows soon differ
            if equal.any():
                equal &= (
                    next_states[:-1, first : first + 64] == others[:, first : first + 64]
                ).all(1)
        return equal

    meets, by_chance = meet(states[1:]), meet(states[:0:-1])
    meets &= ~ends[:-1]
    if meets.sum() <= by_chance.sum() + 3 * np.sqrt(by_chance.sum()) and not meets.all():
        return np.arange(len(ends))
    return np.concatenate([[0], np.cumsum(~meets)])
