"""Covariances, σ_min and the restricted eigenvalue."""

import itertools

import jax
import numpy as np
import pytest
import scipy.optimize

from jsparserl import envs, theory
from jsparserl.core import policies

RANDOM = np.random.default_rng(0)
ARRAYS = {
    "transitions": RANDOM.dirichlet(np.ones(3), (3, 2)),
    "rewards": RANDOM.random(3),
    "horizon": 3,
    "initial": [0.5, 0.5, 0],
}
FEATURES = RANDOM.normal(size=(3, 2, 4))
POLICY = RANDOM.dirichlet(np.ones(2), (3, 3))


def visits_by_enumeration():
    visits = np.zeros((3, 2))
    for path in itertools.product(np.ndindex(3, 2), repeat=3):
        chance = ARRAYS["initial"][path[0][0]] * np.prod([POLICY[h][path[h]] for h in range(3)])
        chance *= np.prod([ARRAYS["transitions"][path[h]][path[h + 1][0]] for h in range(2)])
        for pair in path:
            visits[pair] += chance / 3
    return visits


def test_covariance_is_the_mean_over_all_paths_in_float64():
    mdp, visits = envs.from_arrays(features=FEATURES, **ARRAYS), visits_by_enumeration()
    expected = np.einsum("xa,xai,xaj->ij", visits, FEATURES, FEATURES)
    np.testing.assert_allclose(theory.occupancy(mdp, POLICY), visits, rtol=1e-13)
    np.testing.assert_allclose(theory.state_occupancy(mdp, POLICY).mean(0), visits.sum(1))
    np.testing.assert_allclose(theory.covariance(mdp, POLICY), expected, rtol=1e-12)
    smallest = np.linalg.eigvalsh(expected)[0]
    assert theory.sigma_min(mdp, POLICY) == pytest.approx(smallest, rel=1e-12)
    assert jax.jit(theory.sigma_min)(mdp, POLICY) == pytest.approx(smallest, rel=1e-4)


def test_remark_3_3():
    mdp, visits = envs.from_arrays(**ARRAYS), visits_by_enumeration()
    np.testing.assert_allclose(theory.covariance(mdp, POLICY), np.diag(visits.ravel()))
    assert theory.sigma_min(mdp, POLICY) == pytest.approx(visits.min(), rel=1e-13)
    neglectful = POLICY.copy()
    neglectful[:, 2] = [1, 0]
    assert theory.sigma_min(mdp, neglectful) == 0


def test_sigma_min_tells_small_units_from_a_singular_matrix():
    unit = theory.covariance(envs.from_arrays(features=FEATURES, **ARRAYS), POLICY)
    tiny = envs.from_arrays(features=FEATURES * [1, 1, 1, 1e-10], **ARRAYS)
    expected = 1e-20 / np.linalg.inv(unit)[3, 3]
    assert theory.sigma_min(tiny, POLICY) == pytest.approx(expected, rel=1e-9, abs=0)
    repeated = envs.from_arrays(features=FEATURES[..., [0, 1, 2, 0]] * [1, 1, 1, 0.3], **ARRAYS)
    assert theory.sigma_min(repeated, POLICY) == 0


def test_structured_actions_agree_with_their_table():
    mdp = envs.hard(gates=5, sparsity=2, horizon=3)
    table = envs.to_table(mdp)
    expected = theory.covariance(table, table.exploratory)
    np.testing.assert_allclose(theory.covariance(mdp, mdp.exploratory), expected, atol=1e-14)
    assert theory.sigma_min(mdp, mdp.exploratory) == pytest.approx(0.002437331210692563, rel=1e-10)
    staged = np.stack([mdp.exploratory, *[policies.uniform(mdp)] * 2])
    np.testing.assert_allclose(theory.covariance(mdp, staged), expected, atol=1e-14)
    shut = envs.hard(gates=5, sparsity=2, horizon=3, gated=False)
    assert theory.sigma_min(shut, shut.exploratory) == 0
    with pytest.raises(ValueError, match="structured"):
        theory.occupancy(mdp, mdp.exploratory)


def test_sigma_min_of_the_hard_instance():
    mdp = envs.hard(gates=64, sparsity=4, horizon=6)
    found = [theory.sigma_min(mdp, rule) for rule in (mdp.exploratory, policies.uniform(mdp))]
    assert found == pytest.approx([0.0014647662875977895, 4.578595489979553e-05], rel=1e-9)
    large, limit = envs.hard(gates=1024, sparsity=4, horizon=6), (1 - 8.0**-5) / (112 * 6)
    assert 0.998 * limit < theory.sigma_min(large, large.exploratory) < limit


def exact_for_one_feature(matrix):
    """With s = 1 it is convex once the feature is chosen: β = e_i + positive − negative."""
    dim, best = len(matrix), np.inf
    for index in range(dim):
        others = np.delete(np.eye(dim), index, axis=1)
        spread, unit = np.hstack([others, -others]), np.eye(dim)[index]

        def form(parts, spread=spread, unit=unit):
            beta = unit + spread @ parts
            return beta @ matrix @ beta, 2 * spread.T @ matrix @ beta

        solved = scipy.optimize.minimize(
            form,
            np.zeros(2 * dim - 2),
            jac=True,
            method="SLSQP",
            bounds=scipy.optimize.Bounds(0, 3),
            constraints=scipy.optimize.LinearConstraint(np.ones(2 * dim - 2), ub=3),
            options={"ftol": 1e-13, "maxiter": 500},
        )
        best = min(best, solved.fun)
    return best


def flat_kernel(dim):
    """I − uuᵀ for a unit vector u with equal entries: singular, but not on sparse vectors."""
    return np.eye(dim) - 1 / dim


def sign_gram(rows, dim):
    signs = np.random.default_rng(1).choice([-1.0, 1.0], (rows, dim))
    return signs.T @ signs / rows


@pytest.mark.parametrize("matrix", [sign_gram(40, 12), sign_gram(23, 24), flat_kernel(12)])
def test_the_bracket_holds_the_exact_value(matrix):
    exact, bracket = exact_for_one_feature(matrix), theory.restricted_eigenvalue(matrix, 1)
    assert np.linalg.eigvalsh(matrix)[0] + 1e-4 < bracket.lower <= exact + 1e-9
    assert exact - 1e-9 <= bracket.upper <= 1.05 * exact


@pytest.mark.parametrize("sparsity", [1, 2, 3])
def test_the_bracket_holds_a_closed_form(sparsity):
    # The minimiser is 1 on S, and spreads the 3s that it may have elsewhere evenly.
    dim = 60
    exact = 1 + 9 * sparsity / (dim - sparsity) - 16 * sparsity / dim
    bracket = theory.restricted_eigenvalue(flat_kernel(dim), sparsity)
    assert 0.25 * exact < bracket.lower <= exact
    assert bracket.upper == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize(("rows", "sparsity"), [(200, 3), (60, 2), (20, 2), (200, 64)])
def test_the_witness_is_feasible_and_attains_the_upper_value(rows, sparsity):
    matrix = sign_gram(rows, 64)
    lower, upper, witness = theory.restricted_eigenvalue(matrix, sparsity)
    head, tail = np.split(np.sort(np.abs(witness))[::-1], [sparsity])
    assert tail.sum() <= 3 * head.sum() * (1 + 1e-12)
    assert witness @ matrix @ witness / (head @ head) == pytest.approx(upper, abs=1e-12)
    assert np.linalg.eigvalsh(matrix)[0] - 1e-12 <= lower <= upper


def test_degenerate_matrices():
    assert theory.restricted_eigenvalue(np.diag([3.0, 2, 5]), 2)[:2] == (2, 2)
    assert theory.restricted_eigenvalue(np.zeros((3, 3)), 1)[:2] == (0, 0)
    assert theory.restricted_eigenvalue(np.ones((3, 3)), 1)[:2] == pytest.approx((0, 0), abs=1e-14)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (np.ones((2, 3)), "square"),
        ([[1, 1], [0, 1]], "symmetric"),
        ([[1, 2], [2, 1]], "semi-definite"),
        (-np.eye(2), "semi-definite"),
        ([[np.nan]], "NaN"),
    ],
)
def test_bad_matrices_are_refused(matrix, cause):
    with pytest.raises(ValueError, match=cause):
        theory.restricted_eigenvalue(matrix, 1)
