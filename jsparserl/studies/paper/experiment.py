"""A finished study, as a figure's module reads it, and what that module hands back."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jsparserl.runs.progress import progress_bar
from jsparserl.studies.cache import locked
from jsparserl.studies.cells import Cells
from jsparserl.studies.reading import read_spec
from jsparserl.studies.runs import Runner
from jsparserl.studies.spec import Cell
from jsparserl.studies.sweeping import run_study

_FRESH_SEEDS_PER_SEED = 4


class Finding(NamedTuple):
    """A matplotlib figure, the pandas table that it shows, and the report's paragraphs."""

    figure: Any
    table: Any
    paragraphs: list[str]


class Experiment(Cells):
    """A study's cells, with its spec."""

    def __init__(self, file: Path, folder: Path) -> None:
        """Sweeps the file. A figure with cells missing would mislead, so a failure is an error."""
        self.spec, self._batches = read_spec(file), folder / "batches"
        study = run_study(self.spec, folder, figure=False)
        if len(failures := study.failures):
            raise ValueError(
                f"{len(failures):,} cells of {file} failed, and the others are kept. The first "
                f"said: {failures['failure'].iloc[0]}"
            )
        super().__init__(study.dataset)
        self.unconverged = int(self.dataset["unconverged"].where(self.dataset["is_cell"]).sum())

    def regret(self, agent: str, **point: Any) -> np.ndarray:
        """Final regret [instance, seed, the other axes]."""
        chosen = self.dataset["regret"].sel(agent=agent, **point)
        return chosen.transpose("instance", "seed", ...).values

    def axis(self, name: str) -> list[Any]:
        """An axis of the grid."""
        return self.dataset[name].values.tolist()

    def fresh_regret(self, cell: Cell) -> np.ndarray:
        """A cell's final regret [instance, seed], on seeds that the sweep never ran."""
        spec, seeds, finals = self.spec, _FRESH_SEEDS_PER_SEED * self.spec.num_seeds, []
        fresh = range(spec.num_seeds, spec.num_seeds + seeds)
        with locked(self._batches), progress_bar(seeds * spec.instances, None) as bar:
            runner = Runner(self._batches, None, bar)
            for instance in range(spec.instances):
                env = spec.build_environment(cell.environment, instance)
                run = spec.run(cell, instance, env, fresh, checkpoints=[])
                result = runner.start(run, *runner.prepare(run))()
                self.unconverged += int(result.unconverged.sum())
                finals.append(result.final)
        return np.array(finals)
