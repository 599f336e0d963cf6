"""`jsparserl inspect`."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from jsparserl import envs, theory
from jsparserl.cli import main
from jsparserl.studies.inspection import inspect_environment

SMALL = ["-e", "states=4", "-e", "actions=16", "-e", "dim=12", "-e", "sparsity=3", "--horizon", "3"]


def inspect(*arguments):
    return CliRunner().invoke(main, ["inspect", *arguments], catch_exceptions=False)


def facts_of(*arguments):
    facts = json.loads(inspect(*arguments, "--json").stdout, parse_constant=pytest.fail)
    assert all(facts[name] is None for name in facts["skipped"])
    assert inspect(*arguments).stdout.count("skipped") == len(facts["skipped"])
    return facts


def test_a_file_that_states_no_sparsity(tmp_path):
    mdp = envs.random_sparse(4, 16, 12, 3, 3)
    arrays = {
        name: getattr(mdp, name) for name in ("transitions", "rewards", "features", "initial")
    }
    np.savez(tmp_path / "mine.npz", horizon=3, **arrays)
    facts = facts_of(str(tmp_path / "mine.npz"), "--episodes", "1e12", "--delta", "0.1")
    assert not facts["skipped"] and not facts["unmet_assumptions"]
    assert facts["support"] == np.flatnonzero(mdp.support).tolist() and facts["identifiable"]
    best = uniform = np.zeros(4)
    for _ in range(3):
        best = (mdp.rewards + mdp.transitions @ best).max(axis=1)
        uniform = (mdp.rewards + mdp.transitions @ uniform).mean(axis=1)
    assert facts["optimal_value"] == pytest.approx(best.mean(), rel=1e-12)
    assert facts["uniform_value"] == pytest.approx(uniform.mean(), rel=1e-12)
    lower, upper = (facts["restricted_eigenvalue"][end] for end in ("lower", "upper"))
    assert 0 < facts["sigma_min"] <= lower < upper
    problem = {"dim": 12, "sparsity": 3, "horizon": 3, "episodes": 1e12, "delta": 0.1}
    assert facts["n1_theorem"] == pytest.approx(theory.exploration_length(**problem, c_min=lower))
    assert facts["bound_proved"] == pytest.approx(6 * facts["n1_theorem"])


def test_a_misspecified_mdp_is_flagged():
    facts = facts_of(*SMALL, "-e", "misspecification=0.2")
    assert not facts["linear"] and facts["distance_on_support"] > 0.1
    assert facts["unmet_assumptions"] == ["the MDP is not linear in its active features"]


def test_frozen_lake_has_no_exploratory_policy():
    facts = facts_of("FrozenLake-v1", "--horizon", "20")
    assert facts["optimal_value"] == pytest.approx(0.19913270083486323, rel=1e-12)
    assert facts["sigma_min"] == 0 and facts["n1_remark_a2"] > 0
    assert "not certified" in facts["skipped"]["n1_theorem"]


def test_a_family_of_hard_instances():
    facts = facts_of("hard-family", "-e", "gates=5", "-e", "sparsity=2", "--horizon", "3")
    names = (
        "optimal_value",
        "uniform_value",
        "exploratory_value",
        "sigma_min",
        "sigma_min_uniform",
    )
    expected = (0.5625, 0.45, 0.375, 0.002437331210692563, 0.0009760847302684557)
    assert [facts[name] for name in names] == pytest.approx(expected, rel=1e-10)
    assert (facts["kind"], facts["sparsity"]) == ("family", 7)


@pytest.mark.slow
@pytest.mark.parametrize("gates", [2**16, 2**22])
def test_large_hard_instances(gates):
    facts = facts_of("hard", "-e", f"gates={gates}")
    assert facts["optimal_value"] == pytest.approx(2.375)
    assert ("sigma_min" in facts["skipped"]) == (gates == 2**22)


@pytest.mark.slow
def test_full_sizes():
    assert facts_of("Taxi-v4", "--horizon", "30")["optimal_value"] == pytest.approx(7.93)
    default = facts_of()
    assert not default["skipped"] and default["recovered_sparsity"] == 5


def test_fixed_arms():
    facts = facts_of("linear-bandit", "-e", "arms=badly-conditioned", "-e", "dim=10")
    assert 1 / facts["sigma_min"] == pytest.approx(1569.21, rel=0.005)
    assert facts["sigma_min_uniform"] < facts["sigma_min"] <= facts["sigma_min_upper"]
    few = facts_of("linear-bandit", "-e", "arms=3", "-e", "dim=10")
    assert "do not span" in few["skipped"]["sigma_min"]


def test_gaussian_contexts():
    facts = inspect_environment(envs.gaussian_bandit(dim=4, sparsity=2, max_norm=2))
    squares = np.random.default_rng(0).chisquare(4, 100_000)
    assert facts["sigma_min_uniform"] == pytest.approx(np.minimum(squares, 4).mean() / 4, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*SMALL, "--delta", "1"], "delta"),
        ([*SMALL, "--episodes", "many"], "episodes"),
        (["hard", "-e", "eps=0.9"], "eps"),
        (["missing.npz"], "missing.npz"),
    ],
)
def test_bad_input_exits_with_one_message(arguments, cause):
    outcome = inspect(*arguments)
    assert outcome.exit_code == 2 and cause in outcome.stderr and not outcome.stdout
