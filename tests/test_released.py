"""Programs written against release 0.2.0 must keep working. Never edit `released/` or these values.

`released/` holds that release's manual, each page's examples as one program. `agents` and
`bandits` define an agent and a bandit agent against its protocols.
"""

import dataclasses
import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jsparserl as jsr
from jsparserl import envs

PAGES = sorted((Path(__file__).parent / "released").glob("*.txt"))
QUICK = ("agents", "bandits", "concepts", "environments", "statistics")


@pytest.mark.filterwarnings("ignore:too few")
@pytest.mark.parametrize(
    "page",
    [pytest.param(x, id=x.stem, marks=() if x.stem in QUICK else pytest.mark.slow) for x in PAGES],
)
def test_the_released_manual_runs(page, tmp_path, monkeypatch, capsys):
    if page.stem == "adapters":
        pytest.importorskip("gymnax")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    with jax.numpy_rank_promotion("allow"):  # as users have it
        exec(compile(page.read_text(encoding="utf-8"), page, "exec"), {"__name__": "__main__"})
    plt.close("all")
    assert "nan" not in capsys.readouterr().out.lower().split()


def probe(array):
    values = np.ravel(array).astype(float)
    return values @ np.cos(np.arange(values.size))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (
            lambda: envs.random_sparse(6, 8, 20, 3, 3, seed=7),
            (16.972807432, 1.68820306, 0.949906946),
        ),
        (
            lambda: envs.random_sparse(
                6, 8, 20, 3, 3, 0.5, 2**40, correlation=0.3, misspecification=0.1
            ),
            (16.965959547, 3.340956852, 0.949906946),
        ),
        (lambda: envs.low_rank(seed=3), (3.883147297, -2.541603512, 1.761281799)),
        (lambda: envs.deep_sea(5, seed=2), (-0.207643835, -4.499145461, -0.96172669)),
        (
            lambda: envs.with_irrelevant_features(envs.chain(), 7, seed=4),
            (-8.579382177, 1.292831147, -0.97961518),
        ),
        (
            lambda: envs.to_table(envs.hard(4, 2, 3, seed=5)),
            (7.036061729, 5.043107729, 0.748037525),
        ),
    ],
)
def test_a_seed_gives_the_released_mdp(build, expected):
    mdp = build()
    found = [probe(table) for table in (mdp.features, mdp.transitions, mdp.rewards)]
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_a_seed_gives_the_released_bandit():
    bandits = envs.linear_bandit(12, dim=9, seed=3), envs.contextual_bandit(4, dim=9, seed=3)
    found = [probe(table) for bandit in bandits for table in (bandit.features, bandit.theta)]
    np.testing.assert_allclose(
        found, [-0.221454898, 1.455851804, -0.311563213, 1.455851804], atol=1e-8
    )


def test_a_new_result_can_be_paired_with_a_released_one():
    result = jsr.estimate_regret(envs.chain(), jsr.agents.Uniform(), 10, 2)
    assert result.settings["fingerprint"] == "d1397907973bf07f"


@pytest.mark.parametrize("name", ["LassoFQI", "RidgeFQI", "OracleFQI", "AnytimeLassoFQI"])
def test_an_agent_can_be_rebuilt_from_its_fields(name):
    agent = getattr(jsr.agents, name)(explore="uniform")
    assert repr(type(agent)(**dataclasses.asdict(agent))) == repr(agent)
