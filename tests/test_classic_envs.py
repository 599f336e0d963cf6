"""The chains, DeepSea, the dense family, irrelevant features and the sparse family's options."""

import itertools

import jax
import numpy as np
import pytest

from benchmarks.rivals_numpy import optimal_value
from jsparserl import envs


def best(mdp):
    return optimal_value(mdp.transitions, mdp.rewards, mdp.initial, mdp.horizon)


def test_chain_slips_the_other_way_and_pays_at_its_ends():
    mdp = envs.chain()
    left = np.eye(5)[[0, 0, 1, 2, 3]]
    right = np.eye(5)[[1, 2, 3, 4, 4]]
    np.testing.assert_allclose(mdp.transitions[:, 0], 0.9 * left + 0.1 * right)
    np.testing.assert_allclose(mdp.transitions[:, 1], 0.1 * left + 0.9 * right)
    np.testing.assert_array_equal(mdp.rewards.T, [[0.05, 0, 0, 0, 1]] * 2)
    assert (mdp.horizon, mdp.dim, mdp.initial[0]) == (10, 10, 1)
    assert best(envs.chain(slip=0)) == pytest.approx(6.05)


def test_river_swim_has_the_published_table():
    mdp = envs.river_swim(states=4)
    swim = [[0.4, 0.6, 0, 0], [0.05, 0.6, 0.35, 0], [0, 0.05, 0.6, 0.35], [0, 0, 0.4, 0.6]]
    np.testing.assert_allclose(mdp.transitions[:, 1], swim)
    np.testing.assert_array_equal(mdp.transitions[:, 0], np.eye(4)[[0, 0, 1, 2]])
    np.testing.assert_array_equal(mdp.rewards, [[0.005, 0], [0, 0], [0, 0], [0, 1]])


def paying_sequences(mdp):
    following = mdp.transitions.argmax(axis=2)
    for actions in itertools.product(range(2), repeat=mdp.horizon):
        state, total = 0, 0.0
        for action in actions:
            state, total = following[state, action], total + mdp.rewards[state, action]
        if total > 0:
            yield actions, total


def test_deep_sea_pays_one_sequence_which_the_seed_fixes():
    found = [list(paying_sequences(envs.deep_sea(6, seed))) for seed in (0, 0, 1, 2, 3)]
    assert all(len(one) == 1 and one[0][1] == pytest.approx(0.99) for one in found)
    assert found[0] == found[1]
    assert len({one[0][0] for one in found}) > 2


def test_low_rank_is_linear_dense_and_worth_learning():
    mdp = envs.low_rank()
    np.testing.assert_allclose(mdp.features @ mdp.psi, mdp.transitions, atol=1e-14)
    assert np.linalg.matrix_rank(mdp.transitions.reshape(-1, 20)) == 6
    assert mdp.support.all()
    averaged = (table.mean(axis=1, keepdims=True) for table in (mdp.transitions, mdp.rewards))
    assert best(mdp) > optimal_value(*averaged, mdp.initial, mdp.horizon) + 0.3


@pytest.mark.parametrize(
    "family",
    [
        lambda seed: envs.deep_sea(3, seed),
        lambda seed: envs.with_irrelevant_features(envs.low_rank(3, 2, 2, seed=seed), 3, seed),
    ],
)
def test_a_traced_seed_gives_the_same_instance(family):
    def tables(seed):
        mdp = family(seed)
        return mdp.transitions, mdp.rewards, mdp.features

    for traced, plain in zip(jax.jit(tables)(7), tables(7), strict=True):
        np.testing.assert_allclose(traced, plain, atol=1e-5)


def test_irrelevant_features_change_nothing_else():
    rng = np.random.default_rng(0)
    available = np.array([[1, 1], [1, 0], [1, 1]], bool)
    base = envs.from_arrays(
        rng.dirichlet(np.ones(3), (3, 2)),
        rng.random((3, 2, 3)),
        horizon=4,
        initial=[0.2, 0.3, 0.5],
        available=available,
        exploratory=[[0.9, 0.1], [1, 0], [0.5, 0.5]],
    )
    wide = envs.with_irrelevant_features(base, 40, scale=0.5)
    for name in ("transitions", "rewards", "initial", "exploratory", "available"):
        np.testing.assert_array_equal(getattr(wide, name), getattr(base, name))
    np.testing.assert_array_equal(wide.dynamics.rewards, base.dynamics.rewards)
    np.testing.assert_array_equal(wide.features[available][:, :6], base.features[available])
    assert set(wide.features[available][:, 6:].flat) == {-0.5, 0.5}
    np.testing.assert_allclose((wide.features @ wide.psi)[available], base.transitions[available])
    assert np.flatnonzero(wide.support).tolist() == [0, 1, 2, 4, 5]


def test_irrelevant_features_never_copy_those_made_from_the_same_seed():
    base = envs.random_sparse(states=8, actions=32, dim=16, sparsity=3)
    twice = envs.with_irrelevant_features(envs.with_irrelevant_features(base, 16), 16)
    rows = twice.features.reshape(256, 48)
    assert np.abs(rows.T @ rows / 256 - np.eye(48)).max() < 0.3
    np.testing.assert_array_equal(np.flatnonzero(twice.support), np.flatnonzero(base.support))


@pytest.mark.parametrize("correlation", [0.0, 0.3, 0.8])
def test_sparse_features_have_the_asked_correlation_and_stay_linear(correlation):
    mdp = envs.random_sparse(states=16, actions=256, dim=12, correlation=correlation)
    pairs = np.corrcoef(mdp.features.reshape(-1, 12)[:, 1:].T)[np.triu_indices(11, 1)]
    assert np.abs(pairs - correlation).max() < 0.06
    np.testing.assert_allclose(mdp.features @ mdp.psi, mdp.transitions, atol=1e-14)


def test_misspecification_bounds_the_distance_from_a_linear_model():
    sizes = {"states": 8, "actions": 32, "dim": 12, "sparsity": 3}
    linear, off = envs.random_sparse(**sizes), envs.random_sparse(**sizes, misspecification=0.2)
    distance = np.abs(off.transitions - linear.transitions).sum(axis=2) / 2
    assert 0.15 < distance.max() <= 0.2 + 1e-12
    rows = off.features.reshape(256, 12)
    assert np.linalg.lstsq(rows, off.transitions.reshape(256, 8))[1].sum() > 1
    assert off.psi is None
    np.testing.assert_array_equal(off.support, linear.support)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: envs.chain(states=1), "states must be at least 2"),
        (lambda: envs.chain(slip=1.5), "slip must be"),
        (lambda: envs.river_swim(states=10**13), "memory"),
        (lambda: envs.deep_sea(size=0), "size must be at least 1"),
        (lambda: envs.deep_sea(size=10**7), "memory"),
        (lambda: envs.low_rank(dim=2.5), "dim must be a whole number"),
        (lambda: envs.with_irrelevant_features(envs.chain(), 10**13), "memory"),
        (lambda: envs.with_irrelevant_features(envs.hard(gates=4, sparsity=2), 3), "tabular"),
    ],
)
def test_bad_sizes_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
