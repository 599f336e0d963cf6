"""`sweep`: check a study, tune its agents, run its cells and write the results."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jsparserl.common.files import PathLike
from jsparserl.results.result import Result
from jsparserl.runs.progress import progress_bar
from jsparserl.studies import tuning
from jsparserl.studies.cluster import executor
from jsparserl.studies.cube import Cube
from jsparserl.studies.grid import Cell, check_jobs, make_grid
from jsparserl.studies.plan import Plan
from jsparserl.studies.reading import read_plan
from jsparserl.studies.runs import Executor, Order, Run, Tally
from jsparserl.studies.store import CannotStore, locked, writing_to
from jsparserl.studies.study import Study
from jsparserl.studies.values import describe, settings_text


def sweep(
    study: Any = None,
    out: PathLike | None = None,
    *,
    scheduler: Any = None,
    progress: bool | None = None,
    **keys: Any,
) -> Study:
    """Runs agents over a grid, in which every list is an axis. See docs/studies.md.

    Args:
        study: the path of a TOML file, or a dictionary with its keys.
        out: a folder for finished batches, the Dataset, the tables and the figure. A later sweep
            computes only what is not there yet. With None nothing is written.
        scheduler: the address of a Dask scheduler, or a `distributed.Client`.
        progress: whether to show a bar; by default in terminals and notebooks.
        keys: keys of the study, such as `environment`, `agents`, `episodes` and `num_seeds`.
            They replace those in `study`.
    """
    work = _Work(read_plan(study, **keys))
    batches = None if out is None else Path(out) / "batches"
    with contextlib.ExitStack() as stack:
        if batches:
            stack.enter_context(locked(batches))
        execute = stack.enter_context(executor(scheduler))
        tally = Tally(stack.enter_context(progress_bar(work.total_seeds, progress)))
        runner = _Runner(work.plan, execute, batches, tally)
        work.report(runner, work.tune(runner))
        finished = Study(work.cube.dataset(tally.batches))
        if out is not None:
            with writing_to(Path(out)):
                finished.save(out)
    return finished


def list_cells(study: Any = None, **keys: Any) -> Any:
    """Checks a study as `sweep` does, runs nothing, and returns a pandas table of its cells."""
    import pandas as pd

    work = _Work(read_plan(study, **keys))
    rows = [
        {"agent": cell.agent.label, **{name: describe(x) for name, x in cell.point.items()}}
        for cell in work.grid.cells
    ]
    table = pd.DataFrame(rows, dtype=object).fillna("")
    table["episodes"] = [cell.episodes for cell in work.grid.cells]
    table["instances"], table["num_seeds"] = work.plan.instances, work.plan.num_seeds
    if work.candidates:
        table["trials"] = [len(work.candidates.get(label, ())) for label in table["agent"]]
    return table


class _Task(NamedTuple):
    """One job: an agent on an instance."""

    cell: Cell
    instance: int
    tuned: dict[str, Any]
    trial: int | None = None  # None for the report

    def __str__(self) -> str:
        if self.trial is not None:
            return f"{self.cell}, tuning with {settings_text(self.tuned)}"
        return str(self.cell) + f", instance {self.instance}" * (self.instance > 0)


class _Work:
    """A checked study, and its two stages."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.grid, self.candidates = plan, make_grid(plan), tuning.candidates(plan)
        cells = self.grid.cells
        self.tuned_cells = [cell for cell in cells if cell.agent.tune]
        self.trials = max(map(len, self.candidates.values()), default=0)
        reports = len(cells) * plan.instances
        trials = len(self.tuned_cells) * self.trials * plan.tuning_instances
        check_jobs(reports + trials)
        self.total_seeds = reports * plan.num_seeds + trials * plan.tuning_seeds
        self.cube = Cube(plan, self.grid, self.trials)
        for agent in plan.agents:
            own = (cell.parameters for cell in cells if cell.agent is agent)
            extras = self.candidates.get(agent.label, [{}])
            _try_every_value(agent.label, agent.build, (x | y for x in own for y in extras))
        environments = (cell.environment for cell in cells)
        _try_every_value("environment", plan.build_environment, environments)

    def tune(self, runner: "_Runner") -> dict[Cell, dict[str, Any] | None]:
        """Each tuned cell's candidate of least mean regret, or None if all of them failed."""
        instances = range(self.plan.tuning_instances)
        means = {cell: np.full((self.trials, len(instances)), np.nan) for cell in self.tuned_cells}
        tasks = [
            _Task(cell, tuning.FIRST_INSTANCE + instance, candidate, trial)
            for cell in self.tuned_cells
            for trial, candidate in enumerate(self.candidates[cell.agent.label])
            for instance in instances
        ]
        for task, result in runner.results(tasks):
            means[task.cell][task.trial, task.instance - tuning.FIRST_INSTANCE] = result.mean
        chosen: dict[Cell, dict[str, Any] | None] = {}
        for cell, table in means.items():
            candidates, regrets = self.candidates[cell.agent.label], table.mean(axis=1)
            best = None if np.isnan(regrets).all() else int(np.nanargmin(regrets))
            self.cube.add_tuning(cell, candidates, regrets, best)
            chosen[cell] = None if best is None else candidates[best]
        return chosen

    def report(self, runner: "_Runner", chosen: dict[Cell, dict[str, Any] | None]) -> None:
        """Runs every cell on every instance."""
        tasks = []
        for cell in self.grid.cells:
            for instance in range(self.plan.instances):
                if (tuned := chosen.get(cell, {})) is None:
                    self.cube.add_failure(cell, instance, "every trial of tuning failed")
                else:
                    tasks.append(_Task(cell, instance, tuned))
        finished = 0
        for task, result in runner.results(tasks):
            with runner.attempt(task):
                self.cube.add(task.cell, task.instance, result)
                finished += 1
        if not finished:
            raise ValueError("every cell failed. {}: {}".format(*runner.failures[0]))
        for task, message in runner.failures:
            if task.trial is None:
                self.cube.add_failure(task.cell, task.instance, message)


class _Runner:
    """Runs tasks so that one's failure or warning names it, and spares the others."""

    def __init__(self, plan: Plan, execute: Executor, folder: Path | None, tally: Tally) -> None:
        self._plan, self._execute, self._folder, self._tally = plan, execute, folder, tally
        self.failures: list[tuple[_Task, str]] = []
        self._said: set[str] = set()
        self._built: tuple[Any, Any] = None, None

    def results(self, tasks: list[_Task]) -> Iterator[tuple[_Task, Result]]:
        """Those that succeed, as they end."""
        started: dict[Run, _Task] = {}

        def runs() -> Iterator[Run]:
            for task in sorted(tasks, key=_environment_key):  # each is then built once
                run = None
                with self.attempt(task):
                    run = Run(self._order(task), self._folder, self._tally)
                if run:
                    started[run] = task
                    yield run

        for run, outcomes in self._execute(runs()):
            task, result = started.pop(run), None
            with self.attempt(task):
                result = run.result(outcomes)
            if result is not None:
                yield task, result

    @contextlib.contextmanager
    def attempt(self, task: _Task) -> Iterator[None]:
        """Notes a failure and goes on. Each warning is passed on once, with its first cell."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                yield
            except CannotStore:
                raise
            except Exception as error:
                message = _message(error)
                self.failures.append((task, message))
                warnings.warn(f"failed: {message}", stacklevel=1)
        for warning in caught:
            if str(warning.message) not in self._said:
                self._said.add(str(warning.message))
                warnings.warn(f"{task}: {warning.message}", warning.category, stacklevel=1)

    def _order(self, task: _Task) -> Order:
        plan, cell, reported = self._plan, task.cell, task.trial is None
        # By identity, since two arrays or functions can look alike as text.
        wanted = task.instance, [id(value) for value in cell.environment.values()]
        if self._built[0] != wanted:
            self._built = wanted, plan.build_environment(cell.environment, task.instance)
        options = plan.options if reported else {**plan.options, "record": ()}
        return Order(
            self._built[1],
            cell.agent.build(cell.parameters | task.tuned),
            cell.episodes,
            plan.num_seeds if reported else plan.tuning_seeds,
            plan.seed_of(task.instance),
            checkpoints=plan.checkpoints_of(cell.episodes) if reported else [],
            **options,
        )


def _environment_key(task: _Task) -> tuple[str, int]:
    return settings_text(task.cell.environment), task.instance


def _message(error: Exception) -> str:
    return str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"


def _try_every_value(owner: str, build: Any, settings: Iterable[dict[str, Any]]) -> None:
    """Refuses a value that works in no combination. One bad combination is its cell's failure."""
    worked: set[Any] = set()
    errors: dict[Any, Exception] = {}
    for values in {settings_text(values): values for values in settings}.values():
        items = [None, *((name, describe(value)) for name, value in values.items())]
        if worked.issuperset(items):
            continue
        try:
            with warnings.catch_warnings(action="ignore"):  # the cell will give them
                build(values)
            worked.update(items)
        except (ValueError, TypeError) as error:
            errors = dict.fromkeys(items, error) | errors
    for item, cause in errors.items():
        if item not in worked:
            place = "" if item is None else " with {}={}".format(*item)
            raise ValueError(f"{owner}{place}: {_message(cause).removeprefix(f'{owner}: ')}")
