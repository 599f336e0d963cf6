"""Whole Lasso-FQI runs on sampled counts, beside the release, on one core in fresh processes."""

import argparse

from benchmarks import harness

# S, A, d and the seeds in a run.
SHAPES = {"standard": (16, 128, 512, 32), "small": (8, 16, 64, 512), "tall": (48, 8, 64, 32)}
LENGTHS = 10**6, 10**9, 10**12

SCRIPT = f"""
import json, sys, time
import jsparserl as jsr

*sizes, seeds = map(int, sys.argv[1:])
mdp = jsr.envs.random_sparse(*sizes)

def seconds(length):
    start = time.perf_counter()
    agent = jsr.agents.LassoFQI(length, 4 / length**0.5)
    jsr.estimate_regret(mdp, agent, 10 * length, seeds, sampler="counts", progress=False)
    return time.perf_counter() - start

first = seconds({LENGTHS[0]})
print(json.dumps([first] + [1e3 * min(seconds(n), seconds(n)) / seeds for n in {LENGTHS}]))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    measures = ["first call, s", *(f"ms a seed at N1 = {length:.0e}" for length in LENGTHS)]
    shapes, rows = parser.parse_args().shapes, []
    with harness.released_checkout() as release:
        for shape in shapes:
            theirs = harness.run_fresh(release, SCRIPT, *SHAPES[shape])
            ours = harness.run_fresh(harness.CHECKOUT, SCRIPT, *SHAPES[shape])
            rows += [
                {"shape": shape, "measure": name, "release": old, "now": new, "ratio": old / new}
                for name, old, new in zip(measures, theirs, ours, strict=True)
            ]
    harness.print_table(rows)


if __name__ == "__main__":
    main()
