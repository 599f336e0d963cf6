"""From a study's lists to named axes and cells."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from jsparserl.common import checks
from jsparserl.studies.spec import Cell, StudySpec
from jsparserl.studies.values import MAX_JOBS, describe

Axis = dict[str, list[Any]]  # columns that move together; the first names the dimension

# Results use these names themselves, so a parameter's column gets a prefix.
_RESERVED = {
    "agent", "baseline", "candidate", "caveat", "checkpoint", "chosen", "curve", "curve_high",
    "curve_low", "difference", "environment", "episode", "episodes", "extend", "failure", "high",
    "instance", "interval", "is_cell", "low", "mean", "optimal_value", "outside", "over",
    "per_episode_high", "per_episode_low", "regret", "return", "seed",
    "settings", "trial", "tuned", "tuning_regret", "tuning_return", "unconverged",
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Grid:
    """The cells, with the union of every agent's axes."""

    cells: list[Cell]
    dimensions: dict[str, list[Any]]  # values as tables show them
    followers: dict[str, str]  # the dimension of each column that moves with one
    shared: list[str]  # the columns that are not an agent's own


def make_grid(spec: StudySpec) -> Grid:
    """Refuses a grid past the limit before it lists any cell."""
    of_environment = {
        name: "environment" if name == "name" else "environment_" * (name in _RESERVED) + name
        for name in spec.environment
    }
    shared = {of_environment[name]: x for name, x in spec.environment.items()}
    shared["episodes"] = spec.episodes

    def column(name: str) -> str:
        return "agent_" * (name in _RESERVED or name in shared) + name

    own = [{column(k): x for k, x in agent.parameters.items()} for agent in spec.agents]
    swept = dict.fromkeys(k for xs in (shared, *own) for k, x in xs.items() if isinstance(x, list))
    tuned = [name for agent in spec.agents for name in agent.tune]
    followers = _followers(spec.together, [*shared, *itertools.chain(*own), *tuned], swept, shared)
    axes = [
        _axes(shared | values, swept, followers, agent.label)
        for agent, values in zip(spec.agents, own, strict=True)
    ]
    check_jobs(spec.instances * sum(map(size, axes)))

    cells: list[Cell] = []
    dimensions: dict[str, dict[Any, None]] = {}
    for agent, its_axes in zip(spec.agents, axes, strict=True):
        for axis in its_axes:
            name, values = next(iter(axis.items()))
            dimensions.setdefault(name, {}).update(dict.fromkeys(map(describe, values)))
        for point in points(its_axes):
            environment = {k: point.get(of_environment[k], x) for k, x in spec.environment.items()}
            parameters = {k: point.get(column(k), x) for k, x in agent.parameters.items()}
            episodes = point.get("episodes", spec.episodes)
            cells.append(Cell(agent, point, environment, parameters, episodes))
    ordered = {name: _ordered(values) for name, values in dimensions.items()}
    return Grid(cells, ordered, followers, [name for name in swept if name in shared])


def check_jobs(jobs: int) -> None:
    """A job is one agent on one instance, for the report or for a trial of tuning."""
    if jobs > MAX_JOBS:
        raise ValueError(
            f"this grid has {jobs:,} jobs (cells × instances, and trials of tuning), and the "
            f"limit is {MAX_JOBS:,}. Shorten its lists, or split the study."
        )


def size(axes: Iterable[Axis]) -> int:
    """The number of points."""
    return math.prod(len(next(iter(axis.values()))) for axis in axes)


def points(axes: list[Axis]) -> list[dict[str, Any]]:
    """Every combination of the axes' rows."""
    names = [name for axis in axes for name in axis]
    rows = itertools.product(*(zip(*axis.values(), strict=True) for axis in axes))
    return [dict(zip(names, itertools.chain(*row), strict=True)) for row in rows]


def aligned(axis: Axis, owner: str) -> Axis:
    """Columns of one length; a single value is repeated."""
    length = max(map(len, axis.values()))
    for name, values in axis.items():
        if not values:
            raise ValueError(f"the list of {name} is empty")
        if len(values) not in (1, length):
            lengths = ", ".join(f"{key} has {len(column)}" for key, column in axis.items())
            raise ValueError(f"lists that move together need one length; for {owner}, {lengths}")
    return {name: values * (length // len(values)) for name, values in axis.items()}


def _followers(
    together: list[list[str]], known: list[str], swept: Mapping[str, Any], shared: Mapping[str, Any]
) -> dict[str, str]:
    groups = [[checks.choice("name in together", x, known) for x in group] for group in together]
    names = list(itertools.chain(*groups))
    followers: dict[str, str] = {}
    for group in groups:
        if twice := [name for name in group if names.count(name) > 1]:
            raise ValueError(f"together names {twice[0]} twice")
        # A dimension that every agent has goes first.
        members = sorted((name for name in group if name in swept), key=lambda x: x not in shared)
        if members:  # none where the group is for tune tables
            followers |= dict.fromkeys(members[1:], members[0])
    return followers


def _axes(
    values: Mapping[str, Any], swept: Mapping[str, Any], followers: Mapping[str, str], owner: str
) -> list[Axis]:
    """One agent's axes. Where another agent sweeps a parameter, its single value is a point."""
    lists = {k: x if isinstance(x := values[k], list) else [x] for k in swept if k in values}
    axes = {name: {name: column} for name, column in lists.items() if name not in followers}
    for name, leader in followers.items():
        if name in lists and leader in axes:
            axes[leader][name] = lists[name]
        elif isinstance(values.get(name), list):
            raise ValueError(f"{name} moves together with {leader}, which {owner} does not give")
    axes = {name: aligned(axis, owner) for name, axis in axes.items()}
    for name, axis in axes.items():
        if len(set(map(describe, axis[name]))) < len(axis[name]):
            advice = "; name first in together a list whose values differ" * (len(axis) > 1)
            raise ValueError(f"{name} has a value twice{advice}")
    return list(axes.values())


def _ordered(values: Iterable[Any]) -> list[Any]:
    found = list(values)
    return found if any(isinstance(value, str) for value in found) else sorted(found)
