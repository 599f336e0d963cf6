"""How often `offline.evaluate`'s 95% interval holds the true value, over independent logs.

The kinds of log are in `offline_kinds`. On each log, with the defaults:

- A fixed policy is evaluated. Its interval's mean width is compared with that of least-squares
  temporal differences on the true features, where overlap is good and there are such features.
- A policy is learned, and evaluated on that same log.
- That policy is compared with the logged one. A claim is an interval for the gain that is above 0,
  and it is false if the true gain is not.
"""

import argparse
import time
import warnings

import numpy as np

from benchmarks.offline_kinds import KINDS, acting, correct_model
from jsparserl import offline


def trial(kind, seed, fixed_truth, logged_truth):
    log, task = kind.log(seed), (kind.discount, kind.horizon)
    fit = offline.fitted_q(log, *task, resamples=0)
    fixed, learned, logged = (offline.evaluate(log, x, *task) for x in (kind.policy, fit, "logged"))
    truth, gain = kind.truth(acting(kind, fit)), learned.difference(logged).interval()[0]

    def covers(value, truth):
        return value.interval()[0] <= truth <= value.interval()[1]

    return {
        "fixed": covers(fixed, fixed_truth),
        "learned": covers(learned, truth),
        "logged": covers(logged, logged_truth),
        "error": fixed.mean - fixed_truth,
        "width": np.ptp(fixed.interval()),
        "best width": 2 * 1.96 * correct_model(kind, log)[1] if kind.has_overlap else np.nan,
        "learned error": learned.mean - truth,
        "learned width": np.ptp(learned.interval()),
        "gain": truth - logged_truth,
        "claim": gain > 0,
        "false claim": gain > 0 and truth <= logged_truth,
    }


def measure(kind, seeds):
    """The mean of each figure over the logs."""
    truths = kind.truth(lambda x, _: kind.policy(x), 20), kind.truth(kind.logging, 20)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", offline.CoverageWarning)
        trials = [trial(kind, seed, *truths) for seed in seeds]
    return {name: np.mean([x[name] for x in trials]) for name in trials[0]}


def costs():
    """CPU seconds of a second call, so that they show the growth with rows and actions."""
    for rows, actions in (5000, 4), (20_000, 4), (20_000, 40):
        kind = KINDS["curved"]()
        kind.episodes, kind.actions = rows // kind.steps, actions
        kind.logging = lambda x, step, actions=actions: np.full((len(x), actions), 1 / actions)
        kind.following = lambda random, x, a, plain=kind.following: plain(random, x, a % 2)
        log, row = kind.log(0), {"Rows": rows, "Actions": actions}
        for _ in range(2):
            start = time.process_time()
            fit = offline.fitted_q(log, kind.discount)
            row["Fit"] = time.process_time() - start
            for name, policy in ("A fixed policy", "uniform"), ("The fit, on its own log", fit):
                start = time.process_time()
                offline.evaluate(log, policy, kind.discount)
                row[f"{name}, over the fit"] = (time.process_time() - start) / row["Fit"]
        yield row


def sepsis_policies(seeds):
    """What the default fit is worth, exactly, with a log of 4,000 patients."""
    kind = KINDS["sepsis"]()
    kind.episodes = 4000
    fits = (offline.fitted_q(kind.log(seed), horizon=20, resamples=0) for seed in seeds)
    values = [kind.truth(acting(kind, fit)) for fit in fits]
    figures = {
        "Clinicians": kind.truth(kind.logging),
        "Mean": np.mean(values),
        "Worst": min(values),
    }
    return {name: f"{value:.3f}" for name, value in figures.items()}


def main():
    from benchmarks.harness import print_table

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--kinds", nargs="+", default=list(KINDS), choices=KINDS)
    parser.add_argument("--costs", action="store_true", help="time it instead")
    parser.add_argument("--policies", action="store_true", help="judge fits on ICU-Sepsis instead")
    arguments, rows = parser.parse_args(), []
    seeds = arguments.first_seed + np.arange(arguments.logs)
    if arguments.policies:
        return print_table([sepsis_policies(seeds)])
    if arguments.costs:
        return print_table(list(costs()))
    for name in arguments.kinds:
        found = measure(KINDS[name](), seeds)
        ratio = found["width"] / found["best width"]
        rows.append(
            {"Log": name}
            | {f"Covers {x}": f"{found[x]:.0%}" for x in ("fixed", "learned", "logged")}
            | {
                "Width": "" if np.isnan(ratio) else f"{ratio:.2f}×",
                "True gain": f"{found['gain']:.3f}",
            }
            | {"Claims": f"{found['claim']:.0%}", "False claims": f"{found['false claim']:.0%}"}
        )
    print_table(rows)


if __name__ == "__main__":
    main()
