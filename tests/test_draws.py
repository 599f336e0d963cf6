"""Random bits, categorical draws and multinomials, against JAX's cipher and SciPy."""

import jax
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import stats

import jsparserl as jsr
from jsparserl.common import bits, categorical
from jsparserl.common.multinomial import _log_ratio, multinomial
from jsparserl.common.pytree import enable_x64
from tests.small_mdps import fits_distribution


def test_cipher_is_jaxs_threefry_on_the_host_and_under_jit():
    key, counters = np.array([7, 2**31 + 5], np.uint32), np.arange(10, dtype=np.uint32)
    expected = threefry_2x32(key, counters)
    for cipher in (bits.threefry, jax.jit(bits.threefry)):
        assert np.array_equal(np.concatenate(cipher(key, counters[:5], counters[5:])), expected)


def test_seeds_that_differ_above_32_bits_do_not_collide():
    assert not np.array_equal(bits.random_bits(5, (4,)), bits.random_bits(2**32 + 5, (4,)))


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
def test_every_word_of_a_longer_key_counts(impl):
    data = np.array([[1, 2, 3, 4], [0, 2, 3, 4], [1, 0, 3, 4], [1, 2, 0, 4], [1, 2, 3, 0]], "u4")
    keys = jax.random.wrap_key_data(data, impl=impl)
    traced = jax.jit(jax.vmap(bits.key_bits))(keys)
    assert len(np.unique(traced, axis=0)) == 5
    assert np.array_equal(traced, [bits.key_bits(key) for key in keys])
    assert np.array_equal(traced, [bits.key_bits(raw) for raw in data])
    assert np.array_equal(bits.key_bits(jax.random.key(7, impl=impl)), bits.key_bits(7))


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])
def test_episodes_have_their_distribution_under_another_default_key_type(make):
    moves = np.array([0.2, 0.3, 0.5])
    mdp = jsr.envs.from_arrays(np.tile(moves, (3, 1, 1)), np.eye(3, 1), 1, initial=moves[::-1])

    def play(key):
        first, second = jax.random.split(key)
        state = jsr.reset(first, mdp)
        stepped = 3 * state.index + jsr.step(second, mdp, state, 0)[0].index
        states = jsr.rollout(key, mdp, np.ones((3, 1))).states
        return stepped, 3 * states[0] + states[1]

    with jax.default_prng_impl("unsafe_rbg"):
        paths = jax.jit(jax.vmap(play))(jax.random.split(make(0), 4000))
    for cells in paths:
        assert fits_distribution(np.bincount(cells), np.outer(moves[::-1], moves).ravel()) > 1e-4


ROWS = np.array(
    [
        [0.2, 0, 0.3, 0.5, 0, 0],
        [0, 0, 0, 0, 0, 1],
        [0.25, 0.125, 0.125, 0.25, 0.125, 0.125],
        [0.5, 0.5 - 3e-9, 1e-9, 0, 2e-9, 0],
        *np.random.default_rng(0).dirichlet(np.full(6, 0.3), 20),
    ]
)


def test_alias_tables_hold_each_probability_and_keep_rare_ones_rare():
    tables = np.asarray(jax.jit(jax.vmap(categorical.alias_table))(ROWS)).astype(np.int64)
    capacity = 2**31 // 8
    for table, row in zip(tables, ROWS, strict=True):
        stays = table & (2**29 - 1)
        held = (stays + np.bincount(table >> 29, capacity - stays, 8)) / 2**31
        assert np.all(np.abs(held[:6] - row) <= 2**-31 + 1e-6 * row)
        assert not held[np.append(row, [0, 0]) == 0].any()


def test_rounding_does_not_pile_up_in_a_wide_alias_table():
    size = 100_000  # 2³¹/size has a large fraction
    table = np.asarray(jax.jit(categorical.alias_table)(np.full(size, 1 / size))).astype(np.int64)
    stays = table & (2**15 - 1)
    held = (stays + np.bincount(table >> 15, 2**14 - stays, len(table))) / 2**31
    np.testing.assert_allclose(held[:size], 1 / size, rtol=0, atol=1e-6)
    assert np.sum(np.abs(held[:size] - 1 / size) > 2**-30) <= 1


def test_extreme_bits_never_land_on_an_impossible_outcome():
    draw = jax.jit(jax.vmap(categorical.draw, (None, 0)))
    for extreme in (0, 2**32 - 1):
        assert np.all(ROWS[np.arange(len(ROWS)), draw(np.uint32(extreme), ROWS)] > 0)


def test_a_probability_of_1e_minus_9_is_not_inflated():
    row, draw = np.array([0.5, 1e-9, 0.5]), jax.jit(jax.vmap(categorical.draw, (0, None)))
    hits = np.sum(np.asarray(draw(np.arange(2**31 - 4096, 2**31 + 4096, dtype="u4"), row)) == 1)
    assert hits / 2**32 == pytest.approx(1e-9, abs=2**-31)  # the documented resolution


def test_the_samplers_logarithm_is_accurate_near_1_and_far_from_it():
    rng = np.random.default_rng(0)
    bottom, far = 10 ** rng.uniform(-15, 15, (2, 4000))
    near = rng.choice([-0.9, 0.9], 4000) * 10 ** rng.uniform(-15, 0, 4000)
    with enable_x64(True):
        logs = _log_ratio(bottom + bottom * near, bottom, bottom * near)
        np.testing.assert_allclose(logs, np.log1p(near), rtol=1e-14)
        logs = _log_ratio(far, bottom, far - bottom)
        np.testing.assert_allclose(logs, np.log(far / bottom), rtol=1e-14, atol=1e-15)


DRAWS = 40_000


@jax.jit
def many_multinomials(total, weights):
    return multinomial(bits.as_key(1), total, weights[:, None] + np.zeros((3, DRAWS)))


@pytest.mark.parametrize(
    ("total", "share"),
    [(7, 0.4), (30, 0.3), (40, 0.3), (500, 0.97), (10**6, 0.2), (10**9, 3e-9), (10**12, 0.6),
     (10**15, 2e-14), (10**15, 0.3), (4 * 10**16 + 1, 0.5)],
)  # fmt: skip
def test_multinomial_has_binomial_margins_and_exact_totals(total, share):
    weights = np.array([(1 - share) / 3, share, 2 * (1 - share) / 3])
    with enable_x64(True):
        drawn = np.asarray(many_multinomials(np.int64(total), weights))
    assert np.all(drawn.sum(axis=0) == total)
    for counts, p in zip(drawn, weights, strict=True):
        mean, variance = total * p, total * p * (1 - p)
        law = stats.norm(mean, variance**0.5) if variance > 1e8 else stats.binom(total, p)
        if variance <= 1e8 and total > 10**8:  # Poisson's limit, for the rarer side
            counts = counts if p < 0.5 else total - counts
            law = stats.poisson(total * min(p, 1 - p))
        edges = np.unique(law.ppf(np.linspace(0.002, 0.998, 40)))
        observed = np.bincount(np.searchsorted(edges, counts), minlength=len(edges) + 1)
        assert fits_distribution(observed, np.diff([0, *law.cdf(edges), 1])) > 1e-4


@pytest.mark.parametrize("weights", [[0, 1, 0], [-0.0, 0, 1], [1, 0, 0]])
def test_multinomial_with_a_certain_outcome(weights):
    with enable_x64(True):
        drawn = np.asarray(many_multinomials(np.int64(10**15), np.array(weights, float)))
    assert np.all(10**15 * np.array(weights, int) == drawn.T)


def test_a_float_seed_and_a_batch_of_keys_are_refused():
    with pytest.raises(ValueError, match="one integer or key"):
        jax.eval_shape(bits.key_bits, 1.5)
    with pytest.raises(ValueError, match="one key"):
        bits.key_bits(jax.random.split(jax.random.key(0)))
