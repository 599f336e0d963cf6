"""Many Lasso problems that share X, against celer at the same accuracy."""

from functools import partial

import jax
import numpy as np

import jsparserl as jsr
from benchmarks.harness import Contest
from benchmarks.numpy_fqi import estimator, violation

SAMPLE, ROWS, DIM = 16, 500, 1000  # celer solves only a sample of them


def correlated(rng, correlation):
    own, common = rng.normal(size=(ROWS, DIM)), rng.normal(size=(ROWS, 1))
    return np.sqrt(1 - correlation) * own + np.sqrt(correlation) * common


def radial(rng, width):
    """Gaussian bumps at random centres in the unit square, with a mean square of 1."""
    offsets = rng.random((ROWS, 1, 2)) - rng.random((DIM, 2))
    X = np.exp(-np.square(offsets).sum(axis=2) / (2 * width**2))
    return X / np.sqrt(np.square(X).mean(axis=0))


def nested(rng):
    """600 points of the unit square, and bumps on grids of six scales, 400 in all."""
    points, columns = rng.random((600, 1, 2)), []
    for size in (2, 3, 5, 7, 12, 13):
        grid = np.stack(np.meshgrid(*[np.linspace(0, 1, size)] * 2), -1).reshape(-1, 2)
        columns.append(np.exp(-np.square(points - grid).sum(axis=2) * (size - 1) ** 2 / 1.125))
    X = np.hstack(columns)
    return X / np.sqrt(np.square(X).mean(axis=0))


solve_all = jax.jit(jax.vmap(lambda X, y, lam: jsr.solve_lasso(X, y, lam).coef, (None, 0, None)))


def contest(draw, problems, lam=0.2):
    rng = np.random.default_rng(0)
    X = draw(rng).astype("f4")
    (rows, dim), columns = X.shape, np.asfortranarray(X)
    truth = rng.permuted(np.tile(np.arange(dim) < 5, (problems, 1)), axis=1)
    truth = truth * rng.choice([-1, 1], truth.shape)
    Y = (truth @ X.T + 0.5 * rng.normal(size=(problems, rows))).astype("f4")

    def worst(coefs):
        pairs = zip(Y[:SAMPLE], np.asarray(coefs)[:SAMPLE], strict=True)
        return max(violation(X, y, coef, lam, np.ones(rows)) for y, coef in pairs)

    def celer(tol):
        return [estimator("celer", lam, tol).fit(columns, y).coef_ for y in Y[:SAMPLE]]

    for tol in 0.1 / 2.0 ** np.arange(18):  # the loosest that meets the stopping rule
        if (theirs := worst(celer(tol))) <= 0.01:
            break
    return Contest(
        lambda: len(np.asarray(solve_all(X, Y, lam))),
        lambda: len(celer(tol)),
        "fits",
        "celer",
        lambda: f"violations of {worst(solve_all(X, Y, lam)):.2%} and {theirs:.2%} of λ",
    )


CONTESTS = {
    "Lassos, correlated columns": partial(contest, partial(correlated, correlation=0.3), 256),
    "Lassos, random bumps": partial(contest, partial(radial, width=0.05), 256),
    "Lassos, nested bumps": partial(contest, nested, 64),
}
