"""`check_agent` and `record=` on bandits."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import jsparserl as jsr
from jsparserl.agents import ESTC, BanditAgent, BanditNeeds, Uniform
from jsparserl.runs.recorders import Recorder


def agent_with(**methods):
    sound = {
        "init": lambda self, key, known: jnp.zeros(known.dim),
        "act": lambda self, key, state, context: jnp.ones(3) / 3,
        "update": lambda self, key, state, features, reward: state + reward * features,
    }
    return type("Mine", (BanditAgent,), sound | methods)()


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"act": lambda *_: jnp.ones(6) / 6}, r"Mine.act, in round 1: .*\[K\] = \[3\]"),
        ({"act": lambda *_: jnp.ones(3)}, "must sum to 1"),
        ({"act": lambda self, key, state, context: np.eye(3)[int(state[0])]}, "jax.numpy in place"),
        ({"update": lambda *_: jnp.zeros(2)}, "Mine.update, after round 1: it changed state"),
        ({"needs": lambda *_: 3}, "must return a BanditNeeds"),
        ({"needs": lambda *_: BanditNeeds(5), "commit": lambda *_: "done"}, "Mine.commit"),
    ],
)
def test_check_agent_names_a_bandit_agents_fault(methods, message):
    with pytest.raises(ValueError, match=message):
        jsr.check_agent(agent_with(**methods), episodes=10)


def test_a_sound_bandit_agent_passes():
    assert jsr.check_agent(agent_with(), episodes=10) is None


@dataclasses.dataclass(frozen=True)
class Total(Recorder):
    def start(self, env):
        return jnp.zeros(())

    def observe(self, key, env, notes, phase):
        return notes + phase.length * phase.gap

    def finish(self, notes, ending):
        return {"total": notes}


@pytest.mark.parametrize("sampler", ["episodes", "counts"])
def test_bandits_have_the_records_of_mdps(sampler):
    bandit = jsr.envs.linear_bandit(np.eye(3), [1, 0, 0.5], noise=0.01)
    record = ["gap", "policy", "weights", "weight_error", "missed_features", Total()]
    agent = ESTC(90, lam=0.5, explore="uniform")
    result = jsr.estimate_regret(bandit, agent, 200, 4, record=record, sampler=sampler)
    found = result.records
    np.testing.assert_allclose(found["total"], result.final, rtol=1e-5)
    np.testing.assert_allclose(found["gap"], found["policy"][:, 0] @ [0, 1, 0.5], atol=1e-6)
    np.testing.assert_allclose(found["weight_error"], abs(found["weights"] - [[1, 0, 0.5]]).sum(1))
    np.testing.assert_array_equal(
        found["missed_features"], (found["weights"][:, [0, 2]] == 0).sum(1)
    )
    with pytest.raises(ValueError, match="reports weights"):
        jsr.estimate_regret(bandit, Uniform(), 10, 1, record="weight_error")
