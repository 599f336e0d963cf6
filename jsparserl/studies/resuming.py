"""A single run that survives interruption, as `jsparserl run --out FILE` does."""

import functools
import shutil
from pathlib import Path
from typing import Any

from jsparserl.common import checks
from jsparserl.results import storage
from jsparserl.results.result import Result
from jsparserl.runs.progress import progress_bar
from jsparserl.runs.simulation import Outcome
from jsparserl.studies.cluster import executor
from jsparserl.studies.runs import Order, Run, Tally
from jsparserl.studies.store import choices_of, locked, writing_to


def run_to_file(order: Order, out: Path, scheduler: Any = None) -> tuple[Result, dict[str, int]]:
    """The result, saved at `out`, and how many batches were computed and reused.

    Batches wait in a folder beside the file until it is written. From then on the file holds them.
    """
    folder, digest = out.with_name(f"{out.name}.parts"), order.identity.digest
    earlier = _earlier(out, digest)
    with progress_bar(checks.count("num_seeds", order.num_seeds), None) as bar:
        tally = Tally(bar)
        run = Run(order, folder, tally, choices_of(earlier.settings) if earlier else None)
        if earlier:
            run.sources.insert(0, functools.partial(_batch_of, earlier))
        with executor(scheduler) as execute, locked(folder):
            try:
                [result] = [run.result(outcomes) for _, outcomes in execute([run])]
                with writing_to(out):
                    storage.write_dataset(out, result.to_xarray().assign_attrs(job_digest=digest))
                shutil.rmtree(folder / digest, ignore_errors=True)
            finally:
                if {path.name for path in folder.iterdir()} <= {"lock"}:
                    shutil.rmtree(folder, ignore_errors=True)
    return result, dict(tally.batches)


def _earlier(out: Path, digest: str) -> Result | None:
    """What the same job wrote before."""
    try:
        dataset = storage.read_dataset(out, storage.FORMAT, storage.FORMAT_VERSION)
    except ValueError:
        return None
    return storage.load_result(out) if dataset.attrs.get("job_digest") == digest else None


def _batch_of(result: Result, batch: int) -> Outcome | None:
    size = result.settings["batch_size"]
    start = batch * size - result.settings["first_seed"]
    if start < 0 or start + size > result.num_seeds:
        return None
    seeds = slice(start, start + size)
    records = {name: values[seeds] for name, values in result.records.items()}
    return Outcome(result.curve[seeds], result.unconverged[seeds], records)
