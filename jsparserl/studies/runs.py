"""A job's seeds, from stored batches where there are some and computed otherwise."""

import collections
import contextlib
import dataclasses
import functools
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from jsparserl.common import bits, checks
from jsparserl.evaluation.cumulative import choose_checkpoints
from jsparserl.results.result import Result, library_versions
from jsparserl.runs.estimate import assemble
from jsparserl.runs.job import MAX_SEEDS, Job
from jsparserl.runs.recorders import as_recorders
from jsparserl.runs.simulation import PRECISIONS, SAMPLERS, Outcome
from jsparserl.studies.identity import Identity
from jsparserl.studies.store import Shelf

Outcomes = Iterable[tuple[int, Outcome]]


@dataclasses.dataclass(frozen=True)
class Order:
    """The arguments of `estimate_regret`."""

    env: Any
    agent: Any
    episodes: Any
    num_seeds: Any
    seed: Any
    first_seed: Any = 0
    checkpoints: Any = None
    record: Any = ()
    sampler: str = "auto"
    precision: str = "auto"
    batch_size: Any = None

    @functools.cached_property
    def identity(self) -> Identity:
        """All that determines a seed's numbers; which seeds are wanted is no part of it."""
        episodes = checks.count("episodes", self.episodes)
        return Identity(
            self.env,
            self.agent,
            episodes,
            bits.key_bits(self.seed),
            choose_checkpoints(self.checkpoints, episodes),
            *as_recorders(self.record),
            checks.choice("sampler", self.sampler, SAMPLERS),
            checks.choice("precision", self.precision, PRECISIONS),
            None if self.batch_size is None else checks.count("batch_size", self.batch_size),
            versions(),
        )

    def job(self, choices: dict[str, Any]) -> Job:
        """The job, which makes these choices as an earlier one did."""
        names = ("checkpoints", "record", "sampler", "precision", "batch_size")
        options = {name: getattr(self, name) for name in names} | choices
        return Job.create(self.env, self.agent, self.episodes, self.num_seeds, self.seed, **options)


@functools.cache
def versions() -> dict[str, str]:
    """Those under which stored batches are reused."""
    return library_versions() | {"python": "{}.{}".format(*sys.version_info)}


class Tally:
    """Counts batches as they are reused or computed, and moves the progress bar."""

    def __init__(self, bar: Any) -> None:
        self.bar, self.batches = bar, collections.Counter(computed=0, reused=0)

    def count(self, kind: str, seeds: int) -> None:
        """One more batch."""
        self.batches[kind] += 1
        self.bar.update(seeds)


class Run:
    """An order in progress. Without a folder nothing is stored."""

    def __init__(
        self, order: Order, folder: Path | None, tally: Tally, choices: dict[str, Any] | None = None
    ) -> None:
        self.order, self._tally = order, tally
        digest = order.identity.digest if folder else ""
        choices = choices or (Shelf.earlier_choices(folder, digest) if folder else {})
        self.job = order.job(choices)
        self.shelf = Shelf.of(folder, digest, self.job.settings) if folder else None
        self.first_seed = checks.count("first_seed", order.first_seed, least=0, most=MAX_SEEDS)
        self.num_seeds = checks.count("num_seeds", order.num_seeds)
        self.missing = dict.fromkeys(self.job.batches(self.first_seed, self.num_seeds))
        self.sources: list[Callable[[int], Outcome | None]] = []
        if self.shelf:
            self.sources.append(self.shelf.read)
        size = self.job.batch_size
        if choices and size < 32 < len(self.missing) and order.job({}).batch_size >= 8 * size:
            warnings.warn(
                f"an earlier run with few seeds fixed the batch size at {size}, which is slow for "
                "this many; set batch_size to start afresh with larger batches",
                stacklevel=2,
            )

    def stored(self) -> Outcomes:
        """The batches that need no computing."""
        for source in self.sources:
            for batch in list(self.missing):
                if (outcome := source(batch)) is not None:
                    self._finish("reused", batch)
                    yield batch, outcome

    def keep(self, batch: int, outcome: Outcome) -> None:
        """Stores a batch that has just ended."""
        if self.shelf:
            self.shelf.write(batch, outcome)
        self._finish("computed", batch)

    def outcomes(self) -> Outcomes:
        """Every batch, computing the missing ones on this machine."""
        yield from self.stored()
        if self.missing:
            with contextlib.closing(self.job.run(list(self.missing))) as computed:  # type: ignore[type-var]
                for batch, outcome in computed:
                    self.keep(batch, outcome)
                    yield batch, outcome

    def result(self, outcomes: Outcomes) -> Result:
        """The wanted seeds of all the batches."""
        return assemble(self.job, outcomes, self.first_seed, self.num_seeds)

    def _finish(self, kind: str, batch: int) -> None:
        del self.missing[batch]
        start, size = batch * self.job.batch_size - self.first_seed, self.job.batch_size
        self._tally.count(kind, min(start + size, self.num_seeds) - max(start, 0))


Executor = Callable[[Iterable[Run]], Iterator[tuple[Run, Outcomes]]]


def run_here(runs: Iterable[Run]) -> Iterator[tuple[Run, Outcomes]]:
    """The executor of one machine: each run in turn. A run's failure is raised by its outcomes."""
    return ((run, run.outcomes()) for run in runs)
