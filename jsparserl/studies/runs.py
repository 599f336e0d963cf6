"""From a run spec to its result: stored batches where there are some, and new ones otherwise."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.runs.estimate import assemble
from jsparserl.runs.evaluation.cumulative import padded
from jsparserl.runs.job import Job
from jsparserl.runs.recorders import Ending, Named, Recorder, as_recorders
from jsparserl.runs.results.result import Result
from jsparserl.runs.simulation import Outcome
from jsparserl.studies import cluster
from jsparserl.studies.cache import BatchCache, choices_of
from jsparserl.studies.digest import Digest
from jsparserl.studies.versions import edit_since_import, versions


@dataclasses.dataclass(frozen=True)
class RunSpec:
    """The arguments of `estimate_regret`, or of `estimate_return` if that is the `metric`."""

    env: Any
    agent: Any
    episodes: int
    num_seeds: int
    seed: int
    options: dict[str, Any]  # the keywords of `Job.create`
    first_seed: int = 0
    mark_exploration: bool = False  # whether to add a checkpoint where exploring ends

    def job(self, **choices: Any) -> Job:
        """The job, which makes these choices as an earlier one did."""
        options = self.options | choices
        job = Job.create(self.env, self.agent, self.episodes, self.num_seeds, self.seed, **options)
        return _with_end_of_exploring(job) if self.mark_exploration else job

    @functools.cached_property
    def code(self) -> Digest:
        """Of the environment, the agent and the recorders, with the code that they name."""
        return Digest(self.env, self.agent, *as_recorders(self.options["record"]))

    def digest(self, job: Job) -> str:
        """Of all that determines a seed's numbers; which seeds are wanted is no part of it."""
        settled = [job.settings[name] for name in ("fingerprint", "episodes", "seed")]
        # The checkpoints count as the job has them, and the recorders by their code.
        options = self.options | {"checkpoints": job.checkpoints, "record": None}
        library = versions(), edit_since_import()
        # The traced program also holds what the code read from files, or imported as it ran.
        return Digest(self.code.text, job.digest, settled, sorted(options.items()), library).text


@dataclasses.dataclass(frozen=True)
class _WhereGiven(Named):
    def finish(self, notes: Any, ending: Ending) -> dict[str, Any]:
        given = map(checks.plain, [*ending.report, *ending.measures])
        return super().finish(notes, ending) if checks.plain(self.name) in given else {}


def where_given(record: Any) -> list[Recorder]:
    """Recorders that pass over an agent without their name, so that it can still be compared."""
    return [_WhereGiven(x.name) if type(x) is Named else x for x in as_recorders(record)]


def _with_end_of_exploring(job: Job) -> Job:
    """The job with a checkpoint at N1, unless that would change its numbers."""
    length = job.settings["parameters"].get("explore_episodes")
    draws_by_checkpoint = getattr(job.loop, "counts", False)  # a bandit's sampled contexts
    if draws_by_checkpoint or not (isinstance(length, int) and 0 < length < job.checkpoints[-1]):
        return job
    points = np.union1d(job.checkpoints, length)
    loop = job.loop.replace(checkpoints=padded(points))
    return dataclasses.replace(job, checkpoints=points, loop=loop)


class Runner:
    """Runs jobs here or on a Dask client's workers. Without a folder nothing is stored.

    Attributes:
        batches: how many were computed, and how many reused.
    """

    def __init__(self, folder: Path | None, client: Any, bar: Any) -> None:
        self._folder, self.client, self._bar = folder, client, bar
        self.batches = {"computed": 0, "reused": 0}

    def prepare(self, spec: RunSpec, earlier_key: str = "") -> tuple[Job, BatchCache | None]:
        """The job and its cache. It makes the choices of the batches that it already has."""
        job = fresh = spec.job()
        if self._folder is None:
            return job, None
        digest = spec.digest(job)
        choices = BatchCache.earlier_choices(self._folder, digest, earlier_key)
        # Only what differs is forced: asking for float64 would put a simulator in it too.
        if forced := dict(choices.items() - choices_of(job.settings).items()):
            job = spec.job(**forced)
        size = job.batch_size
        if size < 32 < spec.num_seeds / size and fresh.batch_size >= 8 * size:
            warnings.warn(
                f"an earlier run with few seeds fixed the batch size at {size}, which is slow for "
                "this many; set batch_size to start afresh with larger batches",
                stacklevel=2,
            )
        return job, BatchCache.of(self._folder, digest, job.settings)

    def start(
        self, spec: RunSpec, job: Job, cache: BatchCache | None, known: Mapping[int, Outcome] = {}
    ) -> Callable[[], Result]:
        """Sends off the batches that are neither known nor stored. Call what it returns to wait."""
        wanted = job.batches(spec.first_seed, spec.num_seeds)
        found = {batch: known.get(batch) or (cache and cache.read(batch)) for batch in wanted}
        stored = [(batch, outcome) for batch, outcome in found.items() if outcome]
        new: Iterable[tuple[int, Outcome]] = ()
        if missing := [batch for batch in wanted if not found[batch]]:
            if self.client is None:
                new = job.run(missing)
            else:
                new = cluster.submit(self.client, job, missing, spec.code.modules)

        def outcomes() -> Iterator[tuple[int, Outcome]]:
            for batch, outcome in itertools.chain(stored, new):
                if cache and not found[batch]:
                    cache.write(batch, outcome)
                self.batches["reused" if found[batch] else "computed"] += 1
                first = batch * job.batch_size - spec.first_seed
                self._bar.update(min(first + job.batch_size, spec.num_seeds) - max(first, 0))
                yield batch, outcome

        return lambda: assemble(job, outcomes(), spec.first_seed, spec.num_seeds)
