"""AnytimeLassoFQI: its schedule, its regret, and what it refuses."""

import numpy as np
import pytest

import jsparserl as jsr
from jsparserl.agents import AnytimeLassoFQI

DECADES = 10 ** np.arange(1, 10)


def sparse(signal):
    return jsr.envs.random_sparse(4, 16, 12, 3, 3, signal=signal, seed=5)


def run(mdp, episodes, agent=None):
    """All of these share one compilation."""
    return jsr.estimate_regret(
        mdp,
        agent or AnytimeLassoFQI(),
        episodes,
        8,
        checkpoints=DECADES[episodes >= DECADES],
        record="weights",
        sampler="counts",
    )


def schedule(agent, episodes):
    known = sparse(1.0).known
    prepared = agent.prepare(known, {}, episodes)
    return prepared.phase_lengths[: prepared.needs(known, episodes).phases]


@pytest.fixture(scope="module")
def strong():
    return run(sparse(1.0), 10**9)


def test_the_schedule_explores_less_and_less():
    # By episodes 16, 32, 64, 128 and 256 it has explored 8, 16, 32, ⌈4√128⌉ and 4√256.
    assert schedule(AnytimeLassoFQI(explore_scale=4), 200).tolist() == [
        8,
        8,
        8,
        8,
        16,
        16,
        14,
        50,
        18,
        54,
    ]
    assert len(schedule(AnytimeLassoFQI(), 10**12)) == 2 * 37


@pytest.mark.parametrize("growth", [1.05, 2, 100])
@pytest.mark.parametrize(("scale", "power"), [(0, 0.5), (4, 0.5), (1e6, 1)])
def test_every_run_is_a_prefix_of_one_schedule(growth, scale, power):
    agent = AnytimeLassoFQI(growth=growth, explore_scale=scale, explore_power=power)
    endless = schedule(agent, 10**15)
    assert endless.min() >= 0
    assert endless.sum() == 10**15
    for episodes in (1, 16, 17, 12_345):
        lengths = schedule(agent, episodes)
        assert lengths.sum() == episodes
        np.testing.assert_array_equal(lengths[:-1], endless[: len(lengths) - 1])


def test_its_choices_do_not_depend_on_the_number_of_episodes(strong):
    np.testing.assert_allclose(run(sparse(1.0), 10**5).curve, strong.curve[:, :5], rtol=1e-12)


def test_it_learns_the_true_weights(strong):
    mdp = sparse(1.0)
    true = mdp.psi @ mdp.rewards.max(axis=1)
    np.testing.assert_allclose(strong.records["weights"][:, -2], np.tile(true, (8, 1)), atol=1e-3)


def test_once_it_has_learned_it_pays_only_for_exploring(strong):
    mdp = sparse(1.0)
    gap = jsr.optimal_value(mdp) - jsr.policy_value(mdp, jsr.policies.uniform(mdp))
    # N = 1e9 lies in the greedy part of the epoch that ends at 2³⁰.
    assert strong.mean == pytest.approx(0.75 * 2**15 * float(gap), rel=0.01)


def test_its_worst_regret_grows_like_the_root_of_n():
    curves = [run(sparse(2.0**-k), 10**9).curve.mean(axis=0) for k in range(0, 21, 2)]
    worst = np.max(curves, axis=0)
    assert np.polyfit(np.log(DECADES[3:]), np.log(worst[3:]), 1)[0] < 0.55


def test_it_runs_a_trillion_episodes():
    assert run(sparse(2.0**-16), 10**12).mean < 10 * 10**6


def test_it_asks_for_float64_when_the_noise_falls_below_float32():
    known = sparse(1.0).known
    asks = [AnytimeLassoFQI().prepare(known, {}, n).needs(known, n).float64 for n in (10**4, 10**8)]
    assert asks == [False, True]


def test_structured_actions_are_refused():
    with pytest.raises(ValueError, match="needs tabular actions"):
        jsr.estimate_regret(jsr.envs.hard(gates=5, sparsity=2, horizon=3), AnytimeLassoFQI())


@pytest.mark.parametrize(
    "bad", [{"growth": 1}, {"explore_scale": -1}, {"explore_power": 2}, {"explore": "greedy"}]
)
def test_bad_parameters_are_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        AnytimeLassoFQI(**bad)
