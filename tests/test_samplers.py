"""Played and drawn counts against the moments that enumerating all episodes gives."""

import functools

import jax
import numpy as np
import pytest
from scipy import stats

import jsparserl as jsr
from jsparserl.common.pytree import enable_x64
from jsparserl.core import count_sampling, sampling
from tests.small_mdps import fits_distribution, paths, random_arrays, random_policy

RUNS = 3000


def ring():
    """Two successors in five states, which the MDP stores as a list."""
    arrays = random_arrays(0, states=5, horizon=2)
    arrays["transitions"] = np.zeros((5, 2, 5))
    for x, a in np.ndindex(5, 2):
        arrays["transitions"][x, a, [(x + a) % 5, (x + 2) % 5]] = 0.3, 0.7
    return arrays


CASES = {
    "stationary": (random_arrays(1, zeros=0.3), random_policy(2, 3, 2)),
    "by stage": (random_arrays(1), random_policy(3, 3, 3, 2)),
    "greedy": (random_arrays(1, zeros=0.3), np.eye(2)[[[0, 1, 1], [1, 0, 1], [0, 0, 1]]]),
    "few successors": (ring(), random_policy(4, 5, 2)),
}


def play_counts(key, mdp, policy, lengths, chunk=16):
    return sampling.play_counts(key, mdp, sampling.alias_tables(mdp, policy), lengths, chunk)


@functools.cache
def sampler(case, draw):
    mdp, policy = jsr.envs.from_arrays(**CASES[case][0]), CASES[case][1]

    def run(mdp, length):
        def one(key):
            counts = draw(key, mdp, policy, length + np.zeros(2, int))
            return jax.vmap(lambda index: counts.fold(index).dense())(np.arange(2))

        return jax.vmap(one)(jax.random.split(jax.random.key(0), RUNS // 2))

    return functools.partial(jax.jit(run), mdp)


def sample(case, draw, length):
    with enable_x64(True):
        return np.asarray(sampler(case, draw)(np.int64(length))).reshape(RUNS, -1)


def episode_law(case):
    """The probability and the table of counts of every episode."""
    arrays, policy = CASES[case]
    chances, tables = [], []
    for chance, steps in paths(arrays, policy):
        table = np.zeros(arrays["transitions"].shape)
        np.add.at(table, tuple(zip(*steps, strict=True)), 1)
        chances.append(chance)
        tables.append(table.ravel())
    return np.array(chances), np.array(tables)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("draw", "length"),
    [(play_counts, 150), *((count_sampling.draw_counts, n) for n in (150, 10**6, 10**12))],
)
def test_counts_have_the_exact_means_and_covariances(case, draw, length):
    chances, tables = episode_law(case)
    mean = chances @ tables
    covariance = (tables - mean).T * chances @ (tables - mean)
    counts = sample(case, draw, length)
    assert np.all(counts.sum(axis=1) == length * CASES[case][0]["horizon"])
    assert not counts[:, mean == 0].any()

    variances, axes = np.linalg.eigh(covariance)
    kept = variances > 1e-9
    white = (counts - length * mean) @ axes[:, kept] / np.sqrt(length * variances[kept])
    assert stats.chi2.sf(RUNS * np.sum(white.mean(axis=0) ** 2), kept.sum()) > 1e-4
    assert np.abs(white.T @ white / RUNS - np.eye(kept.sum())).max() < 6.5 / np.sqrt(RUNS)
    between_folds = white[0::2].T @ white[1::2] / (RUNS / 2)
    assert np.abs(between_folds).max() < 5 / np.sqrt(RUNS / 2)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("draw", [play_counts, count_sampling.draw_counts])
def test_one_episode_has_the_exact_distribution(case, draw):
    chances, tables = episode_law(case)
    distinct, which = np.unique(tables, axis=0, return_inverse=True)
    place = {table.tobytes(): index for index, table in enumerate(distinct)}
    seen = [place[table.tobytes()] for table in sample(case, draw, 1).astype(float)]
    observed = np.bincount(seen, minlength=len(distinct))
    assert fits_distribution(observed, np.bincount(which, chances)) > 1e-4


def test_a_seeds_drawn_counts_do_not_depend_on_its_batch():
    mdp, keys = jsr.envs.random_sparse(3, 8, 4, 2, 3), jax.random.split(jax.random.key(0), 9)
    lengths = np.array([[10**k, 300] for k in range(0, 18, 2)]) // 10

    def draw(key, lengths):
        return count_sampling.draw_counts(key, mdp, mdp.exploratory, lengths).tallies

    with enable_x64(True):
        together, alone = np.asarray(jax.jit(jax.vmap(draw))(keys, lengths)), jax.jit(draw)
        np.testing.assert_array_equal(together, list(map(alone, keys, lengths)))
    np.testing.assert_array_equal(together.sum(axis=(2, 3, 4)), 3 * lengths)
    expected = mdp.transitions.transpose(2, 0, 1) / 8
    shares = together[-1, 0] / together[-1, 0].sum(axis=(0, 2), keepdims=True)
    np.testing.assert_allclose(shares, expected, atol=1e-6)


@pytest.mark.parametrize("case", ["stationary", "few successors"])
def test_a_list_of_visits_is_the_same_data_as_a_table(case):
    arrays, policy = CASES[case]
    values = np.arange(len(policy), dtype=np.float32) ** 2

    @jax.jit
    def both(mdp, key, lengths, values):
        forms = (
            play_counts(key, mdp, policy, lengths, chunk=4),
            sampling.play_visits(key, mdp, sampling.alias_tables(mdp, policy), lengths, width=16),
        )
        return [
            (data.dense(), data.fold(1).weights(), data.fold(1).total(values)) for data in forms
        ]

    mdp = jsr.envs.from_arrays(**arrays)
    table, visits = both(mdp, jax.random.key(0), np.array([11, 10]), values)
    assert table[1].sum() == 10 * arrays["horizon"]
    for expected, actual in zip(table, visits, strict=True):
        np.testing.assert_array_equal(actual, expected)
