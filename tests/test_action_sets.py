"""Structured action sets against brute force over their enumerated vectors."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jsparserl as jsr
from jsparserl.common.pytree import enable_x64
from jsparserl.envs.enumeration import enumerated_features, enumerated_policy
from jsparserl.features.action_sets import cube, fixed, product, sparse_signs, units
from jsparserl.features.structured.cube import Cube
from jsparserl.features.structured.sparse_sets import SparseSigns

# States 1 and 2 share a part, and the parts of different states overlap.
SETS = [
    product(sparse_signs(5, 3, 0.5), fixed([1])),
    product(cube(2, 0.25), units(3, 2), fixed([1])),
    product(fixed([0.5, 0]), units(3, 2), fixed([1])),
]
TILT = np.array([0.1, -0.05, 0.02, 0, 0.08, 0])
PSI = np.outer(TILT, [1, -1, 0]) + np.outer(np.arange(6) == 5, [0.4, 0.35, 0.25])
RHO, REWARDS = np.array([0, 0.5, 0, 0, -0.25, 0]), np.array([0, 1, 0.5])
RULES = {
    0: [[0.5, 1, 0.5, 0.5, 0.5], [0.3, -1, 0, 0.8, 1]],
    1: [[0.3, -1], [0.2, 0, 0.8]],
    2: [0.5, 0.4, 0.1],
}


def build(**changes):
    arguments = {"action_sets": SETS, "psi": PSI, "rewards": REWARDS, "horizon": 3}
    arguments |= {"reward_weights": RHO, "exploratory": RULES}
    return jsr.envs.from_action_sets(**arguments | changes)


@pytest.fixture(scope="module")
def mdp():
    return build()


@pytest.fixture(scope="module")
def enumerated(mdp):
    return [enumerated_features(mdp.known.actions.layout, state) for state in range(3)]


def chances(mdp, rule, enumerated):
    table = enumerated_policy(mdp.known.actions.layout, np.asarray(rule))
    return [row[: len(features)] for row, features in zip(table, enumerated, strict=True)]


def test_the_enumerated_vectors_are_the_sets(enumerated):
    signs = [z for z in itertools.product((-0.5, 0, 0.5), repeat=5) if np.count_nonzero(z) == 3]
    corners = list(itertools.product((-0.25, 0.25), repeat=2))
    expected = [
        [(*z, 1) for z in signs],
        [(*c, *e, 1) for c in corners for e in 2 * np.eye(3)],
        [(0.5, 0, *e, 1) for e in 2 * np.eye(3)],
    ]
    for features, vectors, action_set in zip(enumerated, expected, SETS, strict=True):
        assert sorted(map(tuple, features)) == sorted(vectors)
        assert action_set.count == len(vectors)


@jax.jit
def answers(actions, weights, rule, occupancy):
    gaps, greedy = actions.gaps(weights, 0.0), actions.greedy(weights)
    return {
        "best": actions.best(weights),
        "greedy": greedy,
        "mean": actions.mean(rule, weights, rewarded=True),
        "mean_gap": actions.mean_gap(rule, gaps),
        "optimal mean_gap": actions.mean_gap(greedy, gaps),
        "moment": actions.second_moment(rule, occupancy),
        "valid": actions.is_valid(rule) & ~actions.is_valid(1.5 * rule + 0.1),
    }


def test_closed_forms_agree_with_enumeration(mdp, enumerated):
    rng, occupancy, rule = np.random.default_rng(0), np.array([0.5, 0.3, 0.2]), mdp.exploratory
    for trial in range(60):
        # Few values, so that most trials have ties. The rule is the last trial's greedy one.
        weights = rng.integers(-2, 3, 6) * (rng.random(6) < 0.7) - RHO
        with enable_x64(True):
            found = jax.device_get(answers(mdp.known.actions, weights, rule, occupancy))
        played, greedy = chances(mdp, rule, enumerated), chances(mdp, found["greedy"], enumerated)
        moment = 0
        for state, features in enumerate(enumerated):
            values = REWARDS[state] + features @ (weights + RHO)
            best = values == values.max()
            np.testing.assert_allclose(greedy[state], best / best.sum(), atol=1e-14)
            mean = played[state] @ values
            expected = {"best": values.max(), "mean": mean, "mean_gap": values.max() - mean}
            for name, value in expected.items():
                assert found[name][state] == pytest.approx(value, abs=1e-13)
            moment += occupancy[state] * (features.T * played[state]) @ features
        np.testing.assert_allclose(found["moment"], moment, atol=1e-14)
        assert not found["optimal mean_gap"].any()
        assert found["valid"]
        rule = found["greedy"] if trial else mdp.known.actions.uniform()


def test_many_nonzeros_take_the_largest_weights():
    weights = np.random.default_rng(1).normal(size=50)
    best = jax.jit(SparseSigns(50, 20).best)(weights)
    assert best == pytest.approx(np.sort(abs(weights))[-20:].sum(), rel=1e-5)


def test_rollouts_follow_the_rule_and_the_dynamics(mdp, enumerated):
    @jax.jit
    def play(mdp):
        keys = jax.random.split(jax.random.key(0), 20_000)
        episodes = jax.vmap(lambda key: jsr.rollout(key, mdp, mdp.exploratory))(keys)
        steps = episodes.states[:, :-1].ravel(), episodes.actions.reshape(60_000, -1)
        rows = mdp.known.actions.design(jsr.Transitions(*steps, None))
        return episodes, rows.columns(jnp.arange(6)).T

    episodes, features = jax.device_get(play(mdp))
    states, following = episodes.states[:, :-1].ravel(), episodes.states[:, 1:].ravel()
    np.testing.assert_allclose(episodes.rewards.ravel(), REWARDS[states] + features @ RHO)
    for state, rule in enumerate(chances(mdp, mdp.exploratory, enumerated)):
        here = states == state
        which = (features[here][:, None] == enumerated[state][None]).all(axis=2)
        assert which.any(axis=1).all()
        seen = which.T.astype(int) @ (following[here, None] == np.arange(3)).astype(int)
        expected = here.sum() * rule[:, None] * (enumerated[state] @ PSI)
        assert not seen[expected == 0].any()
        assert stats.chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 1e-3


def test_a_cube_of_several_words_draws_each_sign_at_its_own_rate():
    factor, means = Cube(70), np.linspace(-1, 1, 70)

    @jax.jit
    def draw(keys):
        words = jax.vmap(lambda key: factor.sample(key, 0, jnp.asarray(means)[None], 0))(keys)
        rows = factor.design(words, jnp.ones(len(words), bool))
        return rows.correlate(jnp.ones(len(words))) / len(words)

    found = np.asarray(draw(np.arange(8000, dtype=np.uint32).reshape(-1, 2)))
    assert (abs(found - means) <= 4 * np.sqrt((1 - means**2) / 4000) + 1e-6).all()


def test_the_design_is_the_matrix_of_its_rows(mdp):
    rng = np.random.default_rng(2)
    states = rng.integers(0, 3, 37)
    places = np.stack([rng.permutation(5)[:3] for _ in states])
    positive, corner, unit = (rng.integers(0, n, (37, k)) for n, k in ((2, 3), (4, 1), (3, 1)))
    actions = np.hstack([2 * places + positive, corner, unit]).astype(np.uint32)
    signs = np.zeros((37, 5))
    np.put_along_axis(signs, places, positive - 0.5, axis=1)
    lead = np.where(states[:, None] == 1, ((corner >> np.arange(2)) & 1) / 2 - 0.25, [0.5, 0])
    chosen = np.where(states[:, None] == 0, signs, np.hstack([lead, 2 * (unit == np.arange(3))]))
    matrix, residual, coef = np.c_[chosen, np.ones(37)], rng.normal(size=37), rng.normal(size=6)

    @jax.jit
    def products(space):
        rows = space.design(jsr.Transitions(states, actions, None))
        columns = rows.columns(jnp.array([5, 0, 3]))
        return rows.correlate(residual), rows.predict(coef), rows.mean_squares(residual), columns

    expected = residual @ matrix, matrix @ coef, residual @ matrix**2, matrix.T[[5, 0, 3]]
    for found, wanted in zip(products(mdp.known.actions), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_the_table_has_the_same_model(mdp, enumerated):
    table = jsr.envs.to_table(mdp)
    assert jsr.envs.to_table(table) is table
    for state, features in enumerate(enumerated):
        own = table.available[state]
        np.testing.assert_allclose(table.transitions[state, own], features @ PSI)
        np.testing.assert_allclose(table.rewards[state, own], REWARDS[state] + features @ RHO)
    rewards = table.rewards[table.available]
    assert mdp.known.actions.reward_range() == (rewards.min(), rewards.max())


@pytest.mark.slow
def test_step_takes_an_action_made_from_features(mdp):
    actions, key = mdp.known.actions, jax.random.key(0)
    action, start = actions.action(0, [0, 0.5, -0.5, 0, 0.5, 1]), jsr.reset(key, mdp)
    assert jsr.step(key, mdp, start, action)[1] == 0.125
    repeated = np.asarray(action)[[0, 0, 2, 3, 4]]
    assert np.isnan(jsr.step(key, mdp, start, repeated)[1])
    with pytest.raises(ValueError, match="no action with these features"):
        actions.action(0, [0, 0.5, 0, 0, 0.5, 1])
    with pytest.raises(ValueError, match="row of 5 words"):
        jsr.step(key, mdp, start, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cube(0), "size must be at least 1"),
        (lambda: cube(10**12), "size must be at most"),
        (lambda: units(3, scale=0), "scale must be above 0"),
        (lambda: sparse_signs(3, 4), "nonzeros must be at most 3"),
        (lambda: fixed([1, np.nan]), "NaN"),
        (lambda: product(cube(2), [1]), "got ActionSet, list"),
        (lambda: build(action_sets=[*SETS[:2], cube(5)]), "state 2 has 5 features"),
        (lambda: build(action_sets=[fixed(np.ones(6))] * 3), "no state has a choice"),
        (lambda: build(psi=PSI.T), r"psi must have shape \[d, S\]"),
        (lambda: build(psi=PSI + np.outer(2 * TILT, [1, -1, 0])), "state 1 leads to .* negative"),
        (lambda: build(psi=PSI + np.outer(TILT, [0, 0, 0.1])), "must sum to 1"),
        (lambda: build(exploratory={2: [0.5, 0.4, 0.2]}), "state 2 must be 3 probabilities"),
        (lambda: build(exploratory={1: [[0, 1.5], None]}), "mean signs"),
        (lambda: build(exploratory={1: [0.2, 0, 0.8]}), "2 parts"),
        (lambda: build(exploratory={0: [[0.4, 1, 0.6, 0.5, 0.5], [0] * 5]}), "one common value"),
        (lambda: build(exploratory={3: [1]}), "at most 2"),
        (lambda: build(exploratory=[RULES] * 2), "H = 3"),
        (lambda: build(exploratory=np.ones((3, 80)) / 80), "structured"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
