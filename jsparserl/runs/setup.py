"""From an environment and an agent to a simulation."""

from typing import Any

from jsparserl.agents.round_protocol import BanditAgent
from jsparserl.bandit.model import Bandit
from jsparserl.mdp.model import MDP
from jsparserl.runs.mdp_setup import simulate_mdp
from jsparserl.runs.simulation import Request, Simulation


def simulate(env: Any, agent: Any, request: Request) -> Simulation:
    """Checks that they suit each other, and settles every choice. No loop is compiled."""
    if isinstance(env, Bandit):
        from jsparserl.runs.bandit_setup import simulate_bandit  # MDPs need not wait for it

        return simulate_bandit(env, agent, request)
    if not isinstance(env, MDP) and not callable(env):
        raise ValueError(
            "the environment must come from jsparserl.envs, or be a function from a key to an MDP; "
            f"got {type(env).__name__}"
        )
    if isinstance(agent, BanditAgent):
        raise ValueError(
            f"{agent!r} cannot run on an MDP or a family: bandit agents learn unknown rewards "
            "and do not plan over states. Use an MDP agent such as LassoFQI, or a bandit such "
            "as envs.gaussian_bandit()."
        )
    return simulate_mdp(env, agent, request)
