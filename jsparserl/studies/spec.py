"""What a study asks for: its agents, its cells and their runs."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.runs.evaluation.cumulative import choose_checkpoints
from jsparserl.studies import catalog
from jsparserl.studies.runs import RunSpec
from jsparserl.studies.values import DEFAULT, settings_text


@dataclasses.dataclass(frozen=True)
class AgentSpec:
    """An agent of a study. Lists among its parameters are axes, and those in `tune` candidates."""

    label: str
    factory: Callable[..., Any]
    parameters: dict[str, Any]
    tune: dict[str, list[Any]]

    def build(self, parameters: Mapping[str, Any]) -> Any:
        """The agent with one value for each parameter."""
        return catalog.build(self.factory, _given(parameters), self.label)


@dataclasses.dataclass(frozen=True, eq=False)
class Cell:
    """One agent at one point of the grid."""

    agent: AgentSpec
    point: dict[str, Any]  # by column
    environment: dict[str, Any]  # by parameter
    parameters: dict[str, Any]
    episodes: int

    def __str__(self) -> str:
        return f"{self.agent.label} at {settings_text(self.point)}".removesuffix(" at ")

    def tuned(self, candidate: dict[str, Any]) -> "Cell":
        """This cell with a candidate of tuning among its parameters."""
        return dataclasses.replace(self, parameters=self.parameters | candidate)


@dataclasses.dataclass(frozen=True)
class StudySpec:
    """A study's keys, checked. `sweep` says what each means."""

    title: str
    environments: dict[str, Callable[..., Any]]  # constructors by name
    environment: dict[str, Any]  # "name" and parameters
    agents: list[AgentSpec]
    episodes: int | list[int]
    num_seeds: int
    instances: int
    seed: int
    together: list[list[str]]
    trials: int | None
    tuning_seeds: int
    tuning_instances: int
    checkpoints: int | list[int] | None
    band: str
    plot: dict[str, Any]
    outside: list[dict[str, Any]]  # the arguments of `Study.with_outside`
    options: dict[str, Any]  # for Job.create
    given: dict[str, Any]

    @property
    def metric(self) -> str:
        """What its runs measure."""
        return self.options["metric"]

    def build_environment(self, parameters: Mapping[str, Any], instance: int = 0) -> Any:
        """The environment with one value for each parameter; instances differ in its seed."""
        values = _given(parameters)
        name = values.pop("name")
        if self.instances > 1:
            values["seed"] = checks.count("seed", values.get("seed", 0), least=0) + instance
        return catalog.build_environment(self.environments[name], values, name)

    def checkpoints_of(self, episodes: int) -> np.ndarray:
        """Those of every agent's runs of this length."""
        wanted = self.checkpoints
        reached = [x for x in wanted if x <= episodes] if isinstance(wanted, list) else wanted
        return choose_checkpoints(reached, episodes)

    def run(
        self, cell: Cell, instance: int, env: Any, seeds: range | None = None, **changes: Any
    ) -> RunSpec:
        """A cell's runs on an instance's environment. Each instance has its own root seed."""
        agent, seed = cell.agent.build(cell.parameters), self.seed + (instance << 32)
        options = self.options | {"checkpoints": self.checkpoints_of(cell.episodes)} | changes
        seeds = seeds or range(self.num_seeds)
        return RunSpec(env, agent, cell.episodes, len(seeds), seed, options, seeds.start)


def _given(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {k: x for k, x in parameters.items() if not (isinstance(x, str) and x == DEFAULT)}
