"""The regret loop, its batches and its results."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
import pytest

import jsparserl as jsr
from jsparserl.agents import Agent, LassoFQI, Needs, Uniform
from jsparserl.runs.job import Job
from tests.small_mdps import brute_force_value, random_arrays

MDP = jsr.envs.random_sparse(4, 8, 32, 3, horizon=3, signal=0.4)
AGENT = LassoFQI(60, 0.1)


class Fixed(Agent):
    """Plays one policy, in as many phases as asked."""

    def __init__(self, policy, phases=1):
        self.policy, self.phases = policy, phases

    def needs(self, known, episodes):
        return Needs(self.phases, data=None)

    def init(self, key, known, oracles, episodes):
        return ()

    def plan(self, key, state):
        return self.policy, 1


@pytest.fixture(scope="module")
def result():
    return jsr.estimate_regret(MDP, AGENT, 2000, 256, batch_size=256, record="weights")


def test_uniform_regret_is_n_times_the_exact_gap():
    arrays = random_arrays(0)
    mdp = jsr.envs.from_arrays(**arrays)
    values = (brute_force_value(arrays, p) for p in (jsr.policies.optimal(mdp), np.full(2, 0.5)))
    gap = np.subtract(*values)
    for episodes, precision in ((1000, 1e-6), (10**15, 1e-13)):
        run = jsr.estimate_regret(mdp, Uniform(), episodes, 1)
        assert run.checkpoints[-1] == episodes
        np.testing.assert_allclose(run.curve[0], gap * run.checkpoints, rtol=precision)


def test_an_optimal_policy_has_no_regret_at_any_length():
    assert jsr.estimate_regret(MDP, Fixed(jsr.policies.optimal(MDP)), 10**15, 1).mean == 0


def test_many_phases_do_not_drift_in_float32():
    policy = jsr.policies.uniform(MDP)
    one, many = (jsr.estimate_regret(MDP, Fixed(policy, n), 50_000, 1) for n in (1, 50_000))
    np.testing.assert_allclose(many.curve, one.curve, rtol=3e-7)


def test_a_policy_that_is_no_distribution_gives_an_error_not_a_number():
    with pytest.raises(ValueError, match="not a distribution"):
        jsr.estimate_regret(MDP, Fixed(np.full((4, 8), 0.1)), 10, 1)


def test_a_seed_sees_the_same_draws_in_any_batch(result):
    part = jsr.estimate_regret(MDP, AGENT, 2000, 7, first_seed=11, batch_size=5, record="weights")
    np.testing.assert_allclose(part.records["weights"], result.records["weights"][11:18], atol=5e-4)
    np.testing.assert_allclose(part.curve, result.curve[11:18], rtol=1e-5)
    assert len(set(part.final)) > 4


def test_a_family_gives_each_seed_its_own_instance():
    def family(key):
        gap = jax.random.uniform(key, dtype="float32")
        return jsr.envs.from_arrays(np.ones((1, 2, 1)), gap * np.array([[0.0, 1.0]]), 2)

    run = jsr.estimate_regret(family, Uniform(), 100, 16)
    assert len(set(run.final)) == 16
    np.testing.assert_allclose(run.final, 50 * run.records["optimal_value"])


@pytest.mark.parametrize(
    "arrays",
    [
        random_arrays(0) | {"rewards": np.zeros(3)},
        random_arrays(0, actions=1),
        random_arrays(0, states=1),
        random_arrays(0, horizon=1),
    ],
    ids=["no rewards", "one action", "one state", "one step"],
)
def test_mdps_with_nothing_to_learn_cost_only_the_exploration(arrays):
    mdp = jsr.envs.from_arrays(**arrays)
    learned = jsr.estimate_regret(mdp, LassoFQI(300), 1000, 1)
    assert learned.mean == pytest.approx(jsr.estimate_regret(mdp, Uniform(), 300, 1).mean, 1e-5)
    assert "needs two seeds" in repr(learned)


def test_result_statistics(result):
    assert result.final.dtype == np.float64
    assert np.all(np.diff(result.curve, axis=1, prepend=0) >= 0)
    low, high = result.interval(0.95)
    assert low < result.mean < high
    assert high - low == pytest.approx(2 * 1.97 * result.final.std() / 16, rel=0.1)
    assert result.quantiles(0.5) == np.median(result.final)
    assert result.settings["oracles"] == ["exploratory"]


def test_a_saved_result_comes_back_whole(result, tmp_path):
    marked = dataclasses.replace(result, records={**result.records, "flag": result.final > 100})
    marked.save(tmp_path / "run.nc")
    np.testing.assert_equal(vars(jsr.load_result(tmp_path / "run.nc")), vars(marked))


def test_a_failed_save_leaves_the_old_file(result, tmp_path, monkeypatch):
    (tmp_path / "run.nc").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError("disk full")))
    with pytest.raises(OSError, match="disk full"):
        result.save(tmp_path / "run.nc")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
    with pytest.raises(ValueError, match="damaged"):
        jsr.load_result(tmp_path / "run.nc")


def test_the_first_result_format_still_opens():
    stored = jsr.load_result(Path(__file__).parent / "fixtures" / "result_v1.nc")
    assert stored.checkpoints.tolist() == [5, 10]
    assert stored.curve.tolist() == [[2.5, 5.0]] * 3
    assert stored.records["gap"].tolist() == [0.5] * 3
    assert "Uniform()" in repr(stored)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 10**15 + 1}, "at most 1,000,000,000,000,000"),
        ({"episodes": 10.5}, "whole number"),
        ({"num_seeds": -1}, "at least 1"),
        ({"num_seeds": 4 * 10**9}, r"about [\d.]+ TB"),
        ({"checkpoints": [5, 3000]}, "at most 2,000"),
        ({"sampler": "count"}, "Did you mean 'counts'"),
        ({"sampler": "counts", "precision": "float32"}, "wrong numbers"),
        ({"record": "weigths"}, "Did you mean 'weights'"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(ValueError, match=message):
        jsr.estimate_regret(MDP, AGENT, **{"episodes": 2000, "num_seeds": 1, **options})


def test_the_sampler_follows_cost_and_never_the_number_of_seeds():
    for explore, sampler in ((60, "episodes"), (10**6, "counts")):
        jobs = (Job.create(MDP, LassoFQI(explore, 0.1), 10**7, seeds) for seeds in (1, 10**5))
        assert {job.settings["sampler"] for job in jobs} == {sampler}


def test_the_fingerprint_tells_horizons_and_families_apart():
    def family(key, horizon=3):
        return jsr.envs.random_sparse(4, 8, 32, 3, horizon, signal=0.4, seed=key)

    environments = (MDP, family(0), family(0, horizon=4), family)
    prints = [Job.create(env, Uniform(), 10, 1).settings["fingerprint"] for env in environments]
    assert prints[0] == prints[1]
    assert len(set(prints)) == 3
