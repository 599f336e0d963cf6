"""The wait for a first result and for each edit after it, beside the release.

Every figure is wall time on one core, in a fresh process, counted after `import jax`.
"""

import argparse
import tempfile

import numpy as np

from benchmarks import harness

# S, A, d, s, N1 and λ.
SHAPES = {
    "standard": (16, 128, 512, 5, 2000, 0.08),
    "small": (8, 16, 64, 3, 400, 0.1),
    "another size": (24, 48, 1000, 8, 3000, 0.07),
}

SCRIPT = """
import json, sys, time
import jax

(states, actions, dim, sparsity, explore, lam), edits = json.loads(sys.argv[1])
times, start = {}, time.perf_counter()
import jsparserl as jsr

def wait(name, seeds=256, lam=lam, dim=dim, **options):
    global start
    mdp = jsr.envs.random_sparse(states, actions, dim, sparsity)
    agent = jsr.agents.LassoFQI(explore, lam)
    jsr.estimate_regret(mdp, agent, 20_000, seeds, progress=False, **options)
    times[name], start = time.perf_counter() - start, time.perf_counter()

wait("first")
if edits:
    for seeds in (300, 24, 100):
        wait(f"{seeds} seeds", seeds)
    for record in ("weights", "weight_error"):
        wait(f"record={record}", record=record)
    wait("default λ", lam=None)
    wait("another d", dim=dim * 3 // 4)
print(json.dumps(times))
"""

TRANSITIONS = """
import json, time
import jax, numpy as np
import jsparserl as jsr

def seconds(states):
    mdp, rng = jsr.envs.random_sparse(states, 8, 64, 3), np.random.default_rng(0)
    data = jsr.Transitions(*(rng.integers(size, size=(4, 5000)) for size in (states, 8, states)))
    times = []
    for _ in range(6):
        start = time.perf_counter()
        jax.block_until_ready(jsr.fitted_q(mdp.known, data, 0.1))
        times.append(time.perf_counter() - start)
    return min(times)

print(json.dumps([1e3 * seconds(120), 1e3 * seconds(1200)]))
"""


def compare(name, release):
    def run(checkout, edits, **variables):
        return harness.run_fresh(checkout, SCRIPT, f"[{list(SHAPES[name])}, {edits}]", **variables)

    with tempfile.TemporaryDirectory() as cache:
        ours = run(harness.CHECKOUT, 1, XDG_CACHE_HOME=cache)
        theirs = run(release, 0)["first"]
        again = np.median(
            [run(harness.CHECKOUT, 0, XDG_CACHE_HOME=cache)["first"] for _ in range(3)]
        )
    first = ours.pop("first")
    return {
        "shape": name,
        "release, s": theirs,
        "first, s": first,
        "sooner": theirs / first,
        "second process, s": float(again),
        "sooner than the release's first": float(theirs / again),
        **{f"{edit}, share of first": wait / first for edit, wait in ours.items()},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--transitions", action="store_true", help="also time fitted_q on them")
    arguments = parser.parse_args()
    with harness.released_checkout() as release:
        if arguments.shapes:
            harness.print_table([compare(name, release) for name in arguments.shapes])
        if arguments.transitions:
            for label, checkout in (("release", release), ("now", harness.CHECKOUT)):
                few, many = harness.run_fresh(checkout, TRANSITIONS)
                print(f"{label}: {few:.1f} ms with 120 states, {many:.1f} ms with 1,200")


if __name__ == "__main__":
    main()
