"""`regret_function` against `estimate_regret`, under a user's own transformations."""

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

import jsparserl as jsr
from jsparserl.agents import FQI, LSVIUCB, UCBVI, LassoFQI, LinUCB, Uniform
from jsparserl.common.pytree import enable_x64

MDP = jsr.envs.random_sparse(4, 8, 32, 3, horizon=3, signal=0.4)
KEYS = jax.vmap(lambda index: jax.random.fold_in(jax.random.key(3), index))(np.arange(6))


def expected(env, agent, episodes=2000):
    return jsr.estimate_regret(env, agent, episodes, 6, seed=3)


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        (MDP, LassoFQI(60, 0.1)),
        (jsr.envs.chain(3, 4), UCBVI()),
        (jsr.envs.linear_bandit(5, dim=4), LinUCB()),
    ],
    ids=["lasso", "ucbvi", "bandit"],
)
def test_run_i_is_that_of_estimate_regret(env, agent):
    run, result = jsr.regret_function(env, agent, 200), expected(env, agent, 200)
    mesh, seeds = Mesh(np.array(jax.devices()[:1]), ("seeds",)), PartitionSpec("seeds")
    spread = jax.shard_map(
        jax.vmap(run), mesh=mesh, in_specs=seeds, out_specs=seeds, check_vma=False
    )
    with enable_x64(run.needs_float64):
        runs = jax.device_get(jax.jit(spread)(KEYS))
    assert len(set(result.final)) > 1
    np.testing.assert_array_equal(run.checkpoints, result.checkpoints)
    np.testing.assert_allclose(runs.curve, result.curve, rtol=1e-5)
    np.testing.assert_allclose(runs.final, result.final, rtol=1e-5)


@pytest.mark.parametrize("agent", [LassoFQI(60), FQI(60, regressor=jsr.regressors.Lasso())])
def test_lam_is_data(agent):
    run, lams = jsr.regret_function(MDP, agent, 2000), np.array([0.05, 0.4])
    over_lams = jax.jit(jax.vmap(lambda lam: run(KEYS[2], lam=lam).final))
    finals = over_lams(lams)
    wanted = [expected(MDP, LassoFQI(60, lam)).final[2] for lam in lams]
    assert wanted[0] != wanted[1]
    np.testing.assert_allclose(finals, wanted, rtol=1e-5)
    assert np.isnan(over_lams(np.array([-0.1, np.nan]))).all()
    assert run(KEYS[2], lam=0.4).final == pytest.approx(wanted[1], rel=1e-5)


def test_an_mdp_is_data():
    run = jsr.regret_function(MDP, LassoFQI(60, 0.1), 2000)
    others = [jsr.envs.random_sparse(4, 8, 32, 3, horizon=3, seed=seed) for seed in (1, 2)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *others)
    wanted = [expected(other, LassoFQI(60, 0.1)).final[0] for other in others]
    finals = jax.jit(jax.vmap(lambda mdp: run(KEYS[0], env=mdp).final))(stacked)
    np.testing.assert_allclose(finals, wanted, rtol=1e-4)
    assert run(KEYS[0], env=others[1]).final == pytest.approx(wanted[1], rel=1e-5)


def test_a_traced_mdp_that_float32_cannot_resolve_gives_nan():
    def arms(offset):
        return jsr.envs.from_arrays(np.ones((1, 2, 1)), offset + np.array([[1.0, 0.0]]), 1)

    run = jsr.regret_function(arms(0.0), Uniform(), 100)
    finals = jax.vmap(lambda offset: run(KEYS[0], env=arms(offset)).final)(np.float32([0, 1e6]))
    np.testing.assert_array_equal(finals, [50, np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: jsr.regret_function(MDP, LassoFQI(10**6), 10**7)(KEYS[0]), "jax_enable_x64"),
        (lambda x: jsr.regret_function(MDP, LassoFQI(60))(KEYS[0], lam=1e-7), "jax_enable_x64"),
        (lambda x: jsr.regret_function(MDP, LassoFQI(60))(KEYS[0], lamb=x), "Did you mean 'lam'"),
        (
            lambda x: jsr.regret_function(MDP, LassoFQI(60))(KEYS[0], explore_episodes=x),
            "cannot be traced",
        ),
        (
            lambda x: jsr.regret_function(jsr.envs.chain(), LSVIUCB(), 9)(KEYS[0], bonus=x),
            "cannot be traced",
        ),
        (lambda x: jsr.regret_function(MDP, LassoFQI(60, x)), r"run\(key, lam"),
        (lambda x: jsr.estimate_regret(MDP, LassoFQI(60, x)), "regret_function"),
        (lambda x: jsr.estimate_regret(MDP, LassoFQI(), seed=x.astype(int)), "regret_function"),
        (
            lambda x: jsr.estimate_regret(MDP, FQI(regressor=jsr.regressors.Ridge(x))),
            "regret_function",
        ),
        (
            lambda x: jsr.estimate_regret(jsr.envs.random_sparse(4, 8, 32, signal=x), Uniform()),
            "regret_function",
        ),
    ],
)
def test_what_cannot_be_done_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(call, 0.1)
