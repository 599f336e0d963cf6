"""The parameters that the learners with a bonus share."""

import dataclasses
from typing import Any

from jsparserl.agents.protocol import Agent, Needs
from jsparserl.agents.rivals import value_iteration as vi
from jsparserl.common import checks
from jsparserl.core.environment import Known


@dataclasses.dataclass(frozen=True, repr=False)
class Optimistic(Agent):
    """`bonus` is a scale, None, or "paper": the published formula at confidence 1 − `delta`."""

    bonus: Any = None
    _: dataclasses.KW_ONLY
    delta: float = 0.05

    why_tabular = "it counts the visits to each"

    def __post_init__(self) -> None:
        self._set(
            bonus=vi.scale_or_paper("bonus", self.bonus),
            delta=checks.number("delta", self.delta, least=0, most=1, strict=True),
        )

    def needs(self, known: Known, episodes: int) -> Needs:
        float64 = vi.UnitRewards.of(known).need_float64(episodes)
        return super().needs(known, episodes)._replace(float64=float64)
