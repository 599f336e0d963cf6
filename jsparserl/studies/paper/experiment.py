"""A finished study, as a figure's module reads it, and what that module hands back."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jsparserl.results import statistics
from jsparserl.runs.progress import progress_bar
from jsparserl.studies.plan import Entrant, Plan
from jsparserl.studies.reading import read_plan
from jsparserl.studies.runs import Order, Run, Tally
from jsparserl.studies.store import locked
from jsparserl.studies.sweeping import sweep

_FRESH_SEEDS_PER_SEED = 4


class Finding(NamedTuple):
    """A matplotlib figure, the pandas table that it shows, and the report's paragraphs."""

    figure: Any
    table: Any
    paragraphs: list[str]


@dataclasses.dataclass
class Experiment:
    """A study's plan and Dataset."""

    plan: Plan
    dataset: Any
    folder: Path
    unconverged: int

    @classmethod
    def run(cls, file: Path, folder: Path) -> "Experiment":
        """Sweeps the file. A figure with cells missing would mislead, so a failure is an error."""
        study = sweep(file, out=folder)
        if len(failures := study.failures):
            raise ValueError(
                f"{len(failures):,} cells of {file} failed, and the others are kept. The first "
                f"said: {failures['failure'].iloc[0]}"
            )
        unconverged = study.dataset["unconverged"].where(study.dataset["is_cell"]).sum()
        return cls(read_plan(file), study.dataset, folder, int(unconverged))

    @property
    def over(self) -> str:
        """What intervals are over."""
        return "instances" if self.plan.instances > 1 else "seeds"

    def samples(self, regret: Any) -> np.ndarray:
        """An array [instance, seed, ...] as `statistics` takes it."""
        return np.asarray(regret) if self.over == "instances" else np.asarray(regret)[0]

    def interval(self, regret: Any) -> statistics.Estimate:
        """The mean of an array [instance, seed, ...]."""
        return statistics.interval(self.samples(regret), over=self.over, warn=False)

    def difference(self, first: Any, second: Any) -> statistics.Estimate:
        """The paired difference of two arrays [instance, seed, ...]."""
        samples = self.samples(first), self.samples(second)
        return statistics.paired_difference(*samples, over=self.over, warn=False)

    def exponent(self, x: Any, regret: Any) -> statistics.Estimate:
        """The exponent of an array [instance, seed, x]."""
        return statistics.exponent(x, self.samples(regret), over=self.over, warn=False)

    def regret(self, agent: str, **point: Any) -> np.ndarray:
        """Final regret [instance, seed, the other axes]."""
        chosen = self.dataset["regret"].sel(agent=agent, **point)
        return chosen.transpose("instance", "seed", ...).values

    def axis(self, name: str) -> list[Any]:
        """An axis of the grid."""
        return self.dataset[name].values.tolist()

    def fresh_regret(
        self, agent: Entrant, environment: dict[str, Any], parameters: dict[str, Any], episodes: int
    ) -> np.ndarray:
        """Final regret [instance, seed] at one point of the grid, on seeds the sweep never ran."""
        plan, batches, finals = self.plan, self.folder / "batches", []
        seeds = _FRESH_SEEDS_PER_SEED * plan.num_seeds
        with locked(batches), progress_bar(seeds * plan.instances, None) as bar:
            for instance in range(plan.instances):
                order = Order(
                    plan.build_environment(plan.environment | environment, instance),
                    agent.build(agent.parameters | parameters),
                    episodes,
                    seeds,
                    plan.seed_of(instance),
                    first_seed=plan.num_seeds,
                    checkpoints=[],
                    **plan.options,
                )
                run = Run(order, batches, Tally(bar))
                result = run.result(run.outcomes())
                self.unconverged += int(result.unconverged.sum())
                finals.append(result.final)
        return np.array(finals)
