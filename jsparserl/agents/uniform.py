"""The learner that does not learn."""

from jsparserl.agents.bandits.protocol import BanditAgent, BanditNeeds
from jsparserl.agents.protocol import Agent, Needs, Oracles
from jsparserl.common.pytree import Array
from jsparserl.core.bandit import model as bandit
from jsparserl.core.bandit.policies import uniform
from jsparserl.core.environment import Known
from jsparserl.features.base import Policy


class Uniform(Agent):
    """Plays every action with equal probability, for ever. It runs on bandits too."""

    def needs(self, known: Known, episodes: int) -> Needs:
        return Needs(phases=1, data=None)

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> Known:
        return known

    def plan(self, key: Array, state: Known) -> tuple[Policy, int]:
        return state.actions.uniform(), 0


class UniformArms(BanditAgent):
    """What `Uniform` stands for on a bandit."""

    def needs(self, known: bandit.Contexts, episodes: int) -> BanditNeeds:
        return BanditNeeds(commit_after=0)

    def init(self, key: Array, known: bandit.Contexts) -> None:
        return None

    def act(self, key: Array, state: None, context: bandit.Context) -> Array:
        return uniform(context)
