"""Lasso-FQI in seeds per second, against NumPy with the fastest of three Lasso libraries.

Both sides use every core, float32, and the same stopping rule, which is checked in float64.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
from threadpoolctl import threadpool_limits

import jsparserl as jsr
from benchmarks import numpy_fqi
from benchmarks.harness import cores, print_table, race, seconds
from jsparserl import fitted_q

EPISODES = 10**7
BASELINE_SECONDS = 2


class Workload(NamedTuple):
    sizes: tuple[int, int, int, int]  # S, A, d, s
    explore: int
    lam: float
    seeds: int
    kind: str = "signs"


WORKLOADS = {
    "small": Workload((8, 16, 64, 3), 400, 0.1, 32_768, "continuous"),
    "standard": Workload((16, 128, 512, 5), 2000, 0.08, 4096, "continuous"),
    "wide": Workload((16, 512, 4096, 5), 1000, 0.12, 128, "continuous"),
    "long": Workload((16, 128, 512, 5), 10**6, 0.004, 256),
    "another size": Workload((24, 48, 1000, 8), 3000, 0.07, 2048),
    "real-valued": Workload((16, 128, 512, 5), 2000, 0.08, 4096, "real"),
    "correlated": Workload((16, 128, 512, 5), 2000, 0.08, 4096, "correlated"),
    "dense": Workload((16, 128, 512, 5), 2000, 0.01, 256),
}


def build(workload):
    mdp = jsr.envs.random_sparse(*workload.sizes, correlation=0.5 * (workload.kind == "correlated"))
    random, rewards, features = np.random.default_rng(0), mdp.rewards, mdp.features
    if workload.kind == "continuous":
        rewards = 0.8 * (rewards > 0.5) + random.uniform(0, 0.2, rewards.shape)
        return jsr.envs.from_arrays(mdp.transitions, rewards, 4, features, mdp.initial)
    if workload.kind == "real":
        sizes = random.uniform(0.2, 1, features.shape)
        sizes[..., 0] = 1
        return jsr.envs.from_arrays(None, rewards, 4, features * sizes, mdp.initial, psi=mdp.psi)
    return mdp


def make_peer(workload):
    tables = numpy_fqi.Tables.of(build(workload))
    merge = workload.explore > 10 * tables.rewards.size
    return numpy_fqi.NumpyFQI(tables, workload.explore, workload.lam, EPISODES, merge)


def seeds_per_second(peer, model, duration):
    start, done = time.perf_counter(), 0
    while time.perf_counter() - start < duration:
        peer.run(done, model)
        done += 1
    return done / (time.perf_counter() - start)


def fastest_library(workload):
    """Each library at the loosest tolerance that meets the stopping rule; then the fastest."""
    peer, candidates = make_peer(workload), []
    with threadpool_limits(1):
        for library in numpy_fqi.LIBRARIES:
            for tol in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7):
                model, violations = numpy_fqi.estimator(library, workload.lam, tol), []
                for seed in range(3):
                    peer.run(seed, model, violations)
                if max(violations) <= 0.01:
                    candidates.append((model, library, tol, max(violations)))
                    break
        rates = [[seeds_per_second(peer, model, 0.3) for model, *_ in candidates] for _ in range(5)]
    return candidates[np.argmax(np.median(rates, axis=0))][1:]


def baseline_rate(workload, library, tol, barrier):
    peer, model = make_peer(workload), numpy_fqi.estimator(library, workload.lam, tol)
    with threadpool_limits(1):
        peer.run(0, model)
        barrier.wait()
        return seeds_per_second(peer, model, BASELINE_SECONDS)


def our_violation(mdp, workload):
    """The same solver in float32 on the baseline's folds, checked in float64."""
    peer, rng = make_peer(workload), np.random.default_rng(0)
    counts = np.zeros((mdp.horizon, *peer.rows.shape))
    for fold in counts:
        np.add.at(fold, peer.fold(rng), 1)
    folds = counts.reshape(mdp.horizon, *mdp.transitions.shape)
    learned, worst = jax.device_get(jax.jit(fitted_q)(mdp.known, folds, workload.lam)), 0.0
    for stage, fold in enumerate(counts[:-1]):
        visits = fold.sum(axis=1)
        y = fold @ np.clip(learned.values[stage + 1], 0, mdp.horizon) / np.maximum(visits, 1)
        coef = learned.weights[stage]
        worst = max(worst, numpy_fqi.violation(peer.tables.features, y, coef, workload.lam, visits))
    return worst


def compare(name, workload, pool, barrier):
    mdp, agent = build(workload), jsr.agents.LassoFQI(workload.explore, workload.lam)
    library, tol, their_violation = pool.submit(fastest_library, workload).result()

    def theirs():
        task = baseline_rate, workload, library, tol, barrier
        return sum(worker.result() for worker in [pool.submit(*task) for _ in range(cores())])

    def run():
        result = jsr.estimate_regret(mdp, agent, EPISODES, workload.seeds, progress=False)
        assert not result.unconverged.any()

    with mock.patch.dict(os.environ, JSPARSERL_CACHE="off"):
        jax.clear_caches()  # workloads of one shape would share their traces
        first = seconds(run)
    run()
    rates = race(lambda: workload.seeds / seconds(run), theirs, rounds=3)
    violation, wait = our_violation(mdp, workload), first - workload.seeds / rates.first
    assert violation <= 0.01
    return {
        "workload": name,
        "jsparserl, seeds/s": rates.first,
        "baseline, seeds/s": rates.second,
        "library": library,
        "ratio": rates.ratio,
        "compile, s": wait,
        "ahead from, seeds": wait / (1 / rates.second - 1 / rates.first),
        "violation/λ, ours": violation,
        "theirs": their_violation,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="WORKLOAD")
    names = parser.parse_args().workloads
    context = multiprocessing.get_context("spawn")  # forking after JAX has started hangs
    with context.Manager() as manager, ProcessPoolExecutor(cores(), context) as pool:
        barrier = manager.Barrier(cores())
        print_table([compare(name, WORKLOADS[name], pool, barrier) for name in names])


if __name__ == "__main__":
    main()
