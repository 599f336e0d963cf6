"""Episodes a second of the cited learners against NumPy, exact regret included.

The MDP is `envs.chain()`: 5 states, 2 actions, H = 10 and one-hot features, for which both sides
keep a diagonal Λ. The last row rotates the features, so that both need the d×d matrices and
float64; the others run in float32. NumPy is vectorised over seeds, at the fastest of a few batch
sizes, with one process for each core.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import jsparserl as jsr
from benchmarks import harness, rivals_numpy

EPISODES = 1000
NUMPY_BATCHES = 512, 2048, 8192
NUMPY_EPISODES = 2**16  # in one timing, over all of a batch's seeds: they all cost the same


def cases():
    """By each row's name: its MDP, agent, NumPy learner and seeds for a core."""
    mdp, agents = jsr.envs.chain(), jsr.agents
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((mdp.dim, mdp.dim)))[0]
    features = mdp.features @ rotation
    dense = jsr.envs.from_arrays(mdp.transitions, mdp.rewards, mdp.horizon, features)
    bonus, noise = 0.3, 0.2

    def plain(name, *parameters, dtype=np.float32):
        kind = getattr(rivals_numpy, name)
        return partial(kind, mdp.rewards, mdp.horizon, *parameters, dtype=dtype)

    return {
        "UCBVI": (mdp, agents.UCBVI(1.0), plain("UCBVI", 1.0), 512),
        "LSVIUCB": (mdp, agents.LSVIUCB(bonus), plain("LSVIUCB", bonus, bonus**2), 512),
        "RLSVI": (mdp, agents.RLSVI(noise), plain("RLSVI", noise, noise**2), 256),
        "QLearningUCB": (mdp, agents.QLearningUCB(1.0), plain("QLearningUCB", 1.0), 256),
        "PSRL": (mdp, agents.PSRL(), plain("PSRL", agents.PSRL.prior), 128),
        "dense-LSVIUCB": (
            dense,
            agents.LSVIUCB(bonus, ridge=bonus**2),
            plain("LSVIUCB", bonus, bonus**2, features, dtype=float),
            128,
        ),
    }


def numpy_run(learner, arrays, seeds, episodes, seed=0):
    """A batch's mean regret, and its episodes a second inside the worker."""
    with threadpool_limits(1):
        start = time.perf_counter()
        regrets = rivals_numpy.regret(learner(seeds=seeds), *arrays, episodes, seed)
        return regrets.mean(), seeds * episodes / (time.perf_counter() - start)


def compare(pool, name, mdp, agent, learner, seeds):
    arrays, cores = (mdp.transitions, mdp.rewards, mdp.initial, mdp.horizon), harness.cores()

    def numpy_runs(batch, episodes):
        task = partial(numpy_run, learner, arrays, batch, episodes)
        return np.transpose(list(pool.map(task, range(cores))))

    def numpy_rate(batch):
        return numpy_runs(batch, NUMPY_EPISODES // batch)[1].sum()

    def ours():
        return jsr.estimate_regret(mdp, agent, EPISODES, cores * seeds, progress=False).mean

    start, regret = time.perf_counter(), ours()
    first, batch = time.perf_counter() - start, max(NUMPY_BATCHES, key=numpy_rate)
    episodes = cores * seeds * EPISODES
    rates = harness.race(lambda: episodes / harness.seconds(ours), lambda: numpy_rate(batch), 3)
    return {
        "learner": name,
        "episodes/s": rates.first,
        "NumPy episodes/s": rates.second,
        "ratio": rates.ratio,
        "compilation, s": first - episodes / rates.first,
        "regret": regret,
        "NumPy regret": numpy_runs(16, EPISODES)[0].mean(),
    }


def main():
    parser, rows = argparse.ArgumentParser(description=__doc__), cases()
    parser.add_argument("--learners", nargs="+", choices=rows, default=list(rows))
    names = parser.parse_args().learners
    with ProcessPoolExecutor(harness.cores(), multiprocessing.get_context("spawn")) as pool:
        harness.print_table([compare(pool, name, *rows[name]) for name in names])
    print(f"\nRegret after {EPISODES:,} episodes.")


if __name__ == "__main__":
    main()
