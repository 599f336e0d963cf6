"""What a study asks for."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from jsparserl.common import checks
from jsparserl.studies import catalog
from jsparserl.studies.values import DEFAULT


@dataclasses.dataclass(frozen=True)
class Entrant:
    """An agent of a study. Lists among its parameters are axes, and those in `tune` candidates."""

    label: str
    factory: Callable[..., Any]
    parameters: dict[str, Any]
    tune: dict[str, list[Any]]

    def build(self, parameters: Mapping[str, Any]) -> Any:
        """The agent with one value for each parameter."""
        return catalog.build(self.factory, _given(parameters), self.label)


@dataclasses.dataclass(frozen=True)
class Plan:
    """A study's keys, checked. docs/studies.md says what each means."""

    title: str
    environments: dict[str, Callable[..., Any]]  # constructors by name
    environment: dict[str, Any]  # "name" and parameters
    agents: list[Entrant]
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
    options: dict[str, Any]  # for Job.create
    given: dict[str, Any]

    def build_environment(self, parameters: Mapping[str, Any], instance: int = 0) -> Any:
        """The environment with one value for each parameter; instances differ in its seed."""
        values = _given(parameters)
        name = values.pop("name")
        if self.instances > 1:
            values["seed"] = checks.count("seed", values.get("seed", 0), least=0) + instance
        return catalog.build_environment(self.environments[name], values, name)

    def seed_of(self, instance: int) -> int:
        """The root of an instance's runs, so that instances draw independently of each other."""
        return self.seed + (instance << 32)

    def checkpoints_of(self, episodes: int) -> Any:
        """Of a list, those that a run of this length reaches."""
        if isinstance(self.checkpoints, list):
            return [point for point in self.checkpoints if point <= episodes]
        return self.checkpoints


def _given(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {k: x for k, x in parameters.items() if not (isinstance(x, str) and x == DEFAULT)}
