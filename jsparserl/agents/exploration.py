"""How the learners that explore first choose their policy and their N1."""

import dataclasses
import math
import warnings
from typing import Any

from jsparserl.agents.protocol import Agent, Oracles
from jsparserl.common import checks
from jsparserl.core.model import Known
from jsparserl.features.base import Policy
from jsparserl.theory import formulas

POLICIES = ("exploratory", "uniform")


def exploring_policy(explore: str, known: Known, oracles: Oracles) -> Policy:
    """The policy that the `explore` option names."""
    return known.actions.uniform() if explore == "uniform" else oracles["exploratory"]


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
            explore=checks.choice("explore", self.explore, POLICIES),
            pool=checks.flag("pool", self.pool),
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
        return ("exploratory",) * (self.explore == "exploratory") + asked

    def exploration_length(self, known: Known, oracles: Oracles, episodes: int) -> int:
        """N1, rounded up to a multiple of H, unless a simulator's episodes are pooled."""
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
        if self.pool and not known.is_finite:
            return within_run(self, math.ceil(length), episodes)
        each = -(-math.ceil(length) // known.horizon)
        length = within_run(self, each * known.horizon, episodes)
        if not known.is_finite and length < episodes and 4 * each < known.horizon:
            warnings.warn(
                f"{type(self).__name__} cuts its {length:,} exploring episodes into H = "
                f"{known.horizon} folds, so each stage is fitted on only {each} of them. Pass "
                "pool=True to fit every stage on all of them.",
                stacklevel=3,
            )
        return length
