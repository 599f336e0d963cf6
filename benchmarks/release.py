"""Steady throughput and `reproduce`, beside the release.

For throughput the two versions share one core for the same seconds, and each counts its own CPU
time. So a machine whose speed drifts slows both alike.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import harness

# The environment, the agent, N and the seeds.
WORK = {
    "small": "random_sparse(8, 16, 64, 3), LassoFQI(400, 0.1), 20_000, 8192",
    "standard": "random_sparse(), LassoFQI(2000, 0.08), 20_000, 1024",
    "default λ": "random_sparse(), LassoFQI(2000), 20_000, 1024",
    "correlated": "random_sparse(correlation=0.5), LassoFQI(2000, 0.08), 20_000, 1024",
    "dense": "random_sparse(), LassoFQI(2000, 0.01), 20_000, 128",
    "another size": "random_sparse(24, 48, 1000, 8), LassoFQI(3000, 0.07), 20_000, 512",
    "wide": "random_sparse(16, 512, 4096), LassoFQI(1000, 0.12), 20_000, 128",
    "UCBVI": "chain(), UCBVI(), 1000, 256",
    "LSVIUCB": "chain(), LSVIUCB(), 1000, 256",
    "RLSVI": "chain(), RLSVI(), 500, 256",
    "PSRL": "chain(), PSRL(), 500, 256",
    "QLearningUCB": "chain(), QLearningUCB(), 1000, 256",
    "ThresholdedLasso": "gaussian_bandit(), ThresholdedLasso(), 500, 8",
    "LinUCB": "gaussian_bandit(), LinUCB(1.0), 500, 64",
    "hard": "hard(4096, 2, 3, 0.5), LassoFQI(498, [0.0558, 0.0279, 0]), 4096, 32",
}

SCRIPT = """
import json, os, sys, tempfile, time
import jsparserl as jsr

names = {name: getattr(part, name) for part in (jsr.envs, jsr.agents) for name in part.__all__}
arguments, folder = eval(sys.argv[1], names), sys.argv[2]
jsr.estimate_regret(*arguments, progress=False)
tempfile.mkstemp(dir=folder)
limit = time.time() + 300
while len(os.listdir(folder)) < 2:  # until the other version has compiled
    assert time.time() < limit
    time.sleep(0.05)
start, stop, seeds = time.process_time(), time.time() + 20, 0
while time.time() < stop:
    jsr.estimate_regret(*arguments, progress=False)
    seeds += arguments[-1]
print(json.dumps(seeds / (time.process_time() - start)))
"""


def reproduce_seconds(checkout):
    """On all cores, with nothing cached."""
    with tempfile.TemporaryDirectory() as folder:
        env = {k: v for k, v in os.environ.items() if k not in harness.CACHE_VARIABLES}
        env |= {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": folder}
        start = time.perf_counter()
        command = [sys.executable, "-m", "jsparserl", "reproduce", "--out", f"{folder}/figures"]
        subprocess.run(command, cwd=checkout, env=env, check=True)
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=list(WORK), help=f"reproduce, or {list(WORK)}")
    rows = []
    with harness.released_checkout() as release, ThreadPoolExecutor(2) as pool:
        for name in parser.parse_args().work:
            if name == "reproduce":
                new, old = (3600 / reproduce_seconds(x) for x in (harness.CHECKOUT, release))
                name += ", an hour"
            else:
                with tempfile.TemporaryDirectory() as folder:
                    runs = [
                        pool.submit(harness.run_fresh, side, SCRIPT, WORK[name], folder, core=0)
                        for side in (harness.CHECKOUT, release)
                    ]
                    new, old = (run.result() for run in runs)
                name += ", seeds a second"
            rows.append({"work": name, "release": old, "now": new, "ratio": new / old})
            print(rows[-1], file=sys.stderr)
    harness.print_table(rows)


if __name__ == "__main__":
    main()
