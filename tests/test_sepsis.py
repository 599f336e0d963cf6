"""ICU-Sepsis against published values, and policies with empty rows."""

import sys
from importlib import metadata

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jsparserl as jsr
from jsparserl.regressors.solvers.design import Matrix


@pytest.fixture(scope="module")
def sepsis():
    return jsr.envs.icu_sepsis(horizon=10)


@pytest.fixture(scope="module")
def package():
    path = metadata.distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")
    with np.load(path) as data:
        return {name: data[name] for name in ("expert_policy", "sofa_scores")}


def test_values_of_uniform_play_the_clinicians_and_the_optimum(sepsis):
    rules = jsr.policies.uniform(sepsis), jsr.policies.exploratory(sepsis)
    found = [*(jsr.policy_value(sepsis, rule) for rule in rules), jsr.optimal_value(sepsis)]
    np.testing.assert_allclose(found, [0.521766, 0.529198, 0.636392], atol=3e-6)

    moves, values, by_horizon = sparse.csr_array(sepsis.transitions.reshape(-1, 716)), 0, {}
    for horizon in range(1, 201):
        q = sepsis.rewards + (moves @ (values + np.zeros((716, 3)))).T.reshape(3, 716, 25)
        values = np.column_stack([*(rules * q[:2]).sum(axis=2), q[2].max(axis=1)])
        by_horizon[horizon] = sepsis.initial @ values
    np.testing.assert_allclose(by_horizon[100], [0.780040, 0.781822, 0.875047], atol=1e-6)
    np.testing.assert_allclose(by_horizon[200], [0.780071, 0.781845, 0.875142], atol=1e-6)


def test_the_features_are_named_and_stored_once(sepsis, package):
    assert "icu_sepsis" not in sys.modules
    assert (sepsis.dim, len(sepsis.feature_names)) == (25 * 48, 47)
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(sepsis.known)) < 1e6
    sofa = sepsis.state_features[:713, sepsis.feature_names.index("SOFA")]
    assert np.corrcoef(sofa, package["sofa_scores"][:713])[0, 1] > 0.99


def test_the_features_act_as_their_full_table(sepsis):
    design = sepsis.known.actions.design()
    design = design.replace(states=design.states[:5, :4], actions=3)
    rows = np.array([np.kron(a, x) for x in design.states for a in np.eye(3)])
    np.testing.assert_array_equal(design.transposed.T, rows)
    for method, argument in {
        "predict": np.arange(12.0),
        "correlate": np.arange(15.0),
        "mean_squares": np.arange(15.0),
        "columns": np.array([7, 0, 11]),
    }.items():
        ours, full = (getattr(each, method)(argument) for each in (design, Matrix(rows.T)))
        np.testing.assert_allclose(ours, full, atol=1e-5)
    expected = np.kron(np.eye(25)[3], [*sepsis.state_features[9], 1])
    np.testing.assert_allclose(sepsis.known.actions.feature(9, 3), expected, rtol=1e-6)


def test_the_packages_own_policy_is_accepted(sepsis, package):
    assert not package["expert_policy"][713:].any()
    assert jsr.policy_value(sepsis, package["expert_policy"]) == pytest.approx(0.529198, abs=3e-6)


def test_a_row_may_be_empty_only_where_the_action_cannot_matter():
    moves = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]
    empty, full = np.array([[0.0, 1], [0, 0]]), [[0, 1], [0.5, 0.5]]
    mdp = jsr.envs.from_arrays(moves, [0, 1], 3, exploratory=empty)
    np.testing.assert_array_equal(mdp.exploratory, full)
    np.testing.assert_array_equal(jsr.interop.policy_table(mdp, empty), full)
    assert jsr.policy_value(mdp, empty) == 2 == jax.jit(jsr.policy_value)(mdp, empty)
    assert jsr.rollout(jax.random.key(0), mdp, empty).rewards.sum() == 2

    class Fixed(jsr.agents.Uniform):
        def plan(self, key, state):
            return jnp.asarray(empty), super().plan(key, state)[1]

    assert not jsr.estimate_regret(mdp, Fixed(), 10, 2).final.any()
    with pytest.raises(ValueError, match=r"policy\[0\] must sum to 1"):
        jsr.policy_value(mdp, empty[::-1])
    with pytest.raises(ValueError, match=r"policy\[1\] must sum to 1"):
        jsr.policy_value(jsr.envs.from_arrays(moves, [[0, 0], [0, 1]], 3), empty)
