"""How the learners that explore first choose their policy and their N1."""

import dataclasses
import math
import warnings
from typing import Any, Self

import numpy as np

from jsparserl.agents.protocol import Agent, Oracles
from jsparserl.agents.rivals.ucbvi import UCBVI
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.environment import Known
from jsparserl.features.base import Policy
from jsparserl.theory import formulas

POLICIES = ("exploratory", "uniform", "optimistic")
_SMALLEST_FOLD = 50  # episodes; with fewer, the default is to pool the folds
_MOST_COUNTS = 2**20  # for which optimistic exploring is a default


def exploring_policy(explore: str | None, known: Known, oracles: Oracles) -> Policy:
    """The policy that the `explore` option names, or starts from."""
    return oracles["exploratory"] if explore in (None, "exploratory") else known.actions.uniform()


def optimistic_policy(key: Array, known: Known, counts: Any) -> Policy:
    """What `UCBVI` would play after a table's `counts`."""
    agent = UCBVI()
    state = agent.init(key, known, {}, np.zeros(()))
    return agent.plan(key, agent.update(key, state, counts))[0]


def default_policy(known: Known, oracles: Oracles) -> str:
    """Optimism on one-hot features, if the MDP offers nothing better than uniform play.

    Such features say nothing of a pair that was never tried, and uniform play can miss many.
    """
    if not (known.is_tabular and known.actions.one_hot and "exploratory" in oracles):
        return "exploratory"
    is_uniform = np.allclose(oracles["exploratory"], known.actions.uniform())
    is_small = known.available.size * known.num_states <= _MOST_COUNTS
    return "optimistic" if is_uniform and is_small else "exploratory"


def default_length(dim: int, episodes: int) -> int:
    """(N²·log 2d)^⅓, and at most N/2."""
    return math.ceil(min(math.cbrt(episodes**2 * math.log(2 * dim)), episodes / 2))


def within_run(agent: Any, length: int, episodes: int) -> int:
    """N1, or N with a warning if the agent would never stop exploring."""
    if length >= episodes:
        warnings.warn(
            f"N1 = {length:,} is not below N = {episodes:,}, so {type(agent).__name__} explores "
            "throughout and never uses what it learns",
            stacklevel=3,
        )
    return min(length, episodes)


@dataclasses.dataclass(frozen=True, repr=False)
class Exploring(Agent):
    """The options of Algorithm 1's first phase. `LassoFQI` describes them."""

    explore_episodes: Any = None
    _: dataclasses.KW_ONLY
    explore: str | None = None
    pool: bool | None = None
    delta: float = 0.05
    sparsity: int | None = None
    c_min: float | None = None

    def __post_init__(self) -> None:
        length = self.explore_episodes
        if isinstance(length, str):
            length = checks.choice("rule for explore_episodes", length, formulas.LENGTH_RULES)
        elif length is not None:
            length = checks.count("explore_episodes", length, most=2**62)
        if self.explore is not None:
            self._set(explore=checks.choice("explore", self.explore, POLICIES))
        if self.pool is not None:
            self._set(pool=checks.flag("pool", self.pool))
        if self.explore == "optimistic" and self.pool is False:
            raise ValueError(
                "explore='optimistic' gives no independent folds, so it needs pool=True"
            )
        self._set(
            explore_episodes=length,
            delta=checks.number("delta", self.delta, least=0, most=1, strict=True),
        )
        if self.sparsity is not None:
            self._set(sparsity=checks.count("sparsity", self.sparsity))
        if self.c_min is not None:
            self._set(c_min=checks.number("c_min", self.c_min, least=0, strict=True))

    @property
    def oracles(self) -> tuple[str, ...]:
        constants = ("sparsity", "c_min") if str(self.explore_episodes) == "theorem" else ()
        asked = tuple(name for name in constants if getattr(self, name) is None)
        return ("exploratory",) * (self.explore in (None, "exploratory")) + asked

    def prepare(self, known: Known, oracles: Oracles, episodes: int) -> Self:
        length = math.ceil(self._length(known, oracles, episodes))
        each = -(-length // known.horizon)
        leaves_folds = self.pool is None and each < _SMALLEST_FOLD
        if leaves_folds and self.explore_episodes is None and known.is_finite:
            # Each stage gets H times the data, and the best N1 falls as their cube root. A
            # simulator's episodes may end long before step H.
            length = math.ceil(length / min(2, math.cbrt(known.horizon)))
            each = -(-length // known.horizon)
        explore = self.explore or (
            default_policy(known, oracles) if leaves_folds else "exploratory"
        )
        if explore == "optimistic":
            known.require_tabular("explore='optimistic'", "it counts the visits to each")
        pool = bool(self.pool or leaves_folds or explore == "optimistic")
        if not pool or (known.is_finite and each * known.horizon < episodes):
            length = each * known.horizon
        length = within_run(self, length, episodes)
        return self._with(explore=explore, pool=pool, explore_episodes=np.asarray(length))

    def _length(self, known: Known, oracles: Oracles, episodes: int) -> float:
        """N1, before it is rounded."""
        length = self.explore_episodes or default_length(known.dim, episodes)
        if isinstance(length, str):
            if ({"sparsity", "c_min"} & set(self.oracles)) - set(oracles):
                raise ValueError("on a family of MDPs, the theorem's N1 needs sparsity= and c_min=")
            length = formulas.exploration_length(
                dim=known.dim,
                horizon=known.horizon,
                episodes=episodes,
                sparsity=oracles.get("sparsity", self.sparsity),
                c_min=oracles.get("c_min", self.c_min),
                delta=self.delta,
                rule=length,
            )
        return length
