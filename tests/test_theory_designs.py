"""The designs and policies that maximise σ_min."""

import numpy as np
import pytest
import scipy.optimize

from jsparserl import ConvergenceWarning, envs, theory


def badly_conditioned(dim):
    arms = np.eye(dim) / np.sqrt(dim)
    arms[1:, 0] = 1
    return arms


def smallest(arms, weights):
    return np.linalg.eigvalsh((arms.T * weights) @ arms)[0]


def test_the_published_optimum():
    arms = badly_conditioned(10)
    weights, found, upper = theory.optimal_design(arms)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert found == pytest.approx(smallest(arms, weights), rel=1e-9)
    assert 1 / upper <= 1569.215 and 1569.205 <= 1 / found <= 1.005 * 1569.21


@pytest.mark.slow
@pytest.mark.parametrize("dim", [2, 25, 50])
def test_badly_conditioned_arms_within_one_percent(dim):
    arms = badly_conditioned(dim)
    # The problem is concave, and symmetric in all arms but the first.
    shares = np.linspace(0.3, 0.999, 700)
    best = max(smallest(arms, np.r_[x, np.full(dim - 1, (1 - x) / (dim - 1))]) for x in shares)
    design = theory.optimal_design(arms)
    assert 0.99 * best <= design.sigma_min <= design.upper <= 1.01 * design.sigma_min
    assert best <= design.upper * (1 + 1e-9)


def test_orthogonal_arms_at_any_scale():
    lengths = 1e-6 * np.logspace(0, 3, 10)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0]
    design, best = theory.optimal_design(lengths[:, None] * rotation), 1 / np.sum(lengths**-2)
    assert best / 1.005 <= design.sigma_min <= best <= design.upper * (1 + 1e-9)


def test_a_search_that_falls_short_warns():
    with pytest.warns(ConvergenceWarning, match="may be up to"):
        theory.optimal_design(np.random.default_rng(0).normal(size=(30, 10)), tolerance=1e-15)


def test_contexts_share_the_work():
    # The rare context alone has e₂, so it plays nothing else.
    arms = [[[1, 0], [0.5, 0]], [[1, 0], [0, 1]]]
    design = theory.optimal_design(arms, probabilities=[0.9, 0.1])
    assert design.weights.shape == (2, 2) and design.weights[1, 1] > 0.99
    assert 0.1 / 1.005 <= design.sigma_min <= 0.1 <= design.upper + 1e-12


def test_arms_that_do_not_span():
    arms = np.pad(badly_conditioned(10), ((0, 0), (0, 2)))
    with pytest.raises(ValueError, match=r"do not span.*10 of 12"):
        theory.optimal_design(arms)
    with pytest.raises(ValueError, match=r"do not span.*1 of 2"):
        theory.optimal_design([[[1, 0]], [[0, 1]]], [1, 0])
    found = theory.optimal_design(arms, within_span=True).sigma_min
    assert 1 / found == pytest.approx(1569.21, rel=0.005)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1, 2],), "shape"),
        (([[np.inf]],), "infinite"),
        ((np.eye(1025),), "limit is 1,024"),
        (([[[1]], [[2]]], [0.5]), r"\[contexts\] = \[2\]"),
        (([[[1]], [[2]]], [0.5, 0.6]), "sum to 1"),
    ],
)
def test_bad_arms_are_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        theory.optimal_design(*arguments)


def lock(states, horizon):
    """Action 1 moves on, and action 0 goes back to the start."""
    transitions = np.zeros((states, 2, states))
    transitions[:, 0, 0] = 1
    transitions[range(states), 1, np.minimum(np.arange(states) + 1, states - 1)] = 1
    return envs.from_arrays(transitions, np.zeros(states), horizon)


def test_the_best_policy_opens_a_lock():
    mdp = lock(12, 12)
    found, best = theory.exploratory_policy(mdp), best_smallest_occupancy(mdp)
    assert found.sigma_min == pytest.approx(theory.sigma_min(mdp, found.policy), rel=1e-12)
    assert best / 1.005 <= found.sigma_min <= best * (1 + 1e-9) <= found.upper * (1 + 1e-8)
    assert found.sigma_min > 100 * theory.sigma_min(mdp, mdp.exploratory)


def best_smallest_occupancy(mdp):
    """max t, over flows μ[H, S, A] ≥ 0 whose mean over stages is at least t."""
    horizon, states, pairs = mdp.horizon, mdp.num_states, mdp.rewards.size
    leaving = np.kron(np.eye(horizon * states), np.ones(mdp.num_actions))
    entering = np.kron(np.eye(horizon, k=-1), mdp.transitions.reshape(pairs, states).T)
    return -scipy.optimize.linprog(
        -np.eye(horizon * pairs + 1)[-1],
        A_ub=np.c_[-np.tile(np.eye(pairs), horizon) / horizon, np.ones(pairs)],
        b_ub=np.zeros(pairs),
        A_eq=np.c_[leaving - entering, np.zeros(horizon * states)],
        b_eq=np.pad(mdp.initial, (0, (horizon - 1) * states)),
    ).fun


@pytest.mark.slow
def test_the_best_policy_of_the_hard_instance_finds_the_gate():
    mdp = envs.to_table(envs.hard(gates=4, sparsity=2, horizon=3, gate=2))
    found = theory.exploratory_policy(mdp)
    assert found.policy[0, 0].argmax() == 2
    assert found.sigma_min == pytest.approx(theory.sigma_min(mdp, found.policy), rel=1e-9)
    assert theory.sigma_min(mdp, mdp.exploratory) < found.sigma_min <= found.upper


def test_an_mdp_without_an_exploratory_policy():
    with pytest.raises(ValueError, match=r"reached in 2 steps do not span.*4 of 6"):
        theory.exploratory_policy(lock(3, 2))
    with pytest.raises(ValueError, match="tabular actions"):
        theory.exploratory_policy(envs.hard(gates=5, sparsity=2, horizon=3))
