"""What the pure functions and `fitted_q` take, and what they refuse."""

import jax
import numpy as np
import pytest

import jsparserl as jsr
from jsparserl.core.data.counts import Visits

MDP = jsr.envs.chain(states=3, horizon=2)
KEY = np.zeros(2, np.uint32)


@pytest.mark.parametrize("env", [jsr.envs.hard_family(), jsr.envs.gaussian_bandit()])
def test_a_family_or_a_bandit_is_no_mdp(env, tmp_path):
    for call in (
        jsr.policies.uniform,
        jsr.policies.exploratory,
        jsr.policies.optimal,
        lambda env: jsr.rollout(KEY, env, MDP.exploratory),
        lambda env: jsr.envs.save(tmp_path / "saved.npz", env),
    ):
        with pytest.raises(ValueError, match="expected an MDP"):
            call(env)


@pytest.mark.slow
def test_a_state_out_of_range_stays_with_a_reward_of_nan():
    for index in (-1, 3):
        state, reward, _ = jsr.step(KEY, MDP, jsr.State(index, 0), 1)
        assert state.index == index and np.isnan(reward)


def test_an_action_must_be_an_integer():
    with pytest.raises(ValueError, match="integer type, got float"):
        jax.eval_shape(jsr.step, KEY, MDP, jsr.State(0, 0), 1.0)


def test_either_form_of_an_agents_counts_can_be_fitted():
    visits = Visits(*np.zeros((2, 2, 8), np.int32), np.ones((2, 8), np.int32), (3, 2))
    as_list, as_table = (jsr.fitted_q(MDP, x, 0.1) for x in (visits, visits.dense()))
    np.testing.assert_allclose(as_list.values, as_table.values)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (jsr.Counts(MDP.transitions), r"not of an MDP with \[S, A\] = \[3, 2\]"),
        (jsr.Counts(-np.ones((3, 3, 2))), "is negative"),
        (jsr.Transitions(0, 1, 1), r"states must have shape \[n\]"),
        (jsr.Transitions(*np.zeros((3, 2, 2, 2))), r"states must have shape \[n\]"),
    ],
)
def test_bad_data_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        jsr.fitted_q(MDP.known, data, 0.1)
