"""From an environment and an agent to a simulation."""

import inspect
from typing import Any

from jsparserl.agents.bandits.protocol import BanditAgent
from jsparserl.agents.protocol import Agent
from jsparserl.core.bandit.model import Bandit
from jsparserl.core.model import MDP
from jsparserl.core.simulator import Simulator
from jsparserl.runs.mdp_setup import simulate_mdp
from jsparserl.runs.simulation import Request, Simulation


def simulate(env: Any, agent: Any, request: Request) -> Simulation:
    """Checks that they suit each other, and settles every choice. No loop is compiled."""
    if request.rollouts and not isinstance(env, Simulator):
        raise ValueError("rollouts is for simulators. This environment is evaluated exactly.")
    if isinstance(env, Bandit):
        from jsparserl.runs.bandit_setup import simulate_bandit  # MDPs need not wait for it

        return simulate_bandit(env, agent, request)
    if not isinstance(env, MDP | Simulator) and not takes_a_key(env):
        raise ValueError(
            "the environment must come from jsparserl.envs, or be a function from a key to an MDP; "
            f"got {type(env).__name__}. To run your own reset and step, pass them to "
            "jsparserl.envs.from_functions."
        )
    if isinstance(agent, BanditAgent):
        raise ValueError(
            f"{agent!r} cannot run on an MDP or a family: bandit agents learn unknown rewards "
            "and do not plan over states. Use an MDP agent such as LassoFQI, or a bandit such "
            "as envs.gaussian_bandit()."
        )
    if not isinstance(agent, Agent):
        raise ValueError(f"{agent!r} cannot run on an MDP: it is not an instance of agents.Agent")
    if isinstance(env, Simulator):
        from jsparserl.runs.simulator_setup import simulate_simulator

        return simulate_simulator(env, agent, request)
    return simulate_mdp(env, agent, request)


def takes_a_key(family: Any) -> bool:
    """Whether it can be a family, unlike a bare `step`."""
    try:
        inspect.signature(family).bind(None)
    except TypeError:
        return False
    return True
