"""The automatic basis, judged by ridge regressions on it."""

import jax
import numpy as np
import pytest

from jsparserl.features.automatic import Basis

ROWS, COLUMNS = 2000, np.array([4, -1, 1, 2])


def basis_of(states, weights=None, **options):
    weights = np.ones(ROWS) if weights is None else weights
    return jax.device_get(Basis.of(states, weights, COLUMNS, **options))


def unexplained(states, function, **options):
    """On the second half of the states, by a fit to the first."""
    features = np.column_stack([np.ones(2 * ROWS), basis_of(states[:ROWS], **options)(states)])
    seen, targets = features[:ROWS], function(states)
    coef = np.linalg.solve(seen.T @ seen + 0.01 * np.eye(len(seen.T)), seen.T @ targets[:ROWS])
    return np.mean((features @ coef - targets)[ROWS:] ** 2) / targets.var()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, 4] - 2 * x[:, 1],
        lambda x: np.sin(5 * x[:, 4]) + np.abs(x[:, 2]),
        lambda x: np.sin(x[:, 4] * x[:, 1]) + x[:, 1] * x[:, 2],
    ],
)
def test_it_fits_lines_curves_and_products(function):
    assert unexplained(np.random.default_rng(0).uniform(-2, 2, (2 * ROWS, 5)), function) < 0.01


@pytest.mark.parametrize("additive", [True, False])
def test_it_fits_any_function_of_flags_and_categories(additive):
    rng = np.random.default_rng(0)
    states, table = rng.integers([1, 2, 4, 1, 7], size=(2 * ROWS, 5)), rng.normal(size=(2, 4, 7))
    error = unexplained(states * 1.0, lambda _: table[*states.T[[1, 2, 4]]], additive=additive)
    assert error < 0.01


def test_units_and_padding_do_not_matter_and_numpy_agrees_with_jax():
    states = np.random.default_rng(0).normal(size=(ROWS, 5))
    weights = (np.arange(ROWS) % 3 > 0) * 1.0
    changed = (states + 3) * np.array([1, 1e-20, 1e20, 1, 7])
    changed[weights == 0] = changed[:, 0] = np.nan
    basis, live = basis_of(changed, weights), weights > 0
    features = basis(changed[live])
    assert isinstance(features, np.ndarray) and features.shape == (live.sum(), 256)
    np.testing.assert_allclose(features, basis_of(states, weights)(states[live]), atol=1e-3)
    np.testing.assert_allclose(features[0], jax.jit(Basis.__call__)(basis, changed[1]), atol=1e-3)


def test_it_grows_with_the_data():
    states = np.random.default_rng(0).normal(size=(ROWS, 5))
    bases = [basis_of(states, np.arange(ROWS) < n) for n in (0, 40, 400, ROWS)]
    sizes = [np.any(basis(states) != 0, axis=0).sum() for basis in bases]
    assert sizes[0] == 0 and sizes[1] < 30 < sizes[2] < sizes[3]
