"""The hard instance: known values, its table, and the separation."""

import pickle

import jax
import numpy as np
import pytest

import jsparserl as jsr
from jsparserl.common.pytree import in_float64
from jsparserl.core.planning import optimum, state_occupancy
from jsparserl.envs.enumeration import enumerated_policy
from jsparserl.theory import lower_bound

# (d, s, H): V* and Q* of the gate, each also in the alternative; V and σ_min of the uniform and
# the exploratory policy. From an independent enumeration.
KNOWN = {
    (5, 2, 3): (0.5625, 0.625, 0.28125, 0.34375, 0.45, 0.375,
                0.0009760847302684557, 0.002437331210692563),
    (6, 3, 5): (1.75, 2.0, 7 / 6, 35 / 24, 1.408203125, 1.224609375,
                0.000509893337411635, 0.0015278066330464868),
    (64, 4, 6): (2.375, 2.75, 1.6328125, 2.078125, 1.9891586303710938, 1.653076171875,
                 4.578595489979553e-05, 0.0014647662875977895),
}  # fmt: skip


@jax.jit
def solved(mdp, policy):
    best = optimum(mdp)
    moment = mdp.known.actions.second_moment(policy, state_occupancy(mdp, policy).mean(axis=0))
    return best.value, best.values[1, 1], jsr.policy_value(mdp, policy), moment, best.policy


@pytest.mark.parametrize(
    "sizes", [(5, 2, 3), *(pytest.param(x, marks=pytest.mark.slow) for x in list(KNOWN)[1:])]
)
def test_known_values(sizes):
    mdp, other = jsr.envs.hard(*sizes, seed=1), jsr.envs.hard(*sizes, alternative=True, seed=2)
    uniform = in_float64(solved, mdp, mdp.known.actions.uniform())
    exploring, shifted = (in_float64(solved, m, m.exploratory) for m in (mdp, other))
    found = [uniform[0], shifted[0], uniform[1], shifted[1], uniform[2], exploring[2]]
    found += [np.linalg.eigvalsh(answers[3])[0] for answers in (uniform, exploring)]
    np.testing.assert_allclose(found, KNOWN[sizes], rtol=1e-9)
    assert mdp.support.sum() == sizes[1] + 5


@pytest.mark.parametrize("options", [{}, {"gated": False}, {"alternative": True}, {"eps": 0.5}])
def test_the_table_and_the_closed_forms_agree(options):
    mdp = jsr.envs.hard(5, 2, 3, **options)
    table = jsr.envs.to_table(mdp)  # this also checks that every row is a distribution
    assert table.available.sum(axis=1).tolist() == [5, 2**9, 8, 1, 1]
    *found, policy = in_float64(solved, mdp, mdp.exploratory)
    expected = in_float64(solved, table, table.exploratory)
    found.append(enumerated_policy(mdp.known.actions.layout, policy))
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-14)


def test_given_parameters_fix_the_transitions():
    z_tilde = np.array([0, -1, 0, 0])
    mdp = jsr.envs.hard(5, 2, 3, 0.1, z_tilde, gate=3, support=[2], signs=[-1])
    table, theta = jsr.envs.to_table(mdp), np.array([0, -0.2, -0.1, 0])
    moves, z, g = table.transitions, table.features[..., :4] @ theta, table.features[1, :, 4 + 3]
    assert moves[0, :5].argmax(axis=1).tolist() == [2, 2, 2, 1, 2]
    np.testing.assert_allclose(moves[1].T[1:], [1 / 8 + g, 1 / 8 - g, 1 / 4 + z[1], 1 / 2 - z[1]])
    np.testing.assert_allclose(moves[2, :8, 3], 1 / 2 + z[2, :8])
    np.testing.assert_allclose(table.exploratory[0, :5], [1 / 8, 1 / 8, 1 / 8, 1 / 2, 1 / 8])
    found = lower_bound.instance(table)
    assert found[:4] == lower_bound.instance(mdp)[:4] == (5, 2, 0.1, 3)
    assert lower_bound.instance(jsr.envs.hard(5, 2, gated=False)).gate is None


def test_a_family_draws_what_the_same_seed_draws_on_the_host():
    family = jsr.envs.hard_family(7, 3, 3, alternative=True)
    assert pickle.loads(pickle.dumps(family)) == family
    seeds = np.c_[np.zeros(200), np.arange(200)].astype(np.uint32)
    psi = np.asarray(jax.jit(jax.vmap(lambda key: family(key).psi))(seeds))
    np.testing.assert_allclose(psi[9], jsr.envs.hard(7, 3, 3, alternative=True, seed=9).psi, 1e-6)
    theta = np.round(24 * psi[:, :6, 3])
    assert (np.sort(abs(theta), axis=1) == [0, 0, 1, 1, 2, 2]).all()
    assert all(set(column) == {-2, -1, 0, 1, 2} for column in theta.T)
    assert set(psi[:, 6:13, 1].argmax(axis=1)) == set(range(7))


def test_a_large_instance_takes_memory_linear_in_its_gates():
    mdp = jsr.envs.hard(65_536, 2, 3)
    assert sum(np.size(leaf) for leaf in jax.tree.leaves(mdp)) < 20 * 65_536
    assert "2^131071" in repr(mdp)
    with pytest.raises(ValueError, match=r"state 1 has 2\^131071 actions"):
        jsr.envs.to_table(mdp)


@pytest.mark.slow
def test_the_exploratory_policy_separates_lasso_fqi_from_the_lower_bound():
    gates = 4096
    length = 3 * round(20 * np.log(gates))
    lam = 0.2 * np.array([2, 1, 0]) * np.sqrt(np.log(2 * (2 * gates + 4)) / length)
    family, agent = jsr.envs.hard_family(gates, 2, 3, 0.5), jsr.agents.LassoFQI(length, lam)
    result = jsr.estimate_regret(family, agent, gates, 64, record="gap")
    # A solved seed is optimal in xu. With the gates still tied it loses ½ once in d episodes.
    solved = result.records["gap"] < 1 / gates
    assert solved.mean() >= 0.9
    np.testing.assert_allclose(result.final[solved], 0.625 * length, atol=0.5)
    assert result.mean < lower_bound.two_sparse_floor(gates=gates, horizon=3, eps=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 0.17}, r"eps must be at most 1/\(2·\(sparsity − 1\)\) = 0.166667, or some"),
        ({"eps": 0.06, "alternative": True}, "0.0555556 in an alternative"),
        ({"eps": 0}, "eps must be above 0"),
        ({"gates": 6, "alternative": True}, "at least 2·sparsity − 1 = 7"),
        ({"gates": 3}, "at least sparsity"),
        ({"gates": 10**9}, "gates must be at most"),
        ({"sparsity": 1}, "sparsity must be at least 2"),
        ({"alternative": "no"}, "true or false"),
        ({"gate": 64}, "gate must be at most 63"),
        ({"gate": 1, "gated": False}, "M_0 has no gate"),
        ({"support": [1, 1, 2]}, "3 different places"),
        ({"signs": [1, 0, 1]}, "3 values of ±1"),
        ({"alternative": np.ones(63)}, "of which 3 are ±1"),
        ({"alternative": np.arange(63) < 3, "support": [2, 5, 6]}, "both have feature 2"),
    ],
)
def test_impossible_parameters_say_why(options, message):
    with pytest.raises(ValueError, match=message):
        jsr.envs.hard(**options)
