"""How the cost grows with N1, cores and seeds, and what the command line's cache saves (Linux)."""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jsparserl as jsr
from benchmarks.harness import print_table, race, seconds

STANDARD, SMALL = (16, 128, 512, 5), (8, 16, 64, 3)


class Run(NamedTuple):
    sizes: tuple[int, int, int, int]
    explore: int
    lam: float
    seeds: int
    cores: int = 2

    def time(self):
        mdp = jsr.envs.random_sparse(*self.sizes)
        agent = jsr.agents.LassoFQI(self.explore, self.lam, pool=False)

        def work():
            result = jsr.estimate_regret(mdp, agent, 10 * self.explore, self.seeds, progress=False)
            assert not result.unconverged.any()

        return seconds(work)

    def process(self):
        """A process of its own, since JAX counts the cores once; it has compiled the run."""
        cores = sorted(os.sched_getaffinity(0))[: self.cores]
        context = multiprocessing.get_context("spawn")  # forking after JAX has started hangs
        pool = ProcessPoolExecutor(1, context, os.sched_setaffinity, (0, cores))
        pool.submit(self._replace(seeds=min(self.seeds, 1024)).time).result()
        return pool


def gigabytes(usage):
    return usage.ru_maxrss * 1024 / 1e9


def compare(name, first, second, rounds=5):
    with first.process() as one, second.process() as other:
        times = race(
            lambda: one.submit(first.time).result(),
            lambda: other.submit(second.time).result(),
            rounds,
        )
        usage = one.submit(resource.getrusage, resource.RUSAGE_SELF).result()
    return row(name, times.first, times.second, times.ratio, usage)


def default_command(folder):
    """Its wall time, its use of resources, and the number of programs in the cache after it."""
    environment = os.environ | {"JSPARSERL_CACHE": str(folder / "cache")}
    (folder / "run.nc").unlink(missing_ok=True)  # or the command would reuse its batches
    command, start = [sys.executable, "-m", "jsparserl", "run"], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder, env=environment) as child:
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage, len(list((folder / "cache").glob("programs/*")))


def compare_cache():
    with tempfile.TemporaryDirectory() as folder:
        (cold, usage, programs), (again, _, later) = (default_command(Path(folder)) for _ in "12")
    name = (
        f"`jsparserl run`: {programs} programs compiled, against {later - programs} the next time"
    )
    return row(name, cold, again, cold / again, usage)


def row(name, first, second, ratio, usage):
    return {
        "first against second": name,
        "first, s": first,
        "second, s": second,
        "ratio": ratio,
        "peak memory of the first, GB": gigabytes(usage),
    }


def main():
    lengths = [Run(STANDARD, n, 3.6 / n**0.5, 256) for n in (10**12, 10**7)]
    cores = [Run(STANDARD, 2000, 0.08, 8192, cores) for cores in (1, 2)]
    seeds = [Run(SMALL, 400, 0.1, seeds) for seeds in (10**6, 10**5)]
    print_table(
        [
            compare_cache(),
            compare("standard, N1 = 1e12 against 1e7", *lengths, rounds=3),
            compare("standard, 1 core against 2", *cores, rounds=9),
            compare("small, 1,000,000 seeds against 100,000", *seeds),
        ]
    )


if __name__ == "__main__":
    main()
