"""A single run that survives interruption, as `jsparserl run --out FILE` does."""

import shutil
from pathlib import Path
from typing import Any

from jsparserl.runs.progress import progress_bar
from jsparserl.runs.results import netcdf
from jsparserl.runs.results.result import FORMAT, Result, from_xarray
from jsparserl.runs.simulation import Outcome
from jsparserl.studies import cluster
from jsparserl.studies.cache import locked, writing_to
from jsparserl.studies.runs import Runner, RunSpec


def run_to_file(spec: RunSpec, out: Path, scheduler: Any = None) -> tuple[Result, dict[str, int]]:
    """The result, saved at `out`, and how many batches were computed and reused.

    Batches wait in a folder beside the file until it is written. From then on the file holds them.
    """
    folder, (key, known) = out.with_name(f"{out.name}.parts"), _earlier(out)
    with cluster.connect(scheduler) as client, progress_bar(spec.num_seeds, None) as bar:
        runner = Runner(folder, client, bar)
        job, cache = runner.prepare(spec, key)
        assert cache is not None
        with locked(folder):
            try:
                result = runner.start(spec, job, cache, known if cache.key == key else {})()
                with writing_to(out):
                    netcdf.write(out, result.to_xarray().assign_attrs(job_digest=cache.key))
                shutil.rmtree(cache.path.parent, ignore_errors=True)
            finally:
                if {path.name for path in folder.iterdir()} <= {"lock"}:
                    shutil.rmtree(folder, ignore_errors=True)
    return result, runner.batches


def _earlier(out: Path) -> tuple[str, dict[int, Outcome]]:
    """The key of the cache that a result file came from, and the file's whole batches."""
    try:
        dataset = netcdf.read(out, FORMAT)
        key, result = dataset.attrs["job_digest"], from_xarray(dataset)
    except (KeyError, ValueError):
        return "", {}
    size, first, batches = result.settings["batch_size"], result.settings["first_seed"], {}
    for start in range(-first % size, result.num_seeds - size + 1, size):
        seeds = slice(start, start + size)
        records: dict[str, Any] = {name: values[seeds] for name, values in result.records.items()}
        outcome = Outcome(result.curve[seeds], result.unconverged[seeds], records)
        batches[(first + start) // size] = outcome
    return key, batches
