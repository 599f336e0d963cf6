"""The bandit learners against plain NumPy and scikit-learn.

Each side draws its own contexts, and holds its Lasso fits to about the same optimality condition.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

import jsparserl as jsr
from benchmarks import bandits_numpy
from benchmarks.harness import Contest

USUAL = {"arms": 20, "dim": 100, "sparsity": 5, "correlation": 0.3, "noise": 0.5}
TWO_ARMS = {"arms": 2, "dim": 200, "sparsity": 5, "correlation": 0.7, "noise": 1.0}


class Work(NamedTuple):
    parameters: dict[str, float]
    seeds: int  # of ours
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


def contest(name: str) -> Contest:
    work, results, regrets = WORK[name], [], []
    bandit, agent = jsr.envs.gaussian_bandit(**work.bandit), getattr(jsr.agents, name)

    def ours() -> int:
        run = partial(jsr.estimate_regret, bandit, agent(**work.parameters), work.rounds)
        results.append(run(work.seeds, progress=False))
        return work.seeds

    def theirs() -> int:
        regrets.append(numpy_seed(name, len(regrets)))
        return 1

    def agreement() -> str:
        means = f"regrets of {_mean(results[-1].final)} and {_mean(regrets)}"
        return f"{means}; the peer's violation is {numpy_seed(name, 0, audit=True):.1%} of λ"

    return Contest(ours, theirs, "seeds", "NumPy and scikit-learn", agreement)


def _mean(values: Any) -> str:
    return f"{np.mean(values):,.0f} ± {2 * np.std(values) / np.sqrt(len(values)):,.0f}"


CONTESTS = {name: partial(contest, name) for name in WORK}
