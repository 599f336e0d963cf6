"""A simulator's regressions against scikit-learn, and its chosen columns against all of them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import Lasso

import jsparserl as jsr
from jsparserl.common.chunks import map_in_chunks
from jsparserl.common.products import sparse_product
from jsparserl.features.columns import chosen_entries
from jsparserl.regressors.solvers.centred import Centred

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(100, 2)).astype(np.float32)


def softmax(x):
    return jax.nn.softmax(jnp.sum(TABLE * x[None], axis=1))


@pytest.mark.parametrize(
    ("function", "apart"),
    [
        (lambda x: jnp.cos(TABLE[:, 0] * x[0] + TABLE[:, 1]).at[0].get() + TABLE[:, 0], False),
        (lambda x: jax.nn.relu(jnp.sum(TABLE * x[None], axis=1)), True),
        (lambda x: jnp.concatenate([x, jnp.where(TABLE[:, 0] > x[1], 1.0, x[0]), x[:1]]), True),
        (lambda x: jnp.exp(-jnp.sum((TABLE.T - x[:, None]) ** 2, axis=0)), True),
        (jsr.features.join(jsr.features.constant(), jsr.features.irrelevant(99)), True),
        (jsr.features.join(jsr.features.join(jnp.sin, jsr.features.irrelevant(98)), jnp.cos), True),
        (lambda x: jnp.cumsum(TABLE[:, 0] * x[0]), False),
        (softmax, False),
    ],
)
def test_chosen_entries_are_those_of_the_whole(function, apart):
    state, chosen = jnp.array([0.3, -0.6]), jnp.array([99, 0, 2, 1, 57, 57])
    work = []

    def both(state, chosen):
        entries, largest = chosen_entries(function, chosen, state)
        work.append(largest)
        return entries, function(state)[chosen]

    np.testing.assert_allclose(*jax.jit(both)(state, chosen), rtol=1e-5, atol=1e-6)
    assert (work[0] < 100) == apart


def one_step(**features):
    """H = 1, so the fit is a plain regression of the reward. A state is far from the origin."""

    def step(key, x, action):
        return x, 50 + action + (2 * action - 1) * (x[0] - 100) + jax.random.normal(key), False

    def reset(key):
        return jax.random.normal(key, (70,)).at[0].add(100)

    env = jsr.envs.from_functions(reset, step, num_actions=2, horizon=1, **features)
    keys = jax.random.split(jax.random.key(0), 300)
    return env, jax.vmap(lambda key: jsr.rollout(key, env, [0.5, 0.5]))(keys)


def test_each_action_has_a_free_intercept():
    env, episodes = one_step(state_features=lambda x: x)
    weights = np.asarray(jsr.fitted_q(env.known, episodes, lam=0.2).weights).reshape(2, 71)
    x, actions, y = (np.asarray(leaf[:, 0], float) for leaf in episodes[:3])
    for action, ours in enumerate(weights):
        own = actions == action
        theirs = Lasso(0.1 / own.mean(), tol=1e-10).fit(x[own], y[own])
        np.testing.assert_allclose(ours[1:], theirs.coef_, atol=5e-3)
        np.testing.assert_allclose(ours[0] + x @ ours[1:], theirs.predict(x), atol=0.03)
    np.testing.assert_allclose(
        env.actions.q_values(weights.ravel(), x[0]), weights @ [1, *x[0]], rtol=1e-5
    )


def test_a_number_for_lambda_is_the_papers_objective_on_raw_columns():
    env, episodes = one_step(features=lambda x, a: jnp.concatenate([jnp.ones(1), x[1:] + a]))
    ours = jsr.fitted_q(env, episodes, lam=0.5).weights[0]
    x, actions, y = (np.asarray(leaf[:, 0], float) for leaf in episodes[:3])
    rows = np.column_stack([np.ones(300), x[:, 1:] + actions[:, None]])
    theirs = Lasso(0.25, fit_intercept=False, tol=1e-10, max_iter=10**5).fit(rows, y)
    np.testing.assert_allclose(ours, theirs.coef_, atol=0.01)


@pytest.mark.parametrize("regressor", ["lasso", "ridge"])
def test_features_too_faint_for_float32_are_left_out(regressor):
    faint = np.float32(10.0 ** -np.arange(17, 21, 0.125))

    def features(x):
        return jnp.concatenate([x[:1], faint * (x[0] - 100 + 0.3 * x[1:33])])

    env, episodes = one_step(state_features=features)
    fit = jax.jit(lambda data: jsr.fitted_q(env, data, regressor=regressor))(episodes)
    weights = np.asarray(fit.weights).reshape(2, -1)
    np.testing.assert_allclose(weights[:, 1], [-1, 1], atol=0.5)
    assert fit.converged.all() and not weights[:, 2:].any()


def test_columns_have_their_groups_variance_over_several_blocks_of_rows():
    random = np.random.default_rng(1)
    rows, shares = random.normal(5, 2, (333, 600)), random.dirichlet(np.ones(333))
    member = np.arange(2)[:, None] == random.integers(2, size=333)[None]
    parts = (jnp.asarray(x, float) for x in (rows, np.zeros((2, 600)), member, shares))
    design = Centred.of(*parts, lambda _: jnp.eye(1, 600)[0])
    for squares, group in zip(design.squares, member, strict=True):
        centred = rows[group] - np.average(rows[group], axis=0, weights=shares[group])
        np.testing.assert_allclose(squares[1:], (shares[group] @ centred**2)[1:], rtol=1e-4)


@pytest.mark.parametrize("size", [25, 41, 49])
def test_whole_numbers_light_their_own_tiles(size):
    tiles = jsr.features.tiles(0, size, size=size, tilings=1)
    np.testing.assert_array_equal(jax.vmap(tiles)(jnp.arange(size + 1)), np.eye(size + 1))


@pytest.mark.parametrize("used", [0, 3, 8, 21])
def test_a_product_that_skips_unused_columns_has_the_whole_value_and_slope(used):
    weights, columns = RANDOM.normal(size=(2, 21)), RANDOM.normal(size=(21, 5))
    weights[:, RANDOM.permutation(21)[used:]] = 0
    np.testing.assert_allclose(sparse_product(weights, columns), weights @ columns, atol=1e-5)
    slope = jax.grad(lambda w: sparse_product(w, columns).sum())(weights)
    np.testing.assert_allclose(slope, np.tile(columns.sum(axis=1), (2, 1)), atol=1e-5)


@pytest.mark.parametrize("size", [0, 3, 7])
def test_chunks_give_every_result_once_and_in_order(size):
    found = map_in_chunks(lambda x: {"sum": x[0] + x[1]}, (jnp.arange(7), jnp.ones(7)), size)
    np.testing.assert_array_equal(found["sum"], np.arange(1, 8))
