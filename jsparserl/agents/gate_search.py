"""The natural learner for the hard instance, when no exploratory policy is given."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp

from jsparserl.agents.fqi import FQIState
from jsparserl.agents.lasso_fqi import LassoFQI
from jsparserl.agents.protocol import Needs, Oracles, Stop, Until
from jsparserl.common.pytree import Array
from jsparserl.core.environment import Known
from jsparserl.features.base import Policy
from jsparserl.theory.hard_layout import INFORMATIVE, gates_of, through_gate


@dataclasses.dataclass(frozen=True, repr=False)
class GateSearch(LassoFQI):
    """Tries the gates of `envs.hard` in turn, and runs Lasso-FQI once it has found the right one.

    Episode n opens gate n and goes on uniformly. The first that reaches the informative state
    gives the learner the exploratory policy, which it never asks the oracle for. In M_0 it tries
    every gate and then explores uniformly. It takes `LassoFQI`'s arguments, except `explore`.
    """

    explore: str = dataclasses.field(default="exploratory", init=False)

    @property
    def oracles(self) -> tuple[str, ...]:
        return tuple(name for name in super().oracles if name != "exploratory")

    def prepare(self, known: Known, oracles: Oracles, episodes: int) -> Self:
        gates_of(known, "GateSearch")
        return super().prepare(known, oracles, episodes)

    def needs(self, known: Known, episodes: int) -> Needs:
        after_search = super().needs(known, episodes)
        return after_search._replace(phases=1 + after_search.phases)

    def plan(self, key: Array, state: FQIState) -> tuple[Policy, Array | int | Until]:
        if "exploratory" in state.oracles:
            return super().plan(key, state)
        gates = gates_of(state.known, "GateSearch")
        return state.known.actions.uniform(), Until(INFORMATIVE, gates, jnp.arange(gates))

    def update(self, key: Array, state: FQIState, data: Any) -> FQIState:
        if not isinstance(data, Stop):
            return super().update(key, state, data)
        policy = through_gate(state.known, data.episodes - 1, found=data.reached)
        return state._replace(oracles={**state.oracles, "exploratory": policy})
