"""PSRL: Osband, Russo and Van Roy (2013), (More) Efficient RL via Posterior Sampling."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.agents.protocol import Agent, Needs, Oracles
from jsparserl.agents.rivals import value_iteration as vi
from jsparserl.common import bits, checks, gamma
from jsparserl.common.pytree import Array
from jsparserl.core.data.transitions import Episodes
from jsparserl.core.environment import Known
from jsparserl.features.base import Policy

_REWARD_STREAM = 1000  # past those of the transitions' draws


class PSRLState(NamedTuple):
    """What PSRL carries."""

    rewards: vi.UnitRewards
    counts: jax.Array  # [S, S·A]
    earned: jax.Array | None  # [S·A]: Σ r′, where the rewards are unknown
    squares: jax.Array | None  # [S·A]: Σ r′²


@dataclasses.dataclass(frozen=True, repr=False)
class PSRL(Agent):
    """Posterior sampling. It ignores the features.

    Before each episode it draws P(· | x, a) ~ Dirichlet(prior/S + n(x, a, ·)) for every pair,
    with n counted over all stages, and plays the optimal policy of that draw.

    Unknown mean rewards are drawn too, from a normal-gamma posterior, as in the paper's
    experiments. In units of the rewards' range, its prior is 1/v ~ Gamma(1, rate (½ + sd(r))²) for
    the variance v, and N(½, v/prior) for the mean.

    An episode costs H·S²·A, and a seed keeps S²·A numbers.

    Args:
        prior: the prior's weight for each (x, a), in observations, spread over the next states.
    """

    prior: float = 1.0

    why_tabular = "it keeps a posterior for each"

    def __post_init__(self) -> None:
        self._set(prior=checks.number("prior", self.prior, least=0, strict=True))

    def needs(self, known: Known, episodes: int) -> Needs:
        sampler = 64 * known.available.size * known.num_states
        float64 = vi.UnitRewards.of(known).need_float64(episodes)
        return super().needs(known, episodes)._replace(float64=float64, memory=sampler)

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> PSRLState:
        nothing = vi.no_earnings(known)
        return PSRLState(vi.UnitRewards.of(known), vi.no_counts(known), nothing, nothing)

    def plan(self, key: Array, state: PSRLState) -> tuple[Policy, int]:
        shape = state.counts + self.prior / len(state.counts)
        model = gamma.dirichlets(key, shape)
        return vi.value_iteration(self._draw_rewards(key, state), [model]).policy, 1

    def update(self, key: Array, state: PSRLState, data: Episodes) -> PSRLState:
        rewards, counts, earned, squares = state
        totals = vi.earned(earned, data, rewards), vi.earned(squares, data, rewards, power=2)
        return PSRLState(rewards, vi.counted(counts, data), *totals)

    def _draw_rewards(self, key: Array, state: PSRLState) -> vi.UnitRewards:
        rewards, counts, earned, squares = state
        if earned is None or squares is None:
            return rewards
        visits, keys = counts.sum(axis=0), bits.random_bits(key, (2, 2), _REWARD_STREAM)
        weight = self.prior + visits
        mean = (self.prior / 2 + earned) / weight
        scatter = jnp.maximum(self.prior / 4 + squares - weight * mean**2, 0)
        rate = (rewards.uncertainty / 2) ** 2 + scatter / 2
        variance = rate * jnp.exp(-gamma.log_gammas(keys[0], 1 + visits / 2))
        return rewards.estimated(
            mean + jnp.sqrt(variance / weight) * bits.normals(keys[1], mean.shape)
        )
