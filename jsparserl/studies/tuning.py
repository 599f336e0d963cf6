"""The candidates that tuning tries: as many for every agent."""

from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.studies import grid
from jsparserl.studies.spec import AgentSpec, StudySpec
from jsparserl.studies.values import settings_text

# Tuning counts its instances from here, past any of a report's, which gives it other seeds too.
FIRST_INSTANCE = 1_000_000


def candidates(spec: StudySpec) -> dict[str, list[dict[str, Any]]]:
    """For each tuned agent's label, the parameters of its trials."""
    axes = {agent.label: _axes(agent, spec.together) for agent in spec.agents if agent.tune}
    sizes = {label: grid.size(its_axes) for label, its_axes in axes.items()}
    trials = spec.trials or max(sizes.values(), default=0)
    if (fewest := min(sizes.values(), default=0)) < trials:
        counts = ", ".join(f"{label} has {size:,}" for label, size in sizes.items())
        raise ValueError(
            f"every tuned agent gets the same number of trials, so each needs {trials:,} "
            f"candidates, but {counts}. Add candidates, or set tuning.trials = {fewest} to draw "
            "that many for each."
        )
    grid.check_jobs(max(sizes.values(), default=0))
    found = {}
    for label, its_axes in axes.items():
        # A prefix of one shuffle, so that more trials keep the earlier ones.
        drawn = np.random.default_rng(spec.seed).permutation(sizes[label])[:trials]
        points = grid.points(its_axes)
        if len(set(map(settings_text, points))) < len(points):
            raise ValueError(f"the tune table of {label} has a candidate twice")
        found[label] = [points[index] for index in sorted(drawn)]
    return found


def _axes(agent: AgentSpec, together: list[list[str]]) -> list[grid.Axis]:
    """A group of `together` applies where the agent tunes all of it."""
    free, groups = {checks.plain(name): name for name in agent.tune}, []
    for group in together:
        if group and all(checks.plain(name) in free for name in group):
            groups.append([free.pop(checks.plain(name)) for name in group])
    groups += [[name] for name in free.values()]
    return [grid.aligned({x: agent.tune[x] for x in group}, agent.label) for group in groups]
