"""ThresholdedLasso against loops that call scikit-learn each round, one process for each core.

All see the same contexts and noise, and every fit is held to about the same optimality condition.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
from sklearn.linear_model import Lasso
from threadpoolctl import threadpool_limits

import jsparserl as jsr
from benchmarks.harness import cores, print_table, seconds
from jsparserl.common import bits
from jsparserl.runs.rounds import round_keys, theta_key

LAM0 = 0.02
# scikit-learn stops on a duality gap. At this one its worst violation is 1% to 2% of the penalty.
TOLERANCE = 2e-4


def draws(bandit: Any, rounds: int, seeds: int) -> list[tuple[np.ndarray, ...]]:
    """Each seed's θ, contexts, noise and tie-breaking numbers, as `estimate_regret` draws them."""

    def one_round(key: Any, time: Any) -> Any:
        keys = round_keys(key, time)
        features = bandit.known.draw(keys.context).features
        return features, bits.normals(keys.noise, (1,))[0], bits.uniforms(keys.arm, (1,))[0]

    def one_seed(index: Any) -> Any:
        key = jax.random.fold_in(bits.as_key(0), index)
        shown = jax.vmap(partial(one_round, key))(np.arange(rounds))
        return bandit.draw_theta(theta_key(key)), *shown

    arrays = jax.jit(jax.vmap(one_seed))(np.arange(seeds))
    return list(zip(*(np.asarray(array, float) for array in arrays), strict=True))


def loop(
    seed: tuple[np.ndarray, ...],
    warm: bool,
    lam0: float = LAM0,
    tol: float = TOLERANCE,
    audit: bool = False,
) -> tuple[np.ndarray, float]:
    """The cumulative regret and, under `audit`, the worst violation as a share of the penalty."""
    theta, contexts, noise, ties = seed
    rounds, _, dim = contexts.shape
    X, y, gaps = np.zeros((rounds, dim)), np.zeros(rounds), np.zeros(rounds)
    model = Lasso(fit_intercept=False, warm_start=warm, tol=tol, max_iter=1_000_000)
    weights, worst = np.zeros(dim), 0.0
    for t, arms in enumerate(contexts, start=1):
        scores, means = arms @ weights, arms @ theta
        best = np.flatnonzero(scores == scores.max())
        arm = best[int(ties[t - 1] * len(best))]
        gaps[t - 1] = means.max() - means[best].mean()
        X[t - 1], y[t - 1] = arms[arm], means[arm] + noise[t - 1]

        model.alpha = alpha = lam0 * np.sqrt(2 * np.log(max(t, 2)) * np.log(dim) / t)
        coef = model.fit(X[:t], y[:t]).coef_
        kept = np.abs(coef) > 4 * alpha
        kept &= np.abs(coef) > 4 * alpha * np.sqrt(kept.sum())
        weights = np.zeros(dim)
        weights[kept] = np.linalg.lstsq(X[:t, kept], y[:t])[0]
        if audit:
            slope = X[:t].T @ (X[:t] @ coef - y[:t]) / (t * alpha)
            worst = max(worst, (np.abs(slope + np.sign(coef)) - (coef == 0)).max())
    return np.cumsum(gaps), worst


def _timed_loop(seed: tuple[np.ndarray, ...], warm: bool) -> tuple[float, float]:
    with threadpool_limits(1):
        start = time.process_time()
        return loop(seed, warm)[0][-1], time.process_time() - start


def main() -> None:
    """Prints seeds per second, without compilation or the start of processes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer seeds")
    shared, ours = (
        (cores(), 8 * cores()) if parser.parse_args().quick else (12 * cores(), 128 * cores())
    )
    bandit, rounds = jsr.envs.gaussian_bandit(arms=2, dim=200, sparsity=5), 500

    agent = jsr.agents.ThresholdedLasso(LAM0)
    run = partial(jsr.estimate_regret, bandit, agent, rounds, batch_size=8, progress=False)
    first = seconds(partial(run, 8))
    start, cpu = time.perf_counter(), time.process_time()
    result = run(ours)
    rate, cpu = ours / (time.perf_counter() - start), (time.process_time() - cpu) / ours

    def row(name: str, own_rate: float, own_cpu: float, regret: Any, violation: str) -> Any:
        return {
            "implementation": name,
            "seeds/s": own_rate,
            "jsparserl's lead": rate / own_rate,
            "CPU ms a seed": 1000 * own_cpu,
            f"mean regret of the first {shared} seeds": float(np.mean(regret[:shared])),
            "worst violation/λ": violation,
        }

    certified = f"≤ 1% in all but {result.unconverged.sum()} fits"
    rows, seeds = (
        [row("jsparserl", rate, cpu, result.final, certified)],
        draws(bandit, rounds, shared),
    )
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(_timed_loop, warm=False), seeds[: cores()]))  # start every worker
        for name, warm in (("scikit-learn", False), ("scikit-learn, warm starts", True)):
            start = time.perf_counter()
            regret, cpus = zip(*pool.map(partial(_timed_loop, warm=warm), seeds), strict=True)
            own_rate = shared / (time.perf_counter() - start)
            with threadpool_limits(1):
                violation = f"{loop(seeds[0], warm, audit=True)[1]:.1%} in the first seed"
            rows.append(row(name, own_rate, float(np.mean(cpus)), regret, violation))
    print_table(rows)
    print(f"\nThe first call, with compilation, took {first:.1f} s.")


if __name__ == "__main__":
    main()
