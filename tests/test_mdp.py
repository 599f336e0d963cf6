"""Planning and simulation against brute force."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jsparserl as jsr
from jsparserl.common.pytree import in_float64
from jsparserl.core.planning import exact_optimum
from jsparserl.runs.evaluation.exact import ExactEvaluator
from tests.small_mdps import (
    brute_force_value,
    fits_distribution,
    paths,
    random_arrays,
    random_policy,
)

ARRAYS = random_arrays(0, zeros=0.5)
MDP = jsr.envs.from_arrays(**ARRAYS)
KEYS = np.random.default_rng(0).integers(2**32, size=(60_000, 2), dtype=np.uint32)
gap = jax.jit(lambda mdp, gaps, policy: ExactEvaluator(gaps).regret(mdp, policy))


@pytest.mark.parametrize("shape", [(3, 2), (3, 3, 2)])
def test_policy_value_is_the_mean_over_all_episodes(shape):
    policy = random_policy(1, *shape)
    assert jsr.policy_value(MDP, policy) == pytest.approx(brute_force_value(ARRAYS, policy), 1e-5)


def test_optimal_value_is_the_best_of_all_policies():
    arrays = random_arrays(2, states=2)
    best = max(
        brute_force_value(arrays, np.eye(2)[np.reshape(choice, (3, 2))])
        for choice in itertools.product(range(2), repeat=6)
    )
    mdp = jsr.envs.from_arrays(**arrays)
    assert jsr.optimal_value(mdp) == pytest.approx(best, rel=1e-5)
    assert brute_force_value(arrays, jsr.policies.optimal(mdp)) == pytest.approx(best, rel=1e-12)


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6))
def test_gaps_are_never_negative_and_exactly_zero_at_the_optimum(seed):
    mdp, policy = jsr.envs.from_arrays(**random_arrays(seed)), random_policy(seed, 3, 3, 2)
    best = exact_optimum(mdp)
    assert gap(mdp, best.gaps, best.policy) == 0
    expected = best.value - in_float64(jsr.policy_value, mdp, policy)
    assert 0 <= gap(mdp, best.gaps, policy) == pytest.approx(expected, rel=1e-5)


def test_greedy_is_uniform_over_ties_within_rounding():
    mdp = jsr.envs.from_arrays(np.ones((1, 3, 1)), [[0.1 + 0.2, 0.3, 0.3 - 1e-9]], 1)
    assert jsr.policies.optimal(mdp).tolist() == [[[0.5, 0.5, 0]]]


@pytest.mark.parametrize("shape", [(3, 2), (3, 3, 2)])
def test_rollouts_have_the_exact_distribution(shape):
    policy = random_policy(3, *shape)
    episodes = jax.device_get(jax.jit(jax.vmap(lambda key: jsr.rollout(key, MDP, policy)))(KEYS))
    codes = np.ravel_multi_index((*episodes.states.T, *episodes.actions.T), (3,) * 4 + (2,) * 3)
    chances = np.array([chance for chance, _ in paths(ARRAYS, policy)])
    assert fits_distribution(np.bincount(codes, minlength=len(chances)), chances) > 1e-4
    expected = ARRAYS["rewards"][episodes.states[:, :-1], episodes.actions]
    np.testing.assert_allclose(episodes.rewards, expected, rtol=1e-6)


def test_step_works_inside_a_users_scan_and_never_resets():
    def episode(key):
        def advance(state, key):
            state, _, done = jsr.step(key, MDP, state, 1)
            return state, (state.index, done)

        keys = jax.random.split(key, 5)
        first = jsr.reset(keys[0], MDP)
        return first.index, *jax.lax.scan(advance, first, keys[1:])[1]

    first, following, done = jax.device_get(jax.jit(jax.vmap(episode))(KEYS))
    assert np.all(done == [False, False, True, True])
    joint = ARRAYS["initial"][:, None] * ARRAYS["transitions"][:, 1]
    assert fits_distribution(np.bincount(3 * first + following[:, 0], minlength=9), joint) > 1e-4


def test_an_action_out_of_range_gives_nan_not_a_neighbour():
    state = jsr.reset(KEYS[0], MDP)
    assert all(np.isnan(jsr.step(KEYS[1], MDP, state, action)[1]) for action in (-1, 2))


def test_mdps_stack_and_vmap():
    mdps = [jsr.envs.from_arrays(**random_arrays(seed)) for seed in range(3)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *mdps)
    expected = [jsr.optimal_value(mdp) for mdp in mdps]
    np.testing.assert_allclose(jax.vmap(jsr.optimal_value)(stacked), expected, rtol=1e-6)


def test_unavailable_actions_are_never_chosen():
    rewards, available = [[-1.0, np.nan]], [[True, False]]
    mdp = jsr.envs.from_arrays([[[1], [0]]], rewards, 2, available=available)
    assert jsr.optimal_value(mdp) == jsr.policy_value(mdp, jsr.policies.uniform(mdp)) == -2
    with pytest.raises(ValueError, match=r"policy\[0, 1\] gives weight"):
        jsr.policy_value(mdp, [[0.5, 0.5]])


@pytest.mark.parametrize(
    ("policy", "message"), [(np.ones((3, 2)), "must sum to 1"), (np.ones((2, 3)) / 3, "shape")]
)
def test_a_bad_policy_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        jsr.policy_value(MDP, policy)


def test_a_family_has_no_single_value():
    with pytest.raises(ValueError, match="call the family"):
        jsr.optimal_value(lambda key: jsr.envs.chain())
