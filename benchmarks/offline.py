"""Lasso fitted Q-iteration on a log of 100,000 rows and 1,000 columns, against scikit-learn.

Both sides are timed from the arrays to the fit, on the noisy chain's log. The peer is the same
iteration: the same λ from a refit on the support, the same stopping rule, and a warm-started
`Lasso` on each action's Gram matrix. It works in float32, skips input checks, and computes
values from the selected columns alone. It fits once in a step, and jsparserl twice.
"""

import numpy as np

from benchmarks.harness import Contest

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

    return lambda *log: (
        fitted_q(
            from_arrays(*log), DISCOUNT, basis="linear", resamples=0, min_propensity=0
        ).q_values
    )


def peer():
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
            model.precompute, model.coef_ = X.T @ X, np.zeros(COLUMNS, np.float32)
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


def contest():
    log, fits = chain_log(), {}

    def timed(side, fit):
        return lambda: fits.update({side: fit(*log)}) or 1

    def agreement():
        values = (fits[side](log[0]).max(axis=1).mean() for side in (0, 1))
        return "mean values of {:.3f} and {:.3f}".format(*values)

    sides = timed(0, ours()), timed(1, peer())
    return Contest(*sides, "fits", "scikit-learn on Gram matrices", agreement)


CONTESTS = {"log": contest}
