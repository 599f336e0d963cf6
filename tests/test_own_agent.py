"""Users' own learners: the guide's example, `module:name` and `check_agent`."""

import json
import re
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner

import jsparserl as jsr
from jsparserl.agents import Agent, Needs, Until
from jsparserl.cli import main

GUIDE = Path(__file__).parents[1] / "docs" / "agents.md"


def test_the_guides_agent_runs_from_the_command_line(tmp_path, monkeypatch):
    source = re.search(r"```python\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.S)[1]
    assert len(source.splitlines()) <= 30
    (tmp_path / "guide_agent.py").write_text(source, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def mean(epsilon):
        command = "run --env chain -e states=2 -e horizon=2 --agent guide_agent:EpsilonGreedy "
        command += f"-a epsilon={epsilon} --episodes 200 --num-seeds 2 --no-plot --json"
        run = CliRunner().invoke(main, command, catch_exceptions=False)
        assert run.exit_code == 0, run.output
        return json.loads(run.stdout)["mean"]

    uniform = 200 * (0.9 - 0.5) * 0.95
    assert 0.2 * uniform <= mean(0.2) < 0.3 * uniform


def agent_with(**methods):
    """Uniform play that counts its phases, with some methods replaced."""
    sound = {
        "needs": lambda self, known, episodes: Needs(phases=4, data=None),
        "init": lambda self, key, known, oracles, episodes: {"phase": jnp.int32(0)},
        "plan": lambda self, key, state: (jnp.full((4, 3), 1 / 3), 1),
        "update": lambda self, key, state, data: {"phase": state["phase"] + 1},
    }
    return type("Mine", (Agent,), sound | methods)()


def planning(policy=lambda phase: jnp.full((4, 3), 1 / 3), length=1):
    return {"plan": lambda self, key, state: (policy(state["phase"]), length)}


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        (
            planning(lambda _: jnp.ones((3, 4)) / 4),
            r"Mine.plan: .*\[S, A\] = \[4, 3\].*got \[3, 4\]",
        ),
        (planning(lambda _: jnp.ones((4, 3))), r"policy\[0\] must sum to 1, but sums to 3"),
        (planning(lambda _: np.tile([2, -1, 0], (4, 1))), r"policy\[0, 1\] is a negative"),
        (planning(lambda n: jnp.full((4, 3), (2 - n) / (6 - 3 * n))), r"phase 3: .* is NaN"),
        (planning(lambda n: np.eye(4, 3)[int(n)]), "use jax.numpy in place of NumPy"),
        (planning(length=0.5), "length must be a whole number"),
        (planning(length=np.ones(2)), r"one whole number, but is .* shape \[2\]"),
        (planning(length=Until(0, 5)), "phase 4: the last phase .* cannot be an Until"),
        (planning(length=2) | {"needs": Agent.needs}, "asks for 2 episodes, .* longest=1"),
        ({"plan": lambda *_: jnp.ones((4, 3)) / 3}, r"a pair \(policy, episodes\)"),
        ({"plan": Agent.plan}, "must define plan"),
        ({"init": lambda *_: {"phase": "first"}}, r"Mine.init: .*\['phase'\] is a str"),
        ({"init": lambda self, key: 0}, "Mine.init: TypeError"),
        ({"update": lambda *_: None}, "must return the new state"),
        (
            {"update": lambda *_: {"phase": jnp.zeros(2, int)}},
            r"state\['phase'\] from .* to .*\[2\]",
        ),
        ({"update": lambda *_: {"other": 1}}, "changed the state's fields"),
        ({"prepare": lambda *_: None}, "Mine.prepare: it must return an agent"),
        ({"needs": lambda *_: 3}, "Mine.needs: it must return a Needs"),
        ({"report": lambda *_: 3}, "Mine.report: it must return a dict"),
        ({"oracles": ("suport",)}, "Did you mean 'support'"),
    ],
)
def test_check_agent_names_the_fault(methods, message):
    with pytest.raises(ValueError, match=message):
        jsr.check_agent(agent_with(**methods))


def test_check_agent_uses_the_given_mdp():
    available = np.arange(12).reshape(4, 3) != 5
    mdp = jsr.envs.from_arrays(np.full((4, 3, 4), 0.25), np.zeros(4), 2, available=available)
    assert jsr.check_agent(agent_with()) is None
    with pytest.raises(ValueError, match=r"policy\[1, 2\] gives weight to an action that is not"):
        jsr.check_agent(agent_with(), mdp)


@pytest.mark.parametrize(
    ("agent", "message"), [(jsr.agents.UCBVI, r"such as UCBVI\(\)"), (object(), "a subclass of")]
)
def test_check_agent_refuses_what_is_no_agent(agent, message):
    with pytest.raises(ValueError, match=message):
        jsr.check_agent(agent)


def test_an_attribute_that_cannot_be_a_constant_is_named():
    agent = agent_with()
    agent.table = [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match=r"Mine\.table must be a number, an array or a hashable"):
        jsr.check_agent(agent)


@pytest.mark.parametrize(
    ("record", "message"),
    [(True, "takes names"), ([["gap"]], "takes names"), ("policy", "tabular")],
)
def test_what_cannot_be_recorded_is_refused(record, message):
    mdp = jsr.envs.hard(gates=4, sparsity=2) if record == "policy" else jsr.envs.chain()
    with pytest.raises(ValueError, match=message):
        jsr.estimate_regret(mdp, jsr.agents.Uniform(), 10, 2, record=record)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Uniform", "LassoFQI", "LSVIUCB", "QLearningUCB", "GateSearch"])
def test_built_in_agents_pass(name):
    mdp = jsr.envs.hard(gates=4, sparsity=2, horizon=3) if name == "GateSearch" else None
    assert jsr.check_agent(getattr(jsr.agents, name)(), mdp, episodes=30) is None
