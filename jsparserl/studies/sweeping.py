"""`sweep`: check a study, tune its agents, run its cells and write the results."""

import collections
import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jsparserl.common.files import PathLike
from jsparserl.runs.progress import progress_bar
from jsparserl.runs.results.result import Result
from jsparserl.studies import cluster, outside, tuning
from jsparserl.studies.cache import CannotStore, locked, writing_to
from jsparserl.studies.cells import Cells
from jsparserl.studies.dataset import DatasetBuilder
from jsparserl.studies.grid import check_jobs, make_grid
from jsparserl.studies.reading import read_spec
from jsparserl.studies.runs import Runner, RunSpec, where_given
from jsparserl.studies.spec import Cell, StudySpec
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

    Beside `environment`, `agents`, `metric`, `episodes`, `num_seeds` and `instances`, a study has:

    - `seed`: the root of the runs' randomness, below 2³².
    - `tuning`: a table of `trials` (all candidates by default), `num_seeds` (the study's, at most
      64) and `instances` (the study's, counted from the environment's `seed` + 1,000,000).
    - `together`: names of lists that move in step, or several such groups. The first name's values
      must differ. Each agent may give its own list, a single value or none. A group also applies
      inside a `tune` table that has all of its names.
    - `outside`: tables of `file`, `label`, `cumulative` and `decimal`, as for `Study.with_outside`.
    - `checkpoints`: a number of even ones, or a list. A cell keeps those up to its own N.
    - `record`: diagnostics that are one number for each seed, such as "gap" or an entry of an
      agent's `report`. `study.dataset` holds them as `record_NAME`, with NaN for an agent that has
      none. Checking each compiles one program, even in a dry run.
    - `band`: "pointwise" or "simultaneous", around curves.
    - `title` and `plot`, such as `{x = "dim", log = true}`. `x = "episode"` draws curves.
    - `sampler`, `precision`, `batch_size` and `rollouts`, as for `estimate_regret`.

    A list of names is the axis `environment`. The parameters `irrelevant_features` and
    `reward_noise` apply to any tabular MDP. A list among an agent's parameters is an axis of that
    agent alone. A value that is itself a list goes inside another, as in `lam = [[0.3, 0.2]]`, and
    "default" leaves a parameter out. An axis whose name is taken gets the prefix `agent_` or
    `environment_`. Names ignore case, `-` and `_`, except among a Gymnasium environment's
    parameters. A count may be 1e6, and `code/mine.py:name` reaches into a folder.

    In Python, an environment or an agent may be an object. As a `name`, a function or a class is
    called with each cell's parameters. Several environments need different names: see `MDP.named`.

    By default `metric` is "regret", `episodes` 20000, `num_seeds` 256 and `instances` 1. Instance i
    has the environment's `seed` + i. A study with one instance tunes on that one, and a failed
    trial is never chosen. More than 100,000 jobs (cells × instances, plus trials) are refused.

    A resumed study keeps its first batch size, sampler and precision, also on another machine,
    where the last bits may differ. So set `batch_size` from the start if a few seeds are to grow
    into thousands. Batches from before an edit stay in the folder, and are found again if you undo
    it. A damaged batch is computed again, with a warning. A second run in the same folder is
    refused, or only repeats work where there is no `flock`.

    Args:
        study: the path of a TOML file, or a dictionary with its keys.
        out: a folder for finished batches, the Dataset, the tables and the figure. A later sweep
            computes only what is not there yet. With None nothing is written.
        scheduler: the address of a Dask scheduler, or a `distributed.Client`.
        progress: whether to show a bar; by default in terminals and notebooks.
        keys: keys of the study, such as `environment`, `agents`, `episodes` and `num_seeds`.
            They replace those in `study`.
    """
    return run_study(read_spec(study, **keys), out, scheduler, progress)


def run_study(
    spec: StudySpec,
    out: PathLike | None,
    scheduler: Any = None,
    progress: bool | None = None,
    figure: bool = True,
) -> Study:
    """`sweep`, for a study that is read already and may bring a `figure` of its own."""
    work = _Sweep(spec)
    batches = None if out is None else Path(out) / "batches"
    with (
        locked(batches) if batches else contextlib.nullcontext(),
        cluster.connect(scheduler) as client,
        progress_bar(work.total_seeds, progress) as bar,
    ):
        runner = Runner(batches, client, bar)
        work.report(runner, work.tune(runner))
        finished = Study(work.dataset(runner.batches))
        if out is not None:
            with writing_to(Path(out)):
                finished.save(out, figure=figure)
    return finished


def list_cells(study: Any = None, **keys: Any) -> Any:
    """Checks a study as `sweep` does, runs nothing, and returns a pandas table of its cells."""
    import pandas as pd

    work = _Sweep(read_spec(study, **keys))
    rows = [
        {"agent": cell.agent.label, **{name: describe(x) for name, x in cell.point.items()}}
        for cell in work.grid.cells
    ]
    table = pd.DataFrame(rows, dtype=object).fillna("")
    table["episodes"] = [cell.episodes for cell in work.grid.cells]
    table["instances"], table["num_seeds"] = work.spec.instances, work.spec.num_seeds
    if work.candidates:
        table["trials"] = [len(work.candidates.get(label, ())) for label in table["agent"]]
    return table


class _Sweep:
    """A checked study, and its two stages."""

    def __init__(self, spec: StudySpec) -> None:
        self.spec, self.grid, self.candidates = spec, make_grid(spec), tuning.candidates(spec)
        cells = self.grid.cells
        self.tuned_cells = [cell for cell in cells if cell.agent.tune]
        self.trials = max(map(len, self.candidates.values()), default=0)
        reports = len(cells) * spec.instances
        trials = len(self.tuned_cells) * self.trials * spec.tuning_instances
        check_jobs(reports + trials)
        self.total_seeds = reports * spec.num_seeds + trials * spec.tuning_seeds
        self.builder = DatasetBuilder(spec, self.grid, self.trials)
        self._failures: list[str] = []
        self._said: set[str] = set()
        self._built: tuple[Any, Any] = None, None
        self.outside: list[outside.Outside] = []
        for arguments in spec.outside:  # before any work, so that a mistake in a file costs nothing
            self.outside += outside.read(Cells(self.dataset({})), **arguments)
        for agent in spec.agents:
            own = (cell.parameters for cell in cells if cell.agent is agent)
            extras = self.candidates.get(agent.label, [{}])
            _try_every_value(agent.label, agent.build, (x | y for x in own for y in extras))
        environments = (cell.environment for cell in cells)
        _try_every_value("environment", spec.build_environment, environments)
        for record in spec.options["record"]:
            self._check_record(record)

    def dataset(self, batches: dict[str, int]) -> Any:
        """All that is known so far."""
        return outside.attached(self.builder.dataset(batches), self.outside)

    def _check_record(self, record: Any) -> None:
        """Refuses a record that no agent has. Only its program tells what an agent reports."""
        unknown = []
        for cell in {cell.agent.label: cell for cell in self.grid.cells}.values():
            cell = cell.tuned(self.candidates.get(cell.agent.label, [{}])[0])
            try:
                with warnings.catch_warnings(action="ignore"):  # the cell will give them
                    self._run_spec(cell, 0).job(record=record).compile()
                return
            except Exception as error:  # any other is this cell's own failure
                unknown += [error] * str(error).startswith("unknown record")
        if len(unknown) == len(self.spec.agents):
            raise unknown[0]

    def tune(self, runner: Runner) -> list[Cell]:
        """The cells to report, each tuned one with its candidate of least regret or most return."""
        instances = range(tuning.FIRST_INSTANCE, tuning.FIRST_INSTANCE + self.spec.tuning_instances)
        trials = {
            cell: [cell.tuned(candidate) for candidate in self.candidates[cell.agent.label]]
            for cell in self.tuned_cells
        }
        means: dict[tuple[Cell, int], float] = collections.defaultdict(lambda: np.nan)

        def keep(trial: Cell, instance: int, result: Result) -> None:
            means[trial, instance] = result.mean

        self._run(runner, itertools.chain(*trials.values()), instances, keep)
        cells = [cell for cell in self.grid.cells if cell not in trials]
        for cell, tried in trials.items():
            scores = np.mean([[means[trial, i] for i in instances] for trial in tried], axis=1)
            choose = np.nanargmax if self.spec.metric == "return" else np.nanargmin
            best = None if np.isnan(scores).all() else int(choose(scores))
            self.builder.add_tuning(cell, self.candidates[cell.agent.label], scores, best)
            if best is not None:
                cells.append(tried[best])
        return cells

    def report(self, runner: Runner, cells: list[Cell]) -> None:
        """Runs the cells on every instance."""
        self._run(runner, cells, range(self.spec.instances), self.builder.add)
        if self.builder.is_empty:
            raise ValueError(f"every cell failed. {self._failures[0]}")

    def _run(
        self, runner: Runner, cells: Iterable[Cell], instances: range, keep: Callable[..., None]
    ) -> None:
        """Calls `keep(cell, instance, result)` for each run that succeeds."""
        started: collections.deque[tuple[Cell, int, Callable[[], Result]]] = collections.deque()
        sizes: collections.deque[int] = collections.deque()  # of those runs, in batches

        def finish_oldest() -> None:
            (cell, instance, wait), _ = started.popleft(), sizes.popleft()
            with self._attempt(cell, instance):
                keep(cell, instance, wait())

        runs = itertools.product(cells, instances)
        # In this order each environment is built once.
        for cell, instance in sorted(runs, key=lambda x: (settings_text(x[0].environment), x[1])):
            with self._attempt(cell, instance):
                spec = self._run_spec(cell, instance)
                job, cache = runner.prepare(spec)
                started.append((cell, instance, runner.start(spec, job, cache)))
                sizes.append(len(job.batches(0, spec.num_seeds)))
            while started and sum(sizes) - sizes[0] >= cluster.backlog(runner.client):
                finish_oldest()
        while started:
            finish_oldest()

    def _run_spec(self, cell: Cell, instance: int) -> RunSpec:
        # By identity, since two arrays or functions can look alike as text.
        wanted = instance, [id(value) for value in cell.environment.values()]
        if self._built[0] != wanted:
            self._built = wanted, self.spec.build_environment(cell.environment, instance)
        trial = {"seeds": range(self.spec.tuning_seeds), "checkpoints": [], "record": ()}
        report = {"record": where_given(self.spec.options["record"])}
        changes: dict[str, Any] = trial if instance >= tuning.FIRST_INSTANCE else report
        return self.spec.run(cell, instance, self._built[1], **changes)

    @contextlib.contextmanager
    def _attempt(self, cell: Cell, instance: int) -> Iterator[None]:
        """Notes a failure and goes on. Each warning is passed on once, with its first cell."""
        name = str(cell) + f", instance {instance}" * (instance > 0)
        if is_trial := instance >= tuning.FIRST_INSTANCE:
            candidate = {key: cell.parameters[key] for key in cell.agent.tune}
            name = f"{cell}, tuning with {settings_text(candidate)}"
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                yield
            except (CannotStore, ConnectionError):
                raise
            except Exception as error:
                self._failures.append(f"{name}: {_message(error)}")
                warnings.warn(f"failed: {_message(error)}", stacklevel=1)
                if not is_trial:
                    self.builder.add_failure(cell, instance, _message(error))
        for warning in caught:
            if str(warning.message) not in self._said:
                self._said.add(str(warning.message))
                warnings.warn(f"{name}: {warning.message}", warning.category, stacklevel=1)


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
