"""The bandit learners against plain NumPy and scikit-learn, which gets one process for each core.

Each side draws its own contexts, and holds its Lasso fits to about the same optimality condition.
"""

import argparse
import multiprocessing
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import jsparserl as jsr
from benchmarks import bandits_numpy
from benchmarks.harness import cores, print_table, race, seconds

USUAL = {"arms": 20, "dim": 100, "sparsity": 5, "correlation": 0.3, "noise": 0.5}
TWO_ARMS = {"arms": 2, "dim": 200, "sparsity": 5, "correlation": 0.7, "noise": 1.0}


class Work(NamedTuple):
    parameters: dict[str, float]
    seeds: int  # of ours, for each core
    # scikit-learn stops on a duality gap. At this one its worst violation is 1% of λ or more.
    tolerance: float = 1e-4
    bandit: dict[str, Any] = USUAL
    rounds: int = 1000


WORK = {
    "SALasso": Work({"lam0": 0.4}, 64),
    "DRLasso": Work({"explore": 1.0, "lam0": 0.5, "clip": 3.0}, 64, 3e-4),
    "LassoBandit": Work({"q": 1, "h": 5.0, "lam1": 0.05, "lam2": 0.05}, 8),
    "LinTS": Work({"v": 0.5}, 64),
    "LinUCB": Work({"bonus": 0.5}, 64),
    "ThresholdedLasso": Work({"lam0": 0.02}, 32, 2e-4, TWO_ARMS, 500),
}


def numpy_seed(name: str, seed: int, audit: bool = False) -> float:
    """One seed's regret or, under `audit`, its fits' worst violation as a share of the penalty."""
    work, violations = WORK[name], [0.0]
    draws = bandits_numpy.gaussian_draws(seed, work.rounds, **work.bandit)
    learner = getattr(bandits_numpy, name)(draws.arms.shape, work.tolerance, **work.parameters)
    learn = learner.learn

    def audited(*arguments: Any) -> None:
        learn(*arguments)
        violations.append(learner.lasso.violation())

    if audit and hasattr(learner, "lasso"):
        learner.learn = audited
    regret = bandits_numpy.play(learner, draws)[-1]
    return max(violations) if audit else regret


def _one_thread() -> None:
    threadpool_limits(1)


def compare(name: str, pool: Executor) -> dict[str, Any]:
    """Seeds a second, without compilation or the start of processes."""
    work, results, regrets = WORK[name], [], []
    bandit, agent = jsr.envs.gaussian_bandit(**work.bandit), getattr(jsr.agents, name)
    run = partial(jsr.estimate_regret, bandit, agent(**work.parameters), work.rounds)

    def ours(seeds: int = work.seeds * cores()) -> float:
        return seeds / seconds(lambda: results.append(run(seeds, progress=False)))

    def theirs(seeds: int = 4 * cores()) -> float:
        fresh = range(len(regrets), len(regrets) + seeds)
        return seeds / seconds(lambda: regrets.extend(pool.map(partial(numpy_seed, name), fresh)))

    first = seconds(ours)
    violations = list(pool.map(partial(numpy_seed, name, audit=True), range(cores())))
    rates = race(ours, theirs, rounds=3)
    return {
        "learner": name,
        "seeds/s": rates.first,
        "NumPy": rates.second,
        "ratio": rates.ratio,
        "first call, s": first,
        "regret": _mean(results[-1].final),
        "NumPy's regret": _mean(regrets),
        "unconverged fits": int(results[-1].unconverged.sum()),
        "NumPy's worst violation/λ": f"{max(violations):.1%}",
    }


def _mean(values: Any) -> str:
    return f"{np.mean(values):,.0f} ± {2 * np.std(values) / np.sqrt(len(values)):,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("learners", nargs="*", default=list(WORK), help=f"of {list(WORK)}")
    names = parser.parse_args().learners
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn"), _one_thread) as pool:
        print_table([compare(name, pool) for name in names])


if __name__ == "__main__":
    main()
