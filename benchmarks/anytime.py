"""AnytimeLassoFQI against the worst signal, beside Algorithm 1 with its best single setting.

The anytime learner pools its data and refits its weights, so Algorithm 1 may do both too.
"""

import argparse
import itertools
import math

import numpy as np

import jsparserl as jsr
from benchmarks.harness import print_table
from jsparserl.agents import AnytimeLassoFQI, LassoFQI

SIZES = {"states": 8, "actions": 32, "dim": 64, "sparsity": 4, "horizon": 4}
EPISODES = 10 ** np.arange(4, 10)
COMPARED_AT = 10**8
# λ = multiple·√(2·log(2d)/N1). None is the default rule, which is near a multiple of 0.56.
MULTIPLES = (None, 0.0, 0.14, 0.28, 0.4, 0.56, 0.8, 1.12, 1.6, 2.24)
VARIANTS = [{"pool": pool, "refit": refit} for pool in (True, False) for refit in (True, False)]


def algorithm_1(length, multiple, variant):
    level = math.sqrt(2 * math.log(2 * SIZES["dim"]) / length)
    return LassoFQI(length, None if multiple is None else multiple * level, **variant)


def regret(mdp, agent, seeds, seed=0):
    return jsr.estimate_regret(mdp, agent, COMPARED_AT, seeds, seed, sampler="counts").mean


def best_against_worst(mdps, settings, seeds):
    """The exact minimax over the settings. One is dropped at the first signal that beats it."""
    order, best = list(mdps), (math.inf, None, None)
    for setting in settings:
        found = {}
        for halvings in order:
            found[halvings] = regret(mdps[halvings], algorithm_1(*setting), seeds)
            if found[halvings] >= best[0]:
                break
        worst = max(found, key=found.get)
        order.insert(0, order.pop(order.index(worst)))
        if found[worst] < best[0]:
            best = (found[worst], setting, worst)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few seeds and coarse grids")
    parser.add_argument("--instance", type=int, default=0, help="the MDPs' seed")
    parser.add_argument("--seeds", type=int, default=32)
    parser.add_argument(
        "--both-only", action="store_true", help="try Algorithm 1 only with pool and refit together"
    )
    options = parser.parse_args()
    seeds, step = (4, 4) if options.quick else (options.seeds, 1)
    mdps = {
        halvings: jsr.envs.random_sparse(**SIZES, signal=2.0**-halvings, seed=options.instance)
        for halvings in range(0, 21, step)
    }

    runs = [
        jsr.estimate_regret(mdp, AnytimeLassoFQI(), EPISODES[-1], seeds, checkpoints=EPISODES)
        for mdp in mdps.values()
    ]
    curves = np.array([run.curve.mean(axis=0) for run in runs])
    worst = curves.max(axis=0)
    print_table(
        [
            {
                "N": f"{episodes:.0e}",
                "worst regret": column.max(),
                "its signal": f"2^-{list(mdps)[column.argmax()]}",
                "over √N": column.max() / math.sqrt(episodes),
            }
            for episodes, column in zip(EPISODES, curves.T, strict=True)
        ]
    )
    exponent = np.polyfit(np.log(EPISODES), np.log(worst), 1)[0]
    print(f"\nFitted exponent: {exponent:.3f} ({seeds} seeds, {len(mdps)} signals)", flush=True)

    lengths = [round(10 ** (4 + k / 8)) for k in range(0, 21, step)]
    variants = VARIANTS[: 1 if options.both_only else None]
    # From the middle outwards, so that a good setting is found early.
    outwards = sorted(lengths, key=lambda n: abs(math.log(n / np.median(lengths))))
    settings = itertools.product(outwards, MULTIPLES[::step], variants)
    rival, (length, multiple, variant), halvings = best_against_worst(mdps, settings, seeds)
    if length in (lengths[0], lengths[-1]) or multiple == MULTIPLES[-1]:
        raise SystemExit(f"the best cell, N1 = {length} and {multiple}, is on the grid's edge")

    # Told that the signal is 1, Algorithm 1 can stop exploring early. Fresh seeds judge it,
    # and there are many, because one rare failure costs more than all of the exploring.
    brief = (LassoFQI(2**k, **variant) for k in range(3, 15) for variant in variants)
    short = min(brief, key=lambda agent: regret(mdps[0], agent, 16 * seeds))
    at, tuned = list(EPISODES).index(COMPARED_AT), algorithm_1(length, multiple, variant)
    cases = {
        f"worst (2^-{halvings} for Algorithm 1)": (worst[at], rival, tuned),
        "1, known": (curves[0, at], regret(mdps[0], short, 16 * seeds, 1), short),
    }
    print_table(
        [
            {
                f"signal, at N = {COMPARED_AT:.0e}": name,
                "AnytimeLassoFQI": ours,
                "Algorithm 1": theirs,
                "ratio": ours / theirs,
                "its best setting": agent,
            }
            for name, (ours, theirs, agent) in cases.items()
        ]
    )


if __name__ == "__main__":
    main()
