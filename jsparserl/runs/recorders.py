"""Diagnostics of each seed, for `record=`. Unlike agents, they may look at what is hidden."""

import dataclasses
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from jsparserl.common import checks
from jsparserl.common.pytree import Array

# Recorders that belong to one environment, and are imported only when they are asked for.
_BY_NAME = {
    "stopping_time": "jsparserl.runs.hard_recorders:StoppingTime",
    "measurements": "jsparserl.runs.hard_recorders:Measurements",
}


class Phase(NamedTuple):
    """A phase as it was played. On a bandit it is a round, or a stretch of one policy."""

    policy: Any
    start: Array  # the episodes before it
    length: Array
    gap: Array  # the regret of each of its episodes
    data: Any  # what the agent was given; None in the last phase


class Ending(NamedTuple):
    """The end of a seed's run."""

    env: Any
    report: dict[str, Array]  # the agent's own diagnostics
    measures: Mapping[str, Callable[[], Array]]  # from `runs/measures.py`


@dataclasses.dataclass(frozen=True)
class Recorder:
    """Follows a run phase by phase, and returns named arrays. Subclasses are frozen dataclasses."""

    def start(self, env: Any) -> Any:
        """Its first notes: any pytree."""
        return None

    def observe(self, key: Array, env: Any, notes: Any, phase: Phase) -> Any:
        """Its notes after a phase."""
        return notes

    def finish(self, notes: Any, ending: Ending) -> dict[str, Array]:
        """What goes into `result.records`."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Named(Recorder):
    """An entry of the agent's report, or a measure of the run's end."""

    name: str

    def finish(self, notes: Any, ending: Ending) -> dict[str, Array]:
        name = checks.choice("record", self.name, [*ending.report, *ending.measures, *_BY_NAME])
        found = ending.report[name] if name in ending.report else ending.measures[name]()
        if isinstance(found, dict):
            return {f"{name}_{part}": array for part, array in found.items()}
        return {name: found}


def as_recorders(record: Any) -> tuple[Recorder, ...]:
    """From None, a name, a Recorder, or several of them."""
    several = isinstance(record, Iterable) and not isinstance(record, str)
    items = tuple(record) if several else () if record is None else (record,)
    if not all(isinstance(item, str | Recorder) for item in items):
        raise ValueError(f"record takes names such as 'weights' or 'gap', got {record!r}")
    return tuple(_named(item) if isinstance(item, str) else item for item in items)


def _named(name: str) -> Recorder:
    place = {checks.plain(key): path for key, path in _BY_NAME.items()}.get(checks.plain(name))
    return pkgutil.resolve_name(place)() if place else Named(name)
