"""Run this on a GPU or TPU machine: it times whole runs there, and checks them against its CPU.

Every run is a new process, so the first wait counts imports, start-up and compilation.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jsparserl as jsr
from benchmarks.harness import CACHE_VARIABLES, print_table, seconds

CHECKED_SEEDS = 256
FAILED = "FAILED"


class Workload(NamedTuple):
    build: Callable[[], tuple[Any, Any, int]]  # the environment, the agent and N
    seeds: int
    cpu_seeds: int
    allowed: float  # between two devices' weights for one seed
    agreeing: float = 0.95  # the share of seeds that must be so close


# Each device stops within λ/100 of optimal, so `allowed` is about λ/20.
WORKLOADS = {
    "standard": Workload(
        lambda: (jsr.envs.random_sparse(), jsr.agents.LassoFQI(2000, 0.08), 20_000),
        10**6,
        2**14,
        4e-3,
    ),
    "counts": Workload(
        lambda: (jsr.envs.random_sparse(), jsr.agents.LassoFQI(10**12, 4e-6), 10**13),
        2**14,
        512,
        2e-7,
    ),
    "simulator": Workload(
        lambda: (jsr.envs.continuous_sparse(dim=512), jsr.agents.LassoFQI(2000), 20_000),
        2**13,
        512,
        4e-3,
    ),
    "bandit": Workload(
        lambda: (
            jsr.envs.gaussian_bandit(arms=20, dim=100, sparsity=5, correlation=0.3, noise=0.5),
            jsr.agents.SALasso(lam0=0.4),
            1000,
        ),
        2**12,
        256,
        4e-3,
        agreeing=0.85,  # one other arm in any of the rounds changes all later data
    ),
}


def run_here(name: str, seeds: int, path: str | None) -> dict[str, float]:
    """When the first result came. With a path, also a second call's time, and seeds to check."""
    job = WORKLOADS[name].build()
    result = jsr.estimate_regret(*job, seeds, progress=False)
    times = {"finished": time.time(), "unconverged": int(result.unconverged.sum())}
    if path:
        times["warm"] = seconds(lambda: jsr.estimate_regret(*job, seeds, seed=1, progress=False))
        size, checked = result.settings["batch_size"], min(seeds, CHECKED_SEEDS)
        options = {"record": "weights", "batch_size": size, "progress": False}
        jsr.estimate_regret(*job, checked, **options).save(path)
    return times


def run_fresh(name: str, seeds: int, cache: Path, path: Path | None, **variables: str) -> Any:
    """`run_here` in a new process, with the seconds from its start to its first result."""
    code = "import json, sys; from benchmarks.accelerator import run_here as run;"
    code += "print(json.dumps(run(*json.loads(sys.argv[1]))))"
    command = [sys.executable, "-c", code, json.dumps([name, seeds, path and str(path)])]
    env = {key: value for key, value in os.environ.items() if key not in CACHE_VARIABLES}
    env |= {"JSPARSERL_CACHE": str(cache)} | variables
    start = time.time()
    times = json.loads(subprocess.check_output(command, env=env, text=True).splitlines()[-1])
    return times | {"first": times["finished"] - start}


def agreement(name: str, here: Any, cpu: Any) -> str:
    """The share of seeds with the CPU's weights. Rounding can flip a draw or a near tie."""
    count = cpu.num_seeds  # the device has at least as many
    apart = np.abs(here.records["weights"][:count] - cpu.records["weights"]).reshape(count, -1)
    share, mean = np.mean(apart.max(axis=1) < WORKLOADS[name].allowed), here.final[:count].mean()
    if share < WORKLOADS[name].agreeing or not np.isclose(mean, cpu.mean, rtol=0.01):
        return f"{FAILED}: {share:.1%}, and a mean of {mean:.6g} for {cpu.mean:.6g}"
    return f"{share:.1%}"


def measure(name: str, scale: float, folder: Path) -> dict[str, Any]:
    """One row of the table."""
    seeds, cpu_seeds = (max(1, round(scale * count)) for count in WORKLOADS[name][1:3])
    paths, cache = (folder / "here.nc", folder / "cpu.nc"), folder / "cache"
    here = run_fresh(name, seeds, cache, paths[0])
    cached = run_fresh(name, seeds, cache, None)
    cpu = run_fresh(name, cpu_seeds, cache, paths[1], JAX_PLATFORMS="cpu")
    return {
        "Workload": name,
        "Seeds": f"{seeds:,}",
        "Nothing cached, s": here["first"],
        "Second process, s": cached["first"],
        "Second call, s": here["warm"],
        "Seeds a second": seeds / here["warm"],
        "On the CPU": cpu_seeds / cpu["warm"],
        "Unconverged fits": here["unconverged"],
        "Seeds that agree": agreement(name, *map(jsr.load_result, paths)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the numbers of seeds")
    arguments, rows = parser.parse_args(), []
    for name in arguments.workloads:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(name, arguments.scale, Path(folder)))
        print(*rows[-1].values(), file=sys.stderr)
    print_table(rows)
    if any(FAILED in row["Seeds that agree"] or row["Unconverged fits"] for row in rows):
        raise SystemExit("This device's results are not right: see the last two columns.")


if __name__ == "__main__":
    main()
