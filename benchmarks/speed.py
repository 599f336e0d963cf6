"""jsparserl against a hand-written script on every path: python -m benchmarks.speed [WORD…].

Each row runs in a fresh process on one core, with nothing cached. The two sides take turns, and
count CPU time. "First call" is how much longer than a later one it took: tracing and compiling.
"""

import argparse
import json
import sys
import time
import warnings

from threadpoolctl import threadpool_limits

from benchmarks import bandits, lasso_fqi, offline, pooled, rivals, shared_lasso, simulator
from benchmarks.harness import print_table, race, rate, run_fresh

MODULES = lasso_fqi, simulator, pooled, shared_lasso, offline, rivals, bandits
CONTESTS = {name: build for module in MODULES for name, build in module.CONTESTS.items()}


def measure(name):
    """Prints one row as JSON."""
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        contest, start = CONTESTS[name](), time.process_time()
        amount, first = contest.ours(), time.process_time() - start
        rates = race(lambda: rate(contest.ours), lambda: rate(contest.theirs), rounds=3)
        row = {"work": name, "unit": contest.unit, "a second": rates.first}
        row |= {"peer": contest.peer, "its rate": rates.second, "ratio": rates.ratio}
        row |= {"first call, s": first - amount / rates.first, "agreement": contest.agreement()}
    print(json.dumps(row))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help=f"only rows that hold one, of {list(CONTESTS)}")
    words, rows = parser.parse_args().words or [""], []
    for name in (name for name in CONTESTS if any(word in name for word in words)):
        rows.append(run_fresh("import sys, benchmarks.speed as s; s.measure(sys.argv[1])", name))
        print(*rows[-1].values(), sep=" | ", file=sys.stderr)
    print_table(rows)


if __name__ == "__main__":
    main()
