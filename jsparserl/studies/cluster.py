"""Batches on Dask workers. They get the job and send back numbers, and so need no shared disk."""

import contextlib
import dataclasses
import functools
import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jsparserl.common import checks
from jsparserl.runs.simulation import Outcome
from jsparserl.studies.runs import Executor, Outcomes, Run, run_here, versions

_BATCHES_PER_THREAD = 2  # in flight: enough to hide the network, few enough to lose little
_compiling = threading.Lock()


@contextlib.contextmanager
def executor(scheduler: Any) -> Iterator[Executor]:
    """Runs here for None, and otherwise on the workers of an address or a Client."""
    if scheduler is None:
        yield run_here
        return
    distributed = checks.optional("distributed", "cluster")
    with contextlib.ExitStack() as stack:
        client = scheduler
        if isinstance(scheduler, str):
            try:
                client = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
            except (OSError, ValueError) as error:
                raise ValueError(f"no Dask scheduler answers at {scheduler}: {error}") from None
        elif not isinstance(scheduler, distributed.Client):
            raise ValueError(f"scheduler must be an address or a Dask Client, got {scheduler!r}")
        if not client.nthreads():
            warnings.warn("the scheduler has no workers yet; waiting for one", stacklevel=4)
        yield functools.partial(_run_on, client)


@dataclasses.dataclass
class _Sent:
    """A run whose batches are on their way."""

    run: Run
    arrived: list[tuple[int, Outcome]]
    awaited: int
    error: BaseException | None = None

    def outcomes(self) -> Outcomes:
        if self.error is not None:
            raise self.error
        while self.arrived:
            yield self.arrived.pop()


def _run_on(client: Any, runs: Iterable[Run]) -> Iterator[tuple[Run, Outcomes]]:
    """Keeps every worker busy, across cells, and yields each run once its batches are back."""
    from distributed import as_completed

    flying: dict[Any, tuple[_Sent, int]] = {}
    landing = as_completed(loop=client.loop)

    def receive() -> Iterator[tuple[Run, Outcomes]]:
        future = next(landing)
        sent, batch = flying.pop(future)
        if future.cancelled():
            raise ConnectionError("the scheduler was lost. Finished batches are kept.")
        try:
            sent.arrived.append((batch, future.result()))
        except Exception as error:
            sent.error = error
        else:
            sent.run.keep(*sent.arrived[-1])
        sent.awaited -= 1
        if not sent.awaited:
            yield sent.run, sent.outcomes()

    for run in runs:
        sent = _Sent(run, list(run.stored()), len(run.missing))
        try:
            pickled = _pickled(run) if run.missing else None
        except (pickle.PicklingError, TypeError) as error:
            pickled, sent.error = None, error
        if pickled is None:
            yield run, sent.outcomes()
            continue
        with warnings.catch_warnings():
            # As a task the job lives on the scheduler. Scattered, it would die with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            job = client.submit(bytes, pickled, pure=False)
        for batch in list(run.missing):
            future = client.submit(_run_batch, job, batch, versions(), pure=False)
            flying[future] = sent, batch
            landing.add(future)
            while len(flying) >= _BATCHES_PER_THREAD * max(1, sum(client.nthreads().values())):
                yield from receive()
    while flying:
        yield from receive()


def _pickled(run: Run) -> bytes:
    """The job with the user's own code in it, which workers could not import."""
    import cloudpickle

    names = (
        run.order.identity.modules & sys.modules.keys()
    ) - cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as stack:
        for name in names:
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return cloudpickle.dumps(run.job)


def _run_batch(job: bytes, batch: int, wanted: dict[str, str]) -> Outcome:
    for name, version in versions().items():
        if version != wanted[name]:
            raise ValueError(f"a worker has {name} {version}, and this machine {wanted[name]}")
    with _compiling:
        run = _compiled(job)
    return run(batch)


@functools.lru_cache(maxsize=2)
def _compiled(job: bytes) -> Callable[[int], Outcome]:
    return pickle.loads(job).compile()
