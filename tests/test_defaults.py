"""MDP learners learn with no arguments: the FQI learners' choices, and a slice of the scorecard."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparserl as jsr
from benchmarks import defaults
from benchmarks.defaults_problems import BANDITS, SIMULATORS, TABLES
from jsparserl.agents import FQI, AnytimeLassoFQI, LassoFQI, RidgeFQI

PROBLEMS = {problem.name: problem for problem in (*BANDITS, *TABLES, *SIMULATORS)}
SPARSE = jsr.envs.random_sparse(4, 16, 12, 3, 4)


def chosen(agent, mdp=SPARSE):
    prepared = agent.prepare(mdp.known, {"exploratory": jsr.policies.uniform(mdp)}, 10**4)
    return prepared.pool, getattr(prepared.regressor, "refit", None), prepared.explore


def test_folds_of_under_50_episodes_are_pooled_and_refitted():
    assert chosen(LassoFQI(196)) == chosen(FQI(196)) == (True, True, "exploratory")
    assert chosen(RidgeFQI(196)) == (True, None, "exploratory")
    assert chosen(LassoFQI(196, pool=True)) == chosen(LassoFQI(196, refit=False))
    assert chosen(LassoFQI(196), jsr.envs.chain(3, 4)) == (True, True, "optimistic")
    for mdp in (SPARSE, jsr.envs.chain(3, 4)):
        for agent in (LassoFQI(200), LassoFQI(8, pool=False)):
            assert chosen(agent, mdp) == (False, False, "exploratory")


def test_optimistic_exploring_needs_pooled_counts():
    with pytest.raises(ValueError, match="pool=True"):
        LassoFQI(explore="optimistic", pool=False)
    for kind in (LassoFQI, AnytimeLassoFQI):
        with pytest.raises(ValueError, match="needs a tabular MDP"):
            jsr.estimate_return(jsr.envs.noisy_chain(3, 2), kind(explore="optimistic"), 100, 1)


@pytest.mark.parametrize(
    "agent",
    [
        LassoFQI(200),
        *(pytest.param(x(), marks=pytest.mark.slow) for x in (LassoFQI, RidgeFQI, AnytimeLassoFQI)),
    ],
    ids=repr,
)
def test_a_tables_columns_may_have_any_scale_and_origin(agent):
    rng = np.random.default_rng(0)
    columns = (SPARSE.features + rng.uniform(-100, 100, 12)) * 10 ** rng.uniform(-3, 3, 12)
    moved = jsr.envs.from_arrays(SPARSE.transitions, SPARSE.rewards, 4, columns, SPARSE.initial)
    plain, other = (
        jsr.estimate_regret(mdp, agent, 1000, 8, precision="float64", record="weights")
        for mdp in (SPARSE, moved)
    )
    np.testing.assert_allclose(other.final, plain.final, rtol=1e-4)
    fitted = plain.records["weights"] @ SPARSE.features.reshape(-1, 12).T
    np.testing.assert_allclose(
        other.records["weights"] @ columns.reshape(-1, 12).T, fitted, atol=0.01
    )


def test_a_column_far_from_zero_asks_for_float64():
    def asks(shift):
        known = jsr.envs.from_arrays(
            SPARSE.transitions, SPARSE.rewards, 4, SPARSE.features + shift
        ).known
        return LassoFQI().prepare(known, {}, 1000).needs(known, 1000).float64

    assert asks(1e8 * np.eye(12)[3]) and not asks(np.eye(12)[3])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [LassoFQI, RidgeFQI])
def test_a_simulator_needs_no_constant_feature_and_no_plain_units(kind):
    def earned(shift, size):
        def step(key, x, action):
            x = (x + 0.4 * action - 0.2 + 0.05 * jax.random.normal(key)).clip(-1, 1)
            return x, size * (1 - abs(x) + shift), False

        def features(x, action):
            x = x + 0.4 * action - 0.2
            return jnp.stack([x + shift, (x**2 - shift) * size, jnp.sin(40 * x) / size])

        def reset(key):
            return jax.random.uniform(key, minval=-1)

        env = jsr.envs.from_functions(reset, step, features=features, num_actions=2, horizon=5)
        result = jsr.estimate_return(env, kind(), 300, 4, precision="float64")
        return result.per_episode[:, -1] / size - 5 * shift

    plain = earned(0, 1)
    assert plain.min() > 3.9  # uniform play earns 2.4
    np.testing.assert_allclose(earned(-100, 1000), plain, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LassoFQI", "AnytimeLassoFQI", "UCBVI"])
def test_cliff_walking_is_solved_in_5000_episodes(name):
    mdp = jsr.envs.from_gymnasium("CliffWalking-v1", horizon=20)
    result = jsr.estimate_regret(mdp, getattr(jsr.agents, name)(), 5000, 32, record="gap")
    assert np.mean(result.records["gap"] == 0) > 0.8
    assert result.records["gap"].mean() < 0.5  # never reaching the goal loses 7


@pytest.mark.slow
@pytest.mark.parametrize("dim", [64, 256])
def test_the_anytime_learner_wins_at_ordinary_n(dim):
    mdp = jsr.envs.random_sparse(8, 32, dim, 4, 4)
    assert jsr.estimate_regret(mdp, AnytimeLassoFQI(), 4096, 64).mean < 120


@pytest.mark.parametrize(
    ("name", "learner", "most"),
    [
        ("wine", "LinUCB", 0.15),
        ("chain", "LassoFQI", 0.1),
        ("stock, dear shortages", "RidgeFQI", 0.3),
        ("unknown costs, low noise", "UCBVI", 0.02),
    ],
)
def test_a_slice_of_the_scorecard(name, learner, most):
    problem = PROBLEMS[name]
    cells = {x: defaults.measure(problem, x, [], seeds=4) for x in ("Uniform", learner)}
    assert 0 < defaults.shares(problem, cells)[learner][0] < most
