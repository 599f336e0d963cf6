"""The states at which Q is needed, each one once."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jsparserl.offline.episodes import fingerprints, meet
from jsparserl.offline.log import Log


@dataclasses.dataclass(frozen=True, eq=False)
class Points:
    """The log's n states, then the next states that begin no row, and then any given starts."""

    log: Log
    stages: np.ndarray | None  # [n]: each row's, if every stage has its own rows
    given: np.ndarray | None = None  # [s, p]: starts in place of the episodes' first states

    @cached_property
    def _following(self) -> tuple[np.ndarray, np.ndarray]:
        log, rows = self.log, len(self.log.rewards)
        above, below = log.neighbours
        joined = meet(log.next_states, above, log.states, below)
        if log.available is not None and log.next_available is not None:
            joined &= (log.next_available[above] == log.available[below]).all(axis=1)
        successors = np.where(log.terminated, 0, -1)
        successors[above[joined]] = below[joined]
        loose = np.flatnonzero(successors < 0)
        successors[loose] = rows + np.arange(len(loose))
        return successors, loose

    @property
    def successors(self) -> np.ndarray:
        """The point that each row led to, [n]. It means nothing where the episode terminated."""
        return self._following[0]

    @cached_property
    def starts(self) -> np.ndarray:
        """The points to start from."""
        if self.given is None:
            return self.log.first_rows
        return np.arange(len(self) - len(self.given), len(self))

    def __len__(self) -> int:
        extra = 0 if self.given is None else len(self.given)
        return len(self.log.rewards) + len(self._following[1]) + extra

    def states(self, columns: Any = slice(None)) -> np.ndarray:
        """[P, k]."""
        parts = [self.log.states[:, columns], self.log.next_states[:, columns][self._following[1]]]
        return np.concatenate(parts + ([] if self.given is None else [self.given[:, columns]]))

    @cached_property
    def available(self) -> np.ndarray:
        """[P, A]."""
        log = self.log
        if log.available is None or log.next_available is None:
            return np.ones((len(self), len(log.labels)), bool)
        known = np.concatenate([log.available, log.next_available[self._following[1]]])
        if self.given is None:
            return known
        if (flags := log.flag_places) is not None:
            return np.concatenate([known, (self.given[:, flags] != 0) | (flags < 0)[None]])
        # Without flags in the state, a given start has the actions of the first one like it.
        kinds = pd.factorize(fingerprints(self.states()))[0]
        like = np.unique(kinds, return_index=True)[1][kinds[len(known) :]]
        if (is_new := like >= len(known)).any() and not known.all():
            raise ValueError(
                f"the log does not show which actions start {is_new.argmax()} has. Start from "
                "logged states, or make the flags columns and name them in `load`'s `available`"
            )
        return np.concatenate([known, known[like * ~is_new]])

    @cached_property
    def own_stages(self) -> np.ndarray:
        """Each point's stage, [P], or zeros if all stages share the rows."""
        stages = np.zeros(len(self), int)
        if self.stages is not None:
            known = np.concatenate([self.stages, self.stages[self._following[1]] + 1])
            stages[: len(known)] = known
        return stages

    def by_stage(self, rule: Callable[..., Any], states: Any, available: np.ndarray) -> np.ndarray:
        """`rule(states, stage, available)` with each point at its own stage, as floats [P, A]."""
        found = np.empty(available.shape)
        for stage in np.unique(self.own_stages):
            own = self.own_stages == stage
            found[own] = rule(states[own], stage, available[own])
        return found

    def at(self, stage: int) -> tuple[Any, Any]:
        """The rows that a stage learns from, and the points that can be reached at it."""
        if self.stages is None:
            return slice(len(self.log.rewards)), slice(None)
        return np.flatnonzero(self.stages == stage), np.flatnonzero(self.own_stages == stage)
