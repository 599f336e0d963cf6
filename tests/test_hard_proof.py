"""Searches, the gate-trying learner and the quantities of the lower bound's proof."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats

import jsparserl as jsr
from jsparserl import measure_proof
from jsparserl.agents import Needs, Until
from jsparserl.envs.enumeration import enumerated_policy
from jsparserl.theory import lower_bound


@dataclasses.dataclass(frozen=True, repr=False)
class Searcher(jsr.agents.Agent):
    """Looks for state 1 with uniform play, and then plays action 0."""

    openings: np.ndarray | None = None

    def needs(self, known, episodes):
        return Needs(phases=2, data=None)

    def init(self, key, known, oracles, episodes):
        return known, None

    def plan(self, key, state):
        if state[1] is None:
            return state[0].actions.uniform(), Until(1, 4, self.openings)
        return np.array([[1.0, 0, 0]] * 2), 0

    def update(self, key, state, data):
        return state[0], data

    def report(self, state):
        return state[1]._asdict()


@dataclasses.dataclass(frozen=True, repr=False)
class Watcher(jsr.agents.Agent):
    """Plays uniformly, and notes whether its data, 4 of the first 6 episodes, passed the gate."""

    def needs(self, known, episodes):
        return Needs(phases=2, longest=6, folds=3, unused_folds=1)

    def init(self, key, known, oracles, episodes):
        return known, False

    def plan(self, key, state):
        return state[0].actions.uniform(), 6

    def update(self, key, state, data):
        informative = jax.numpy.eye(5)[1]
        return state[0], sum(data.fold(index).total(informative).sum() for index in (0, 1)) > 0

    def report(self, state):
        return {"seen": state[1]}


def follows(samples, chances):
    seen = np.bincount(samples, minlength=len(chances) + 1)[1:]
    return stats.chisquare(seen, len(samples) * np.asarray(chances)).pvalue > 1e-3


@pytest.mark.parametrize("openings", [None, np.array([2, 0, 1, 2, 0])])
def test_a_search_stops_and_accumulates_its_regret_exactly(openings):
    leave = np.array([0.4, 0.1, 0.2])
    moves = [np.c_[1 - leave, leave], [[0, 1]] * 3]
    mdp, agent = jsr.envs.from_arrays(moves, [0, 1], horizon=2), Searcher(openings)
    options = {"checkpoints": [1, 2, 3, 4], "record": ["episodes", "reached"]}
    result = jsr.estimate_regret(mdp, agent, 6, 4000, **options)
    first = np.full(4, leave.mean()) if openings is None else leave[openings[:4]]
    misses = np.cumprod((1 - first) * (1 - leave.mean()))
    lengths, reached = result.records["episodes"], result.records["reached"]
    assert follows(lengths + ~reached, -np.diff(np.r_[1, misses, 0]))
    expected = np.cumsum(0.4 - first)[np.minimum(lengths[:, None], result.checkpoints) - 1]
    np.testing.assert_allclose(result.curve, expected, atol=1e-6)


@pytest.mark.slow
def test_gate_search_finds_the_gate_and_then_learns():
    def run(**options):
        mdp, agent = jsr.envs.hard(6, 2, 3, 0.5, **options), jsr.agents.GateSearch(600, 0.01)
        options = {"checkpoints": [2, 4, 6, 604], "record": ["gap", "stopping_time"]}
        return jsr.estimate_regret(mdp, agent, 1000, 8, **options)

    # An episode of uniform play loses ½ through the uninformative state, and ¾ through the gate.
    result = run(gate=3)
    assert result.settings["oracles"] == []
    assert result.settings["environment"].startswith("hard(gates=6")
    assert (result.records["stopping_time"] == 4).all()
    assert not result.records["gap"].any()
    curve = [1, 2.25, 2.25 + 2 * 0.625, *[2.25 + 600 * 0.625] * 2]
    np.testing.assert_allclose(result.curve, [curve] * 8, rtol=1e-6)

    result = run(gated=False)
    assert (result.records["stopping_time"] == 1000).all()
    assert not result.records["found_gate"].any()
    np.testing.assert_allclose(result.curve[:, 3], 302, rtol=1e-6)


@pytest.mark.parametrize("sampler", [None, pytest.param("counts", marks=pytest.mark.slow)])
def test_the_stopping_time_is_geometric_and_agrees_with_the_data(sampler):
    mdp, record = jsr.envs.hard(4, 2, 3), ["stopping_time", "measurements", "seen"]
    mdp, options = (jsr.envs.to_table(mdp), {"sampler": sampler}) if sampler else (mdp, {})
    records = jsr.estimate_regret(mdp, Watcher(), 9, 1500, record=record, **options).records
    times, found = records["stopping_time"], records["found_gate"]
    assert follows(times + ~found, -np.diff(np.r_[0.75 ** np.arange(10), 0]))
    np.testing.assert_array_equal(records["seen"], times <= 4)
    np.testing.assert_allclose(records["measurements"].T, [(times - found) / 3] * 3, rtol=1e-6)


def test_the_kl_of_an_episode_agrees_with_enumeration():
    mdp = jsr.envs.hard(7, 3, 3, 1 / 12, support=[0, 3], signs=[1, -1])
    z_tilde, theta = np.array([0, -1, 0, 0, 1, 0]), lower_bound.instance(mdp).theta
    z = mdp.known.actions.layout.blocks_of(2)[0].factor.vectors()
    good, shifted = 0.5 + z @ theta, 0.5 + z @ (theta + z_tilde / 6)
    each = special.rel_entr(good, shifted) + special.rel_entr(1 - good, 1 - shifted)
    signs = [0.5, -1, 0.2, 0.9, 0, 1]
    for inclusion in ([1 / 3] * 6, [0.25, 1, 0, 0.25, 0.25, 0.25], [1, 0, 0, 0, 1, 0]):
        policy = mdp.known.actions.checked({2: [inclusion, signs]}, 3)
        chances = enumerated_policy(mdp.known.actions.layout, policy)[2, : len(z)]
        assert lower_bound.kl_per_episode(mdp, policy, z_tilde) == pytest.approx(chances @ each)


def test_least_measured_is_the_minimum_or_beats_the_average():
    factors = np.random.default_rng(0).normal(size=(60, 60))
    matrix, theta = factors @ factors.T, np.r_[1, 0, 1, np.zeros(57)]
    small = [z for z in itertools.product((-1, 0, 1), repeat=7) if np.count_nonzero(z) == 2]
    values = [z @ matrix[:7, :7] @ z for z in np.array(small) if not z[0] and not z[2]]
    found = lower_bound.least_measured(matrix[:7, :7], theta[:7])
    assert found.exact
    assert found.value == pytest.approx(min(values))

    theta[3:7] = 1
    found = lower_bound.least_measured(matrix, theta)
    assert not found.exact
    assert np.count_nonzero(found.z_tilde[theta == 0]) == 6
    assert found.value <= np.sort(matrix.diagonal()[theta == 0])[:6].sum()


def test_lower_bounds():
    bounds = {(5, 2, 3): 0.14347949685920053, (6, 3, 5): 0.4893976357951231}
    for (d, s, horizon), bound in (bounds | {(64, 4, 6): 10.548029796519318}).items():
        assert lower_bound.regret_floor(gates=d, sparsity=s, horizon=horizon) == pytest.approx(
            bound
        )
        assert bound > lower_bound.theorem_floor(gates=d, horizon=horizon)
    assert int(lower_bound.two_sparse_floor(gates=65_536, horizon=3, eps=0.5)) == 10_922


@pytest.mark.parametrize(
    ("gates", "tabular"),
    [(6, False), *(pytest.param(*x, marks=pytest.mark.slow) for x in [(5, True), (40, False)])],
)
def test_the_proof_on_uniform_play(gates, tabular):
    mdp = jsr.envs.hard(gates, 3, 3)
    proof = measure_proof(jsr.envs.to_table(mdp) if tabular else mdp, jsr.agents.Uniform())
    times, found = (proof.result.records[name] for name in ("stopping_time", "found_gate"))
    expected = gates * (1 - (1 - 1 / gates) ** gates)
    assert proof.stopping_time == pytest.approx(expected, abs=4 * times.std() / 16)
    each = lower_bound.kl_per_episode(mdp, {}, proof.z_tilde)
    assert proof.kl == pytest.approx(each * (times - found).mean())
    assert 0.4 * proof.kl_bound < proof.kl < proof.kl_bound
    assert proof.regret_floor < proof.result.mean
    assert proof.exact == (gates < 40)


def test_the_printed_kl_bound_fails_where_the_corrected_one_holds():
    # Episodes spent evenly off θ's support: d − 1 of them, if the right gate is tried last.
    mdp, sizes = jsr.envs.hard(7, 3, 3, support=[0, 3]), {"gates": 7, "sparsity": 3}
    policy = {2: [[0, 0.5, 0.5, 0, 0.5, 0.5], [0] * 6]}
    kl = 6 * lower_bound.kl_per_episode(mdp, policy, [0, 1, 1, 0, 0, 0])
    assert lower_bound.kl_bound(**sizes, rule="printed") < kl
    assert kl < lower_bound.kl_bound(**sizes, episodes=6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jsr.estimate_regret(jsr.envs.random_sparse(5, 4, 8), jsr.agents.GateSearch()),
         "GateSearch is for envs.hard"),
        (lambda: lower_bound.instance(jsr.envs.random_sparse(5, 128, 12)), "is for envs.hard"),
        (lambda: measure_proof(jsr.envs.hard_family(), None), "one of its members"),
        (lambda: measure_proof(jsr.envs.hard(alternative=True), None), "alternative already"),
        (lambda: measure_proof(jsr.envs.hard(8, 2, eps=0.5), None), "eps must be at most"),
        (lambda: lower_bound.regret_floor(gates=9, sparsity=2, horizon=3, eps=0.15), "up to"),
        (lambda: lower_bound.theorem_floor(gates=9, horizon=2), "H ≥ 3"),
        (lambda: lower_bound.least_measured([1, 2], [1, 0, 0]), "theta must be"),
    ],
)  # fmt: skip
def test_misuse_says_why(call, message):
    with pytest.raises(ValueError, match=message):
        call()
