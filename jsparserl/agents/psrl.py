"""PSRL: Osband, Russo and Van Roy (2013), (More) Efficient RL via Posterior Sampling."""

import dataclasses
from typing import NamedTuple

import jax

from jsparserl.agents import draws
from jsparserl.agents import value_iteration as vi
from jsparserl.agents.protocol import Agent, Needs, Oracles
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.datasets.transitions import Episodes
from jsparserl.features.base import Policy
from jsparserl.mdp.model import Known


class PSRLState(NamedTuple):
    """What PSRL carries."""

    rewards: vi.UnitRewards
    counts: jax.Array  # [S, S·A]


@dataclasses.dataclass(frozen=True, repr=False)
class PSRL(Agent):
    """Posterior sampling. It ignores the features.

    Before each episode it draws P(· | x, a) ~ Dirichlet(prior/S + n(x, a, ·)) for every pair,
    with n counted over all stages, and plays the optimal policy of that draw.

    Args:
        prior: the prior's weight for each (x, a), in observations, spread over the next states.
    """

    prior: float = 1.0

    why_tabular = "it keeps a posterior for each"

    def __post_init__(self) -> None:
        self._set(prior=checks.number("prior", self.prior, least=0, strict=True))

    def needs(self, known: Known, episodes: int) -> Needs:
        sampler = 64 * known.rewards.size * known.num_states
        float64 = vi.UnitRewards.of(known).need_float64()
        return super().needs(known, episodes)._replace(float64=float64, memory=sampler)

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> PSRLState:
        return PSRLState(vi.UnitRewards.of(known), vi.no_counts(known))

    def plan(self, key: Array, state: PSRLState) -> tuple[Policy, int]:
        shape = state.counts + self.prior / len(state.counts)
        model = jax.nn.softmax(draws.log_gammas(key, shape), axis=0)
        return vi.value_iteration(state.rewards, [model]).policy, 1

    def update(self, key: Array, state: PSRLState, data: Episodes) -> PSRLState:
        return state._replace(counts=vi.counted(state.counts, data))
