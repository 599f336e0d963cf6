"""Batches on Dask workers. They get the job and send back numbers, and so need no shared disk."""

import contextlib
import functools
import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from jsparserl.common import checks
from jsparserl.runs.job import Job
from jsparserl.runs.simulation import Outcome
from jsparserl.studies.versions import versions

_compiling = threading.Lock()


def connect(scheduler: Any) -> contextlib.AbstractContextManager[Any]:
    """The Client of an address or a Client, and None for None. Only a new one is closed."""
    if scheduler is None:
        return contextlib.nullcontext()
    distributed = checks.optional("distributed", "cluster")
    if not isinstance(scheduler, str | distributed.Client):
        raise ValueError(f"scheduler must be an address or a Dask Client, got {scheduler!r}")
    client: Any = scheduler
    if isinstance(scheduler, str):
        try:
            client = distributed.Client(scheduler, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ValueError(f"no Dask scheduler answers at {scheduler}: {error}") from None
    if not client.nthreads():
        warnings.warn("the scheduler has no workers yet; waiting for one", stacklevel=3)
    return contextlib.nullcontext(client) if client is scheduler else client


def backlog(client: Any) -> int:
    """The batches to send ahead: enough to keep every worker busy, few enough to lose little."""
    return 0 if client is None else 2 * sum(client.nthreads().values())


def submit(
    client: Any, job: Job, batches: list[int], modules: set[str]
) -> Iterator[tuple[int, Outcome]]:
    """Sends the batches at once, with the code of these modules, and gives them as they end."""
    from distributed import as_completed

    with warnings.catch_warnings():
        # As a task the job lives on the scheduler. Scattered, it would die with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        sent = client.submit(bytes, _pickled(job, modules), pure=False)
    futures = [client.submit(_run_batch, sent, batch, versions(), pure=False) for batch in batches]
    return map(_received, as_completed(futures, loop=client.loop))


def _received(future: Any) -> tuple[int, Outcome]:
    if future.cancelled():
        raise ConnectionError("the scheduler was lost. Finished batches are kept.")
    return future.result()


def _pickled(job: Job, modules: set[str]) -> bytes:
    """The job with the user's own code in it, which workers could not import."""
    import cloudpickle

    with contextlib.ExitStack() as stack:
        for name in (modules & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return cloudpickle.dumps(job)


def _run_batch(job: bytes, batch: int, wanted: dict[str, str]) -> tuple[int, Outcome]:
    for name, version in versions().items():
        if version != wanted[name]:
            raise ValueError(f"a worker has {name} {version}, and this machine {wanted[name]}")
    with _compiling:
        run = _compiled(job)
    return batch, run(batch)


@functools.lru_cache(maxsize=2)
def _compiled(job: bytes) -> Callable[[int], Outcome]:
    return pickle.loads(job).compile()
