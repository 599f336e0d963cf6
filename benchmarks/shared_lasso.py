"""1,024 Lasso problems that share X, against vmapped JAXopt at the same accuracy."""

import argparse
import warnings

import jax
import numpy as np

import jsparserl as jsr
from benchmarks.harness import print_table, race, seconds, timed
from benchmarks.numpy_fqi import violation

PROBLEMS, ROWS, DIM = 1024, 500, 1000


def jaxopt_solver(X, lam, tol, step):
    """FISTA at its best here: the exact step length, so that it needs no line search."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import jaxopt

    def loss(coef, X, y):
        return jax.numpy.mean((y - X @ coef) ** 2)

    solver = jaxopt.ProximalGradient(
        loss, jaxopt.prox.prox_lasso, stepsize=step, maxiter=5000, tol=tol
    )
    return jax.jit(jax.vmap(lambda X, y: solver.run(0 * X[0], lam, X, y).params, (None, 0)))


def compare(correlation, active, lam):
    rng = np.random.default_rng(0)
    X = np.sqrt(1 - correlation) * rng.normal(size=(ROWS, DIM))
    X = (X + np.sqrt(correlation) * rng.normal(size=(ROWS, 1))).astype("f4")
    truth = rng.permuted(np.tile(np.arange(DIM) < active, (PROBLEMS, 1)), axis=1)
    truth = truth * rng.choice([-1, 1], truth.shape)
    Y = (truth @ X.T + 0.5 * rng.normal(size=(PROBLEMS, ROWS))).astype("f4")

    def worst(coefs):
        pairs = zip(Y, np.asarray(coefs), strict=True)
        return max(violation(X, y, coef, lam, np.ones(ROWS)) for y, coef in pairs)

    ours = jax.jit(jax.vmap(lambda X, y: jsr.solve_lasso(X, y, lam).coef, (None, 0)))
    compiling = timed(lambda: ours(X, Y), repeats=1)[1]
    step = ROWS / (2 * float(np.linalg.norm(X, 2)) ** 2)
    for tol in lam * 0.08 / 2.0 ** np.arange(8):  # the loosest that meets the stopping rule
        theirs = jaxopt_solver(X, lam, tol, step)
        if (their_violation := worst(theirs(X, Y))) <= 0.01:
            break
    times = race(lambda: seconds(lambda: theirs(X, Y)), lambda: seconds(lambda: ours(X, Y)), 3)
    return {
        "active features": active,
        "jsparserl, s": times.second,
        "JAXopt, s": times.first,
        "ratio": times.ratio,
        "compile, s": compiling,
        "violation/λ, ours": worst(ours(X, Y)),
        "theirs": their_violation,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--active", type=int, nargs="+", default=[5, 50], help="nonzero weights")
    parser.add_argument("--correlation", type=float, default=0.0, help="JAXopt then takes minutes")
    options = parser.parse_args()
    print_table([compare(options.correlation, active, 0.2) for active in options.active])
