"""The public pure functions work inside users' `jit` and `vmap`, however their arguments arrive."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jsparserl as jsr

KEY = jax.random.key(0)
TABLE = jsr.envs.random_sparse(4, 4, 8, 2, 3)
UNIFORM_RUN = jsr.regret_function(TABLE, jsr.agents.Uniform(), 9)
ENVIRONMENTS = {
    "table": TABLE,
    "structured": jsr.envs.hard(4, 2, 3),
    "simulator": jsr.envs.continuous_sparse(2, 8, 2, 2),
}


def played(env):
    keys = jax.random.split(KEY, 4 * env.horizon)
    return jax.vmap(lambda key: jsr.rollout(key, env, jsr.policies.uniform(env)))(keys)


def stepped(env):
    action = jsr.rollout(KEY, env, jsr.policies.uniform(env)).actions[0]
    return jsr.step(KEY, env, jsr.reset(KEY, env), action)[1]


def one_step(env):
    backup = jsr.backup(env, played(env), regressor="ridge")
    return jsr.bellman_step(backup, backup.zero).weights


def earned(env, policy):
    return jsr.rollout(KEY, env, policy).rewards


def mixed(env):
    policies = jsr.policies.uniform(env), jsr.policies.greedy(env, np.arange(env.dim))
    return earned(env, jsr.policies.mix(env, 0.5, *policies))


ANYWHERE = {
    "step": stepped,
    "optimal": lambda env: earned(env, jsr.policies.optimal(env)),
    "exploratory": lambda env: earned(env, jsr.policies.exploratory(env)),
    "greedy": lambda env: earned(env, jsr.policies.greedy(env, np.arange(env.dim))),
}
FINITE = {
    "optimal_value": jsr.optimal_value,
    "policy_value": lambda env: jsr.policy_value(env, jsr.policies.uniform(env)),
}
TABULAR = {
    "mix": mixed,
    "bellman_step": one_step,
    "fitted_q": lambda env: jsr.fitted_q(env, env.transitions, regressor="ridge").values,
    "solve_lasso": lambda env: jsr.solve_lasso(env.features[0], env.rewards[0], 0.1).gap,
    "regressor": lambda env: jsr.regressors.Ridge(0.1)(env.features[0], env.rewards[0]),
    "covariance": lambda env: jsr.theory.covariance(env, env.exploratory),
    "occupancy": lambda env: jsr.theory.occupancy(env, env.exploratory),
    "state_occupancy": lambda env: jsr.theory.state_occupancy(env, env.exploratory),
    "sigma_min": lambda env: jsr.theory.sigma_min(env, env.exploratory),
    "regret_function": lambda env: UNIFORM_RUN(KEY, env=env).final,
}
FUNCTIONS = ANYWHERE | FINITE | TABULAR


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *(("table", name) for name in FUNCTIONS),
        *(("structured", name) for name in FINITE),
        *(("simulator", name) for name in [*ANYWHERE, "mix"]),
        *(pytest.param("structured", name, marks=pytest.mark.slow) for name in ANYWHERE),
        pytest.param("simulator", "bellman_step", marks=pytest.mark.slow),
    ],
)
def test_closed_over_or_passed_under_jit_and_vmap(kind, name):
    env, function = ENVIRONMENTS[kind], FUNCTIONS[name]
    twice = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), env)

    @jax.jit
    def under_jit(passed, stacked):
        return function(env), function(passed), jax.vmap(function)(stacked)[1]

    under_vmap = jax.vmap(lambda x: x * function(env))(jnp.ones(2))[1]
    for found in (*under_jit(env, twice), under_vmap):
        np.testing.assert_allclose(found, function(env), rtol=1e-3, atol=1e-3)


def test_a_runs_derivative_is_refused():
    class Leaning(jsr.agents.Agent):
        def init(self, key, known, oracles, episodes):
            return ()

        def plan(self, key, state):
            return jnp.array([[1 - closed[0], closed[0]]]), 1

    def through_a_closure(share):
        closed[0] = share
        return leaning(KEY).final

    closed, arms = [0.5], jsr.envs.from_arrays(np.ones((1, 2, 1)), [[1.0, 0.0]], 1)
    leaning = jsr.regret_function(arms, Leaning(), 1)
    run = jsr.regret_function(TABLE, jsr.agents.RidgeFQI(60, 0.1), 999)
    for regret in (lambda lam: run(KEY, lam=lam).final, through_a_closure):
        with pytest.raises(TypeError, match="a run has no derivative"):
            jax.jvp(regret, (0.03,), (1.0,))


def test_the_recipe_for_tuning_has_the_true_slope():
    def value(lam):
        weights = jsr.fitted_q(TABLE, TABLE.transitions, lam).weights
        q = TABLE.rewards[None] + jnp.einsum("sad,hd->hsa", TABLE.features, weights)
        return jsr.policy_value(TABLE, jax.nn.softmax(q / 0.1))

    both = jax.jit(jax.value_and_grad(value))
    (start, slope), step = both(0.1), 0.01
    measured = (both(0.1 + step)[0] - both(0.1 - step)[0]) / (2 * step)
    np.testing.assert_allclose(slope, measured, rtol=0.1)
    optimiser = optax.adam(0.02)
    assert both(float(0.1 + optimiser.update(-slope, optimiser.init(0.1))[0]))[0] > start
