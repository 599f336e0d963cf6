"""Lasso-FQI in seeds per second, against NumPy with the fastest of three Lasso libraries.

Both sides use float32 and the same stopping rule, which is checked in float64.
"""

import itertools
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

import jsparserl as jsr
from benchmarks import numpy_fqi
from benchmarks.harness import Contest, rate
from jsparserl import fitted_q

EPISODES = 10**7


class Workload(NamedTuple):
    sizes: tuple[int, int, int, int]  # S, A, d, s
    explore: int
    lam: float
    seeds: int
    kind: str = "signs"


WORKLOADS = {
    "small": Workload((8, 16, 64, 3), 400, 0.1, 8192, "continuous"),
    "standard": Workload((16, 128, 512, 5), 2000, 0.08, 1024, "continuous"),
    "wide": Workload((16, 512, 4096, 5), 1000, 0.12, 128, "continuous"),
    "long": Workload((16, 128, 512, 5), 10**6, 0.004, 64),
    "another size": Workload((24, 48, 1000, 8), 3000, 0.07, 512),
    "real-valued": Workload((16, 128, 512, 5), 2000, 0.08, 1024, "real"),
    "correlated": Workload((16, 128, 512, 5), 2000, 0.08, 1024, "correlated"),
    "dense": Workload((16, 128, 512, 5), 2000, 0.01, 64),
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


def seeds_of(peer, model):
    """A function that runs one more seed."""
    seeds = itertools.count()
    return lambda: peer.run(next(seeds), model) is not None


def fastest_library(workload):
    """Each library at the loosest tolerance that meets the stopping rule; then the fastest."""
    peer, candidates = make_peer(workload), []
    for library in numpy_fqi.LIBRARIES:
        for tol in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7):
            model, violations = numpy_fqi.estimator(library, workload.lam, tol), []
            for seed in range(3):
                peer.run(seed, model, violations)
            if max(violations) <= 0.01:
                candidates.append((seeds_of(peer, model), library, max(violations)))
                break
    return max(candidates, key=lambda candidate: rate(candidate[0], 0.4))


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


def contest(workload):
    mdp, agent = build(workload), jsr.agents.LassoFQI(workload.explore, workload.lam, pool=False)
    theirs, library, their_violation = fastest_library(workload)

    def ours():
        result = jsr.estimate_regret(mdp, agent, EPISODES, workload.seeds, progress=False)
        assert not result.unconverged.any()
        return workload.seeds

    def agreement():
        violation = our_violation(mdp, workload)
        assert violation <= 0.01
        return f"violations of {violation:.2%} and {their_violation:.2%} of λ"

    return Contest(ours, theirs, "seeds", f"NumPy and {library}", agreement)


CONTESTS = {f"table, {name}": partial(contest, work) for name, work in WORKLOADS.items()}
