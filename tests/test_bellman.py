"""The public Bellman step, the Gram matrices behind it, and a variant written from public names."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import linear_model

import jsparserl as jsr

TABLE = jsr.envs.chain(4, 5)


def own_features(columns, **sizes):
    """A simulator whose states are their features, to fit transitions that were made elsewhere."""
    return jsr.envs.from_functions(
        lambda key: jnp.zeros(columns),
        lambda key, x, a: (x, 0.0, False),
        state_features=lambda x: x,
        **sizes,
    )


def walk(features, horizon=6):
    def step(key, x, action):
        x = x + 0.3 * (action - 1) + 0.1 * jax.random.normal(key)
        return x, 1 - jnp.abs(x), jnp.abs(x) > 1.2

    def reset(key):
        return jax.random.uniform(key, minval=-1, maxval=1)

    return jsr.envs.from_functions(
        reset, step, state_features=features, num_actions=3, horizon=horizon
    )


@pytest.mark.parametrize("policy", ["optimal", "uniform"])
def test_steps_on_the_true_transitions_are_dynamic_programming(policy):
    value = {"optimal": lambda q: q.max(axis=1), "uniform": lambda q: q.mean(axis=1)}[policy]
    backup = jsr.backup(TABLE, TABLE.transitions, regressor="least-squares")
    step, fit = jax.jit(lambda fit: jsr.bellman_step(backup, fit, value=value)), backup.zero
    for _ in range(TABLE.horizon - 1):
        fit = step(fit)
    found = TABLE.initial @ value(TABLE.rewards + fit.weights.reshape(TABLE.rewards.shape))
    expected = jsr.policy_value(TABLE, getattr(jsr.policies, policy)(TABLE))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def lasso(X, y, share, refit=False):
    model = linear_model.Lasso(0.002 / 2 / share, tol=1e-12, max_iter=10**6).fit(X, y)
    kept = X * (model.coef_ != 0)
    return linear_model.LinearRegression().fit(kept, y) if refit else model


@pytest.mark.parametrize(
    ("regressor", "peer"),
    [
        (jsr.regressors.Lasso(0.002), lasso),
        (jsr.regressors.Lasso(0.002, refit=True), lambda *x: lasso(*x, refit=True)),
        (
            jsr.regressors.Ridge(0.01),
            lambda X, y, share: linear_model.Ridge(0.01 * len(y) / share).fit(X, y),
        ),
        (jsr.regressors.LeastSquares(), lambda X, y, _: linear_model.LinearRegression().fit(X, y)),
    ],
    ids=["lasso", "refit", "ridge", "least squares"],
)
def test_a_pooled_pass_on_gram_matrices_is_scikit_learns(regressor, peer):
    bumps = jsr.features.rbf(-1, 1, sizes=6, width=0.4)  # far from collinear
    env = walk(bumps)
    log = jsr.offline.collect(env, 150)
    features = own_features(6, num_actions=3, horizon=6)
    data = jsr.Transitions(
        log.states, log.actions, log.next_states, None, log.rewards, 1.0 - log.terminated
    )
    found = jsr.fitted_q(features, data, regressor=regressor)

    values, bounds = np.zeros(len(log.rewards)), (6 * min(0, log.rewards.min()), 6)
    for stage in reversed(range(6)):
        y = log.rewards + ~log.terminated * values.clip(*bounds)
        models = [
            peer(log.states[own].astype(float), y[own], own.mean())
            for own in log.actions == np.arange(3)[:, None]
        ]
        q = np.column_stack([model.predict(log.next_states) for model in models])
        weights, values = np.array(found.weights[stage]).reshape(3, 7), q.max(axis=1)
        np.testing.assert_allclose(log.next_states @ weights[:, 1:].T + weights[:, 0], q, atol=5e-3)


@dataclasses.dataclass
class EpsilonLasso(jsr.agents.Agent):
    epsilon: float = 0.1

    def needs(self, known, episodes):
        return jsr.agents.Needs(episodes.bit_length(), longest=episodes // 2, cumulative=True)

    def init(self, key, known, oracles, episodes):
        return known, jnp.zeros((known.horizon, known.dim)), 1

    def plan(self, key, state):
        known, weights, length = state
        uniform, greedy = jsr.policies.uniform(known), jsr.policies.greedy(known, weights)
        return jsr.policies.mix(known, self.epsilon, uniform, greedy), length

    def update(self, key, state, data):
        known, _, length = state
        return known, jsr.fitted_q(known, data).weights, 2 * length


@pytest.mark.parametrize(
    "env",
    [jsr.envs.random_sparse(4, 16, 32, 3, 3), jsr.envs.continuous_sparse(4, 16, 3, 3)],
    ids=["table", "simulator"],
)
def test_a_variant_from_public_names_learns_on_a_table_and_a_simulator(env):
    variant, uniform = (
        jsr.estimate_regret(env, x, 1000, 4) for x in (EpsilonLasso(), jsr.agents.Uniform())
    )
    assert variant.mean < uniform.mean / 2


def test_cumulative_data_hold_each_step_once():
    class Counting(jsr.agents.Agent):
        def needs(self, known, episodes):
            return jsr.agents.Needs(4, longest=5, kept=[5, 2, 5, 0], cumulative=True)

        def init(self, key, known, oracles, episodes):
            return jnp.zeros(()), jnp.int32(3)

        def plan(self, key, state):
            return np.array([0.0, 1.0]), state[1]

        def update(self, key, state, data):
            return jnp.sum(data.counts * data.rewards), state[1] + 1

        def report(self, state):
            return {"earned": state[0]}

    env = jsr.envs.from_functions(
        lambda key: 0.0,
        lambda key, x, a: (x, 1.0 * a, False),
        lambda x, a: jnp.ones(1),
        num_actions=2,
        horizon=2,
    )
    jsr.check_agent(Counting(), env, 20)
    result = jsr.estimate_return(env, Counting(), 20, 2, record="earned")
    assert result.records["earned"].tolist() == [2 * (3 + 2 + 5)] * 2


@pytest.mark.parametrize("regressor", ["least-squares", jsr.regressors.Ridge(1e-12)], ids=repr)
def test_nearly_equal_columns_keep_their_weights_in_float32(regressor):
    """Their Gram matrix alone would give about half of each."""
    u, v = np.random.default_rng(0).normal(size=(2, 2000))
    states = np.float32(
        np.column_stack([u, u + v / 500, np.sin(np.outer(u, 1e3 * np.arange(1, 30)))])
    )
    env = own_features(31, num_actions=1, horizon=2)
    data = jsr.Transitions(states, np.zeros(2000, int), states, None, v, np.zeros(2000))
    learned = jax.jit(lambda data: jsr.fitted_q(env, data, regressor=regressor))(data)
    assert learned.converged.all()
    np.testing.assert_allclose(learned.weights[0, 1:3], [-500, 500], rtol=0.01)


@pytest.mark.parametrize(
    ("shape", "action", "message"), [((7, 6), 0, "one fold or H = 6"), ((7,), 3, "not below 3")]
)
def test_a_simulators_transitions_are_checked(shape, action, message):
    zeros = np.zeros(shape)
    with pytest.raises(ValueError, match=message):
        jsr.fitted_q(
            walk(lambda x: x[None]),
            jsr.Transitions(zeros, zeros.astype(int) + action, zeros, None, zeros),
        )


def test_a_pooled_fit_has_the_true_slope():
    env = walk(jsr.features.rbf(-1, 1, sizes=4, width=0.4), horizon=2)
    states, rewards = np.random.default_rng(0).uniform(-1, 1, (2, 90))

    def value(shift):
        data = jsr.Transitions(
            states, np.arange(90) % 3, states / 2, None, rewards + shift * states
        )
        return jsr.fitted_q(env, data, regressor="least-squares").weights[0, 1]

    both = jax.jit(jax.value_and_grad(value))
    np.testing.assert_allclose(both(1.0)[1], (both(1.01)[0] - both(0.99)[0]) / 0.02, rtol=0.02)
