"""What the bandit learners that refit a Lasso after every round have in common."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp

from jsparserl.agents.bandits.online_lasso import OnlineLasso
from jsparserl.agents.bandits.protocol import BanditAgent, BanditNeeds
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.matrices import rounds_to_store
from jsparserl.core.bandit.model import Context, Contexts
from jsparserl.core.bandit.policies import greedy
from jsparserl.regressors.solvers.working_set import TOLERANCE

_FLOAT32_VIOLATION = 1e-4  # a smaller one is lost in float32's sums


class LassoState(NamedTuple):
    """What the learner carries."""

    lasso: OnlineLasso
    weights: Array  # [B, p]: what it plays by
    unconverged: Array
    extra: Any = None

    @property
    def time(self) -> Array:
        """t, the number of the coming round, from 1."""
        return self.lasso.rows.sum() + 1.0

    def refitted(self, lasso: OnlineLasso) -> "LassoState":
        """With a new fit to play by."""
        return LassoState(lasso, lasso.coef, self.unconverged + ~lasso.converged, self.extra)


@dataclasses.dataclass(frozen=True, repr=False)
class RoundLasso(BanditAgent):
    """Plays greedily. A subclass says how a round changes the fit."""

    _: dataclasses.KW_ONLY
    tol: float = TOLERANCE
    stored_rounds = 0  # not a parameter: `prepare` sets it
    penalties: ClassVar[dict[str, float]]  # their names, and their defaults in units of the noise

    def __post_init__(self) -> None:
        self._set(tol=checks.number("tol", self.tol, least=0, most=1, strict=True))
        for name in self.penalties:
            if (value := getattr(self, name)) is not None:
                self._set(**{name: checks.number(name, value, least=0, strict=True)})

    def prepare(self, known: Contexts, episodes: int) -> Self:
        unit = known.reward_unit * known.feature_unit
        chosen = {name: getattr(self, name) or x * unit for name, x in self.penalties.items()}
        return self._with(**chosen, stored_rounds=rounds_to_store(self._blocks(known), episodes))

    def needs(self, known: Contexts, episodes: int) -> BanditNeeds:
        violation = self.tol * min(getattr(self, name) for name in self.penalties)
        delicate = violation < _FLOAT32_VIOLATION * max(1, float(known.noise))
        return BanditNeeds(float64=delicate or not known.sums_suit_float32(episodes))

    def init(self, key: Array, known: Contexts) -> LassoState:
        lasso = OnlineLasso.empty(self._blocks(known), self.stored_rounds)
        return LassoState(lasso, lasso.coef, jnp.int32(0))

    def act(self, key: Array, state: LassoState, context: Context) -> Array:
        return greedy(context, state.weights)

    def report(self, state: LassoState) -> dict[str, Array]:
        weights = state.weights.reshape(-1)
        return {"weights": weights, "support": weights != 0, "unconverged": state.unconverged}

    def _blocks(self, known: Contexts) -> tuple[int, int]:
        """The shape of the weights."""
        return known.blocks


def log_rate(time: Array, dim: int) -> Array:
    """√((log t + log d)/t). d counts as at least 2, since a penalty of 0 determines no fit."""
    return jnp.sqrt(jnp.log(time * max(dim, 2)) / time)
