"""The public feature maps, against their formulas."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jsparserl as jsr
from jsparserl import features

LOW, HIGH = np.array([-1.2, -0.07]), np.array([0.6, 0.07])
UNIT = np.random.default_rng(0).uniform(-0.1, 1.1, (300, 2))
STATES, INSIDE = LOW + UNIT * (HIGH - LOW), UNIT.clip(0, 1)


def at(feature_map, states=STATES):
    """The map is an argument, so its tables are traced."""
    return np.asarray(jax.jit(lambda f, x: jax.vmap(f)(x))(feature_map, states))


def test_rbf_is_a_gaussian_at_the_centre_that_its_name_gives():
    bumps = features.rbf(LOW, HIGH, (2, 5), width=0.6)
    expected = [
        np.exp(-((INSIDE - centre) ** 2).sum(axis=1) / (2 * (0.6 / (n - 1)) ** 2))
        for n in (2, 5)
        for centre in itertools.product(np.linspace(0, 1, n), repeat=2)
    ]
    np.testing.assert_allclose(at(bumps), np.transpose(expected), atol=1e-5)
    assert bumps.names[4 + 12] == "rbf5(-0.3, 0)"
    assert len(set(features.rbf(1e6, 1e6 + 1, 50).names)) == 50


def test_fourier_is_the_cosine_of_each_multiple():
    waves = features.fourier(LOW, HIGH, 2)
    multiples = np.array(list(itertools.product(range(3), repeat=2)))
    np.testing.assert_allclose(at(waves), np.cos(np.pi * INSIDE @ multiples.T), atol=1e-5)
    assert waves.names[5] == "cos(1, 2)"


def test_each_tiling_lights_the_tile_that_holds_the_state():
    coding = features.tiles(LOW, HIGH, size=3, tilings=4)
    lit = at(coding, np.vstack([STATES, [np.nan, 0]]))
    assert np.isnan(lit[-1]).all()
    for x, row in zip(INSIDE, lit, strict=False):
        cells = [np.floor(3 * x + np.array([t, 3 * t]) / 4 % 1).astype(int) for t in range(4)]
        expected = [f"tile{t}({i}, {j})" for t, (i, j) in enumerate(cells)]
        assert [coding.names[i] for i in np.flatnonzero(row)] == expected


def test_irrelevant_features_are_independent_normals_even_for_neighbouring_states():
    close = np.float32(1) + np.arange(300, dtype=np.float32) * np.float32(2**-23)
    states = {"x": np.r_[close, close], "flag": np.repeat([False, True], 300)}
    noise = at(features.join(features.irrelevant(20), features.irrelevant(20, seed=1)), states)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(noise.T) - np.eye(40)).max() < 4.5 / np.sqrt(600)
    assert abs(np.corrcoef(noise[1:].ravel(), noise[:-1].ravel())[0, 1]) < 0.025
    assert len(np.unique(noise, axis=0)) == 600


def test_join_names_every_feature_once_and_reads_parts_of_a_state():
    def speed(state):
        return jnp.abs(state["v"])

    bumps = features.rbf(0, 1, 2, of=lambda state: state["x"])
    named = features.join(bumps, bumps, features.constant(), (lambda state: state["x"], "x"))
    assert named.names == ("rbf2(0)", "rbf2(1)", "rbf2(0) #2", "rbf2(1) #2", "constant", "x")
    joined = features.join(named, speed, of=lambda pair: pair[0])
    state = ({"x": 1.0, "v": np.array([-2.0, 3.0])}, 7)
    assert joined.names is None
    assert joined.names_at(state) == (*named.names, "speed[0]", "speed[1]")
    far = np.exp(-0.5 / 0.75**2)
    np.testing.assert_allclose(jax.jit(joined)(state), [far, 1, far, 1, 1, 1, 2, 3], rtol=1e-6)
    assert features.action_sets is jsr.action_sets


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: features.rbf([0, 0], [1, 1, 1]), "of one length"),
        (lambda: features.rbf([0, 1], [1, 1]), "below high"),
        (lambda: features.fourier(0, np.finfo(np.float32).max), "without bounds"),
        (lambda: features.rbf(0, 1, (4, 4)), "different numbers"),
        (lambda: features.tiles(np.zeros(40), 1), "more than 1,000,000"),
        (lambda: features.rbf(0, 1)(np.zeros(3)), "the state has 3 numbers"),
        (lambda: features.rbf(0, 1, of="position"), "of must be a function"),
        (lambda: features.join([features.constant()]), "an argument of its own"),
        (lambda: features.join((jnp.sin, ["a", "b"]))(0.0), r"shape \[1\].*names"),
        (lambda: features.join(jnp.sin)(np.eye(2)), "a number or a vector"),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()
