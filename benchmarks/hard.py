"""The separation of Section 3, with the time and the peak memory of each size.

Each run has a process of its own, so its compilation is counted, and its peak
memory is its own. The peer is the same learner at the smallest size: linear growth keeps the
seconds for each seed and gate level or falling.

A seed is solved if its last policy loses less than 1/d an episode: it is optimal in the
uninformative state, and opens the right gate, which costs ½, no more often than any other.
"""

import argparse
import math
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import jsparserl as jsr
from benchmarks.harness import print_table
from jsparserl.runs.job import Job

EPS = 0.5
LEARNERS = ("exploratory", "uniform", "gate-search")


def learner(name: str, gates: int) -> Any:
    """Lasso-FQI with N1 = 3·round(20·ln d) and λ_h = 0.2·(H − h)·√(log(2·(2d + 4))/N1)."""
    length = 3 * round(20 * math.log(gates))
    lam = 0.2 * np.array([2, 1, 0]) * math.sqrt(math.log(2 * (2 * gates + 4)) / length)
    if name == "gate-search":
        return jsr.agents.GateSearch(length, lam, pool=False)
    return jsr.agents.LassoFQI(length, lam, explore=name, pool=False)


def measure(name: str, gates: int, seeds: int) -> dict[str, Any]:
    """One row of the table."""
    start, family = time.perf_counter(), jsr.envs.hard_family(gates, 2, 3, EPS)
    job = Job.create(family, learner(name, gates), gates, seeds, record="gap")
    job.compile()
    compiled = time.perf_counter()
    result = jsr.estimate_regret(family, learner(name, gates), gates, seeds, record="gap")
    finished = time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "gates": gates,
        "learner": name,
        "mean regret": result.mean,
        "solved": f"{np.sum(result.records['gap'] < 1 / gates)} of {seeds}",
        "floor": jsr.theory.lower_bound.two_sparse_floor(gates=gates, horizon=3, eps=EPS),
        "compile s": compiled - start,
        "run s": finished - compiled,
        "µs a seed and gate": 1e6 * (finished - compiled) / (seeds * gates),
        "peak GB": peak / (1e9 if sys.platform == "darwin" else 1e6),
    }


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one small size, with 8 seeds")
    parser.add_argument("--gates", type=int, nargs="+", default=[2**10, 2**12, 2**14, 2**16])
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=LEARNERS)
    parser.add_argument("--seeds", type=int, default=64)
    options = parser.parse_args()
    if options.quick:
        options.gates, options.learners, options.seeds = [2**10], LEARNERS[:1], 8
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        runs = [
            (name, gates, options.seeds) for gates in options.gates for name in options.learners
        ]
        print_table(list(pool.map(measure, *zip(*runs, strict=True))))


if __name__ == "__main__":
    main()
