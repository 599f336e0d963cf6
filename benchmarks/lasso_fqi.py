"""Lasso-FQI in seeds per second, against NumPy with the fastest of three Lasso libraries.

Both sides use every core, float32, and the same stopping rule, which is checked in float64.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

import jsparserl as jsr
from benchmarks import numpy_fqi
from benchmarks.harness import cores, print_table, race, seconds, timed
from jsparserl import fitted_q

EPISODES = 10**7
BASELINE_SECONDS = 2


class Workload(NamedTuple):
    sizes: tuple[int, int, int, int]  # S, A, d, s
    explore: int
    lam: float
    seeds: int
    target: float | None = None
    features: str = "signs"


WORKLOADS = {
    "small": Workload((8, 16, 64, 3), 400, 0.1, 65_536, 50),
    "standard": Workload((16, 128, 512, 5), 2000, 0.08, 8192, 40),
    "wide": Workload((16, 512, 4096, 5), 1000, 0.12, 1024, 12),
    "standard, N1 = 1e6": Workload((16, 128, 512, 5), 10**6, 0.004, 256, 5),
    "another size": Workload((24, 48, 1000, 8), 3000, 0.07, 4096),
    "real-valued": Workload((16, 128, 512, 5), 2000, 0.08, 8192, features="real"),
    "correlated": Workload((16, 128, 512, 5), 2000, 0.08, 4096, features="correlated"),
    "dense solutions": Workload((16, 128, 512, 5), 2000, 0.01, 1024),
}


def build(workload):
    mdp = jsr.envs.random_sparse(
        *workload.sizes, correlation=0.5 * (workload.features == "correlated")
    )
    if workload.features != "real":
        return mdp
    sizes = np.random.default_rng(0).uniform(0.2, 1, mdp.features.shape)
    sizes[..., 0] = 1
    return jsr.envs.from_arrays(
        None, mdp.rewards, 4, mdp.features * sizes, mdp.initial, psi=mdp.psi
    )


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


def product_rate():
    """The machine's float32 matrix-product rate on all cores, in FLOP/s."""
    matrix = jax.numpy.ones((2048, 2048))
    product = jax.jit(lambda x: jax.numpy.matmul(x, x, precision="highest"))
    return 2 * 2048**3 / timed(lambda: product(matrix), repeats=5)[0]


def compare(name, workload, pool, barrier):
    mdp, agent = build(workload), jsr.agents.LassoFQI(workload.explore, workload.lam)
    library, tol, their_violation = pool.submit(fastest_library, workload).result()

    def theirs():
        task = baseline_rate, workload, library, tol, barrier
        return sum(worker.result() for worker in [pool.submit(*task) for _ in range(cores())])

    def run():
        result = jsr.estimate_regret(mdp, agent, EPISODES, workload.seeds, progress=False)
        assert not result.unconverged.any()

    jax.clear_caches()  # workloads of one shape would share a compilation
    first = seconds(run)
    rates, flops = race(lambda: workload.seeds / seconds(run), theirs), product_rate()
    violation = our_violation(mdp, workload)
    assert violation <= 0.01
    floor = (mdp.horizon - 1) * 2 * 2 * mdp.rewards.size * mdp.dim / flops
    return {
        "workload": name,
        "jsparserl, seeds/s": rates.first,
        "baseline, seeds/s": rates.second,
        "library": library,
        "ratio": rates.ratio,
        "target": workload.target or "",
        "compile, s": first - workload.seeds / rates.first,
        "GFLOP/s": flops / 1e9,
        "two products a fit, seeds/s": 1 / floor,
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
