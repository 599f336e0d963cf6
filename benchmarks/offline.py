"""Lasso fitted Q-iteration on a log of 100,000 rows and 1,000 columns, against scikit-learn.

Each side runs in a fresh process on one core, with nothing cached, and is timed from the arrays to
the fit. The log is the noisy chain's. The peer is the same iteration: the same λ from a refit on
the support, the same stopping rule, and a warm-started `Lasso` for each action. It works in
float32, skips input checks, and computes values from the selected columns alone. It fits once in a
step, where jsparserl fits twice. A second peer is also handed each action's Gram matrix.
"""

import argparse
import json
import resource
import time

import numpy as np

ROWS, COLUMNS, DISCOUNT = 100_000, 1000, 0.9


def chain_log():
    """States, actions, rewards and next states, from uniform play in uniform states."""
    random = np.random.default_rng(0)
    places, actions = random.integers(20, size=ROWS), random.integers(2, size=ROWS)
    moves = (2 * actions - 1) * np.where(random.random(ROWS) < 0.9, 1, -1)

    def features(places):
        bumps = np.exp(-((places[:, None] - np.linspace(0, 20, 5)) ** 2) / 50)
        states = random.standard_normal((ROWS, COLUMNS))
        states[:, :5] = bumps / bumps.sum(axis=1, keepdims=True)
        return states

    return (
        features(places),
        actions,
        1.0 * (places % 19 == 0),
        features((places + moves).clip(0, 19)),
    )


def ours():
    from jsparserl.offline import fitted_q, from_arrays

    return lambda *log: fitted_q(from_arrays(*log), DISCOUNT).q_values


def peer(gram):
    from sklearn.linear_model import Lasso

    from jsparserl.offline.fitting.iteration import TOLERANCE

    def fit(states, actions, rewards, next_states):
        groups = []
        for action in (0, 1):
            X = np.asfortranarray(states[actions == action], np.float32)
            centre, scale = X.mean(axis=0), X.std(axis=0)
            X -= centre
            X /= scale
            model = Lasso(fit_intercept=False, warm_start=True, copy_X=False, tol=3e-3)
            model.precompute, model.coef_ = gram and X.T @ X, np.zeros(COLUMNS, np.float32)
            groups.append((actions == action, X, centre, scale, model))
        weights, intercepts, values = np.zeros((COLUMNS, 2)), np.zeros(2), np.zeros(ROWS)

        def q_values(states):
            kept = np.flatnonzero(weights.any(axis=1))
            return states[:, kept] @ weights[kept] + intercepts

        for _ in range(300):
            targets, squares = rewards + DISCOUNT * values, 0
            centred = [(targets[x] - targets[x].mean()).astype(np.float32) for x, *_ in groups]
            for y, (_, X, _, _, model) in zip(centred, groups, strict=True):
                kept = X[:, model.coef_ != 0].astype(float)
                squares += np.sum((y - kept @ np.linalg.lstsq(kept.T @ kept, y @ kept)[0]) ** 2)
            for action, (own, X, centre, scale, model) in enumerate(groups):
                level = squares / ROWS * 2 * np.log(4 * COLUMNS) / len(X)
                model.alpha = 1.6 / 2 * np.sqrt(level)
                weights[:, action] = model.fit(X, centred[action], check_input=False).coef_ / scale
                intercepts[action] = targets[own].mean() - centre @ weights[:, action]
            before, values = values, q_values(next_states).max(axis=1).clip(0, 1 / (1 - DISCOUNT))
            scale = min((1 - DISCOUNT) * np.sqrt(np.mean(values**2)), rewards.std())
            if DISCOUNT * np.sqrt(np.mean((values - before) ** 2)) <= TOLERANCE * scale:
                return q_values
        raise RuntimeError("the peer did not settle")

    return fit


SIDES = {"jsparserl": ours, "plain": lambda: peer(False), "gram": lambda: peer(True)}


def measure(side):
    """Prints one side's figures."""
    fit, log = SIDES[side](), chain_log()
    start = time.process_time()
    q_values = fit(*log)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    value = float(q_values(log[0]).max(axis=1).mean())
    print(
        json.dumps(
            {"CPU seconds": seconds, "Peak GB, with the log": peak, "Mean V": f"{value:.3f}"}
        )
    )


def main():
    from benchmarks.harness import CHECKOUT, print_table, run_fresh

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", default=["plain", "gram"], choices=["plain", "gram"])
    script = "import sys, benchmarks.offline as b; b.measure(sys.argv[1])"
    sides = ["jsparserl", *parser.parse_args().peers]
    rows = [{"Side": side} | run_fresh(CHECKOUT, script, side) for side in sides]
    print_table([row | {"Ratio": row["CPU seconds"] / rows[0]["CPU seconds"]} for row in rows])


if __name__ == "__main__":
    main()
