"""A CartPole seed of SparseQ: its time against NumPy's and with 1,000 distractors, and its memory.

Run it on one core, as `OMP_NUM_THREADS=1 taskset -c 0 python -m benchmarks.raw.speed`.
"""

import resource
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

import jsparserl as jsr
from benchmarks.raw import in_numpy
from benchmarks.raw.tasks import TASKS


def timed(run, seeds):
    started = time.process_time()
    returns = [run(seed) for seed in seeds]
    return (time.process_time() - started) / len(returns), np.mean(returns)


def ours(distractors):
    env = jsr.envs.with_distractors(TASKS["CartPole"].build(), distractors)
    options = {"rollouts": 32, "record": "gap", "progress": False}
    return lambda seed: jsr.estimate_return(
        env, jsr.agents.SparseQ(), 100, 1, first_seed=seed, **options
    ).records["gap"][0]


def resident_megabytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() / 1e6


def peak_while(run):
    """The most that the process grows while the compiled run works, in MB, on Linux."""
    before = peak = resident_megabytes()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run, 99)
        while not running.done():
            peak = max(peak, resident_megabytes())
            time.sleep(0.002)
    return before, peak


def main():
    narrow = ours(100)
    first = timed(narrow, [0])[0]
    before, peak = peak_while(narrow)
    (own, value), (peer, peers_value) = (timed(x, range(1, 5)) for x in (narrow, in_numpy.run))
    print(f"JAX {jax.__version__}; the first seed, with compiling: {first:.1f} s")
    print(f"SparseQ: {own:.2f} s a seed, return {value:.0f}")
    print(f"NumPy: {peer:.2f} s a seed, return {peers_value:.0f}; ratio {own / peer:.2f}")
    print(f"memory: the process grows from {before:.0f} to {peak:.0f} MB during a seed")
    timed(wide := ours(1000), [0])
    print(f"1,000 distractors: {timed(wide, [1])[0] / own:.1f} times as long as 100")


if __name__ == "__main__":
    main()
