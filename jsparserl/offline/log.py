"""A log of transitions."""

import dataclasses
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from jsparserl.common import checks
from jsparserl.common.arrays import mask
from jsparserl.common.containers import REAL_KINDS, to_numpy
from jsparserl.common.files import PathLike, replacing
from jsparserl.common.spreadsheets import inert
from jsparserl.common.tables import text_table
from jsparserl.offline.columns import Feature, check_size
from jsparserl.offline.reading.sources import PARQUET

_MOST_NAMES = 12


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
    propensities: np.ndarray | None = None  # [n]: the chance that the logged action had
    available: np.ndarray | None = None  # [n, A]: which actions were allowed
    next_available: np.ndarray | None = None  # [n, A]
    flags: dict[int, str] = dataclasses.field(default_factory=dict)  # action -> its column of those
    notes: dict[str, str] = dataclasses.field(default_factory=dict)  # how it was read
    left_out: dict[str, int] = dataclasses.field(default_factory=dict)  # why, and how many rows

    @property
    def names(self) -> list[str]:
        """The features' names, in the order of the states' columns."""
        return [feature.name for feature in self.features]

    @property
    def first_rows(self) -> np.ndarray:
        """Where each episode starts, [episodes]."""
        return np.unique(self.episodes, return_index=True)[1]

    @property
    def last_rows(self) -> np.ndarray:
        """Where each episode stops, [episodes]."""
        return len(self.episodes) - 1 - np.unique(self.episodes[::-1], return_index=True)[1]

    @property
    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row but its episode's last, and the row that comes next in that episode."""
        order = np.argsort(self.episodes, kind="stable")
        joined = np.diff(self.episodes[order]) == 0
        return order[:-1][joined], order[1:][joined]

    @property
    def steps(self) -> np.ndarray:
        """Each row's place in its episode, from 0, [n]."""
        return pd.Series(self.episodes).groupby(self.episodes).cumcount().to_numpy()

    @property
    def flag_places(self) -> np.ndarray | None:
        """For each action, the feature that makes it available or -1, if features say it all."""
        places = {x.column: place for place, x in enumerate(self.features) if not x.category}
        if not self.flags or not set(self.flags.values()) <= set(places):
            return None
        actions = range(len(self.labels))
        return np.array([places[self.flags[x]] if x in self.flags else -1 for x in actions])

    def take(self, rows: np.ndarray) -> Self:
        """The log of the rows that a mask [n] marks, with the same actions and features."""
        names = "states", "actions", "rewards", "next_states", "terminated"
        names += "propensities", "available", "next_available"  # type: ignore[assignment]
        taken = {name: x[rows] for name in names if (x := getattr(self, name)) is not None}
        return dataclasses.replace(self, **taken, episodes=pd.factorize(self.episodes[rows])[0])

    def to_frame(self) -> pd.DataFrame:
        """A row for each transition, which `load` reads in any order."""
        roles = {
            "episode": self.episodes,
            "timestep" if "step" in self.names else "step": self.steps,
            "action": self.labels[self.actions],
            "reward": self.rewards,
            "terminated": self.terminated,
        }
        if self.propensities is not None:
            roles["propensity"] = self.propensities
        if self.available is not None and self.next_available is not None:
            for prefix, masks in ("", self.available), ("next_", self.next_available):
                for label, allowed in zip(self.labels, masks.T, strict=True):
                    roles[f"{prefix}available_{label}"] = allowed
        now, then = (pd.DataFrame(x, columns=self.names) for x in (self.states, self.next_states))
        return pd.concat([pd.DataFrame(roles), now, then.add_prefix("next_")], axis=1)

    def save(self, path: PathLike) -> None:
        """Writes `to_frame()` as .csv, .csv.gz or .parquet, which `load` reads.

        In CSV, text that a spreadsheet would run as a formula gets an apostrophe in front.
        """
        name = Path(path).name.lower()
        if not name.endswith((".csv", ".csv.gz", *PARQUET)):
            raise ValueError(f"{path}: a log's name must end in .csv, .csv.gz or .parquet")
        with replacing(path) as scratch:
            if name.endswith(PARQUET):
                checks.optional("pyarrow", "parquet")
                self.to_frame().to_parquet(scratch, index=False)
            else:
                inert(self.to_frame()).to_csv(scratch, index=False)

    def __str__(self) -> str:
        ended = self.terminated[self.last_rows]
        rows = {"episodes": f"{ended.sum():,} terminated, {(~ended).sum():,} cut off"}
        rows["actions"] = some(self.labels)
        rows["state"] = some(list(dict.fromkeys(x.column for x in self.features)))
        rows |= self.notes
        if reasons := [f"{count:,} {why}" for why, count in self.left_out.items() if count]:
            rows["rows left out"] = "; ".join(reasons)
        return f"{self!r}\n{text_table(rows)}"

    def __repr__(self) -> str:
        return (
            f"Log({len(self.actions):,} transitions, {len(self.first_rows):,} episodes, "
            f"{self.terminated.sum():,} terminated, {len(self.features):,} features, "
            f"{len(self.labels)} actions)"
        )


def action_mask(name: str, value: Any, rows: int, labels: np.ndarray) -> np.ndarray:
    """Booleans [n, A]. Numbered actions may also have columns for some that were never logged."""
    width = np.shape(value)[-1] if np.ndim(value) else 0
    if labels.dtype.kind in "iu" and 0 <= labels[0] <= labels[-1] < width:
        return np.asarray(mask(name, value, "[n, A]", (rows, width)))[:, labels]
    return np.asarray(mask(name, value, "[n, A]", (rows, len(labels))))


def some(names: Any) -> str:
    """The first few, for a summary."""
    more = f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
    return ", ".join(map(str, names[:_MOST_NAMES])) + more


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
