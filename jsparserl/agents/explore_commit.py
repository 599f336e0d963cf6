"""Explore, fit, commit: the outline of Algorithm 1, which Lasso-FQI shares with its controls."""

import dataclasses
import math
import warnings
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from jsparserl.agents.backward import FittedQ
from jsparserl.agents.protocol import Agent, Needs, Oracles
from jsparserl.agents.regressors import needs_float64
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.features.base import Policy
from jsparserl.mdp.model import Known
from jsparserl.theory import formulas


def exploring_policy(explore: str, known: Known, oracles: Oracles) -> Policy:
    """The policy that the `explore` option names."""
    return known.actions.uniform() if explore == "uniform" else oracles["exploratory"]


def fit_report(learned: FittedQ) -> dict[str, Array]:
    """What `record=` can keep of a backward pass."""
    return {
        "weights": learned.weights,
        "support": learned.weights != 0,
        "values": learned.values,
        "unconverged": jnp.sum(~learned.converged),
    }


class CommitState(NamedTuple):
    """What an explore-then-commit learner carries."""

    known: Known
    oracles: Oracles
    learned: FittedQ | None  # None while it explores


@dataclasses.dataclass(frozen=True, repr=False)
class ExploreThenCommit(Agent):
    """Explores for N1 episodes, calls `fit` once, and plays greedily from then on."""

    explore_episodes: Any = None
    _: dataclasses.KW_ONLY
    explore: str = "exploratory"
    pool: bool = False
    delta: float = 0.05
    sparsity: int | None = None
    c_min: float | None = None

    def __post_init__(self) -> None:
        length = self.explore_episodes
        if isinstance(length, str):
            length = checks.choice("rule for explore_episodes", length, formulas.LENGTH_RULES)
        elif length is not None:
            length = checks.count("explore_episodes", length, most=2**62)
        self._set(
            explore_episodes=length,
            explore=checks.choice("explore", self.explore, ("exploratory", "uniform")),
            pool=checks.flag("pool", self.pool),
            delta=checks.number("delta", self.delta, least=0, most=1, strict=True),
        )
        if self.sparsity is not None:
            self._set(sparsity=checks.count("sparsity", self.sparsity))
        if self.c_min is not None:
            self._set(c_min=checks.number("c_min", self.c_min, least=0, strict=True))

    def fit(self, known: Known, oracles: Oracles, folds: Any) -> FittedQ:
        """The backward pass."""
        raise NotImplementedError

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> CommitState:
        return CommitState(known, oracles, None)

    def plan(self, key: Array, state: CommitState) -> tuple[Policy, Array]:
        if state.learned is not None:
            return state.learned.policy, 0
        return exploring_policy(self.explore, state.known, state.oracles), self.explore_episodes

    def update(self, key: Array, state: CommitState, data: Any) -> CommitState:
        return state._replace(learned=self.fit(state.known, state.oracles, data))

    def report(self, state: CommitState) -> dict[str, Array]:
        if state.learned is not None:
            return fit_report(state.learned)
        horizon, known = state.known.horizon, state.known
        weights, values = jnp.zeros((horizon, known.dim)), jnp.zeros((horizon, known.num_states))
        return fit_report(FittedQ(weights, values, None, jnp.ones(horizon, bool)))

    @property
    def oracles(self) -> tuple[str, ...]:
        constants = ("sparsity", "c_min") if str(self.explore_episodes) == "theorem" else ()
        asked = tuple(name for name in constants if getattr(self, name) is None)
        return ("exploratory",) * (self.explore == "exploratory") + asked

    def prepare(self, known: Known, oracles: Oracles, episodes: int) -> Self:
        horizon, length = known.horizon, self.explore_episodes
        if length is None:
            length = min(math.cbrt(episodes**2 * math.log(2 * known.dim)), episodes / 2)
        elif isinstance(length, str):
            length = self._prescribed_length(known, oracles, episodes)
        length = -(-math.ceil(length) // horizon) * horizon
        if length >= episodes:
            warnings.warn(
                f"N1 = {length:,} is not below N = {episodes:,}, so {type(self).__name__} explores "
                "throughout and never uses what it learns",
                stacklevel=2,
            )
        prepared = dataclasses.replace(self)
        prepared._set(explore_episodes=np.asarray(min(length, episodes)))
        return prepared

    def needs(self, known: Known, episodes: int) -> Needs:
        length = int(self.explore_episodes)
        if length >= episodes:
            return Needs(phases=1, data=None)
        needs = Needs(phases=2, longest=length, float64=self._needs_float64(known))
        return needs if self.pool else needs._replace(folds=known.horizon, unused_folds=1)

    def _needs_float64(self, known: Known) -> bool:
        return needs_float64(known, self.explore_episodes)

    def _prescribed_length(self, known: Known, oracles: Oracles, episodes: int) -> float:
        if ({"sparsity", "c_min"} & set(self.oracles)) - set(oracles):
            raise ValueError("on a family of MDPs, the theorem's N1 needs sparsity= and c_min=")
        return formulas.exploration_length(
            dim=known.dim,
            horizon=known.horizon,
            episodes=episodes,
            sparsity=oracles.get("sparsity", self.sparsity),
            c_min=oracles.get("c_min", self.c_min),
            delta=self.delta,
            rule=self.explore_episodes,
        )
