"""256 Lasso problems that share X, against celer at the same accuracy.

celer solves a sample of them on one thread, and is credited with perfect scaling over the cores.
"""

import argparse
import warnings

import jax
import numpy as np
from threadpoolctl import threadpool_limits

import jsparserl as jsr
from benchmarks.harness import cores, print_table, race, seconds, timed
from benchmarks.numpy_fqi import estimator, violation

PROBLEMS, SAMPLE, ROWS, DIM = 256, 16, 500, 1000


def correlated(rng, correlation):
    own, common = rng.normal(size=(ROWS, DIM)), rng.normal(size=(ROWS, 1))
    return np.sqrt(1 - correlation) * own + np.sqrt(correlation) * common


def radial(rng, width):
    """Gaussian bumps at random centres in the unit square, with a mean square of 1."""
    offsets = rng.random((ROWS, 1, 2)) - rng.random((DIM, 2))
    X = np.exp(-np.square(offsets).sum(axis=2) / (2 * width**2))
    return X / np.sqrt(np.square(X).mean(axis=0))


# How X is drawn, with its parameter, and the number of nonzero weights.
CASES = {
    "independent": (correlated, 0.0, 5),
    "dense": (correlated, 0.0, 50),
    "correlated": (correlated, 0.3, 5),
    "rbf": (radial, 0.05, 5),
}

ours = jax.jit(jax.vmap(lambda X, y, lam: jsr.solve_lasso(X, y, lam).coef, (None, 0, None)))


def compare(name, lam=0.2):
    rng, (draw, parameter, active) = np.random.default_rng(0), CASES[name]
    X = draw(rng, parameter).astype("f4")
    truth = rng.permuted(np.tile(np.arange(DIM) < active, (PROBLEMS, 1)), axis=1)
    truth = truth * rng.choice([-1, 1], truth.shape)
    Y = (truth @ X.T + 0.5 * rng.normal(size=(PROBLEMS, ROWS))).astype("f4")
    columns = np.asfortranarray(X)

    def worst(coefs):
        pairs = zip(Y[:SAMPLE], np.asarray(coefs)[:SAMPLE], strict=True)
        return max(violation(X, y, coef, lam, np.ones(ROWS)) for y, coef in pairs)

    def theirs(tol):
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            return [estimator("celer", lam, tol).fit(columns, y).coef_ for y in Y[:SAMPLE]]

    compiling = timed(lambda: ours(X, Y, lam), repeats=1)[1]
    for tol in 0.1 / 2.0 ** np.arange(18):  # the loosest that meets the stopping rule
        if (their_violation := worst(theirs(tol))) <= 0.01:
            break
    times = race(
        lambda: seconds(lambda: theirs(tol)) * PROBLEMS / SAMPLE / cores(),
        lambda: seconds(lambda: ours(X, Y, lam)),
        3,
    )
    return {
        "columns": name,
        "jsparserl, s": times.second,
        "celer, s": times.first,
        "ratio": times.ratio,
        "compile, s": compiling,
        "violation/λ, ours": worst(ours(X, Y, lam)),
        "theirs": their_violation,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    print_table([compare(name) for name in parser.parse_args().cases])
