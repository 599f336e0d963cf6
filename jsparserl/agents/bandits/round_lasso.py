"""What the bandit learners that refit a Lasso after every round have in common."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp

from jsparserl.agents.bandits.online_lasso import OnlineLasso
from jsparserl.agents.bandits.protocol import BanditNeeds
from jsparserl.agents.bandits.units import RoundLearner, RoundState, SeenRewards
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.matrices import rounds_to_store
from jsparserl.core.bandit.model import Context, Contexts
from jsparserl.core.bandit.policies import greedy
from jsparserl.regressors.solvers.working_set import TOLERANCE

_FLOAT32_VIOLATION = 1e-4  # a smaller one is lost in float32's sums


class LassoState(NamedTuple):
    """The fits of a learner."""

    lasso: OnlineLasso
    weights: Array  # [B, p]: what it plays by
    unconverged: Array
    forced: OnlineLasso | None = None  # a second fit, on some of the rounds

    def refitted(self, lasso: OnlineLasso) -> "LassoState":
        """With a new fit to play by."""
        return LassoState(lasso, lasso.coef, self.unconverged + ~lasso.converged, self.forced)

    def shifted(self, amount: Array) -> "LassoState":
        """With the data as if every reward had been higher by `amount`."""
        forced = None if self.forced is None else self.forced.shifted(amount)
        return self._replace(lasso=self.lasso.shifted(amount), forced=forced)


@dataclasses.dataclass(frozen=True, repr=False)
class RoundLasso(RoundLearner):
    """Plays greedily. A subclass says how a round changes the fit."""

    _: dataclasses.KW_ONLY
    tol: float = TOLERANCE
    penalties: ClassVar[dict[str, float]]  # their names, and their defaults in units of `_error`
    stored_rounds, column_size = 0, 1.0  # not parameters: `prepare` sets them

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(tol=checks.number("tol", self.tol, least=0, most=1, strict=True))
        for name in self.with_units:
            if (value := getattr(self, name)) is not None:
                self._set(**{name: checks.number(name, value, least=0, strict=True)})

    def prepare(self, known: Contexts, episodes: int) -> Self:
        prepared = super().prepare(known, episodes)
        square = known.blocks[1] if prepared.units else known.largest_square()
        stored = rounds_to_store(prepared._blocks(known), episodes)
        return prepared._with(stored_rounds=stored, column_size=(square / known.dim) ** 0.5 or 1.0)

    def needs(self, known: Contexts, episodes: int) -> BanditNeeds:
        unit = self.scale * self.noise * self.column_size
        least = min(getattr(self, name) or x * unit for name, x in self.penalties.items())
        delicate = self.tol * least < _FLOAT32_VIOLATION * max(1, self.noise)
        return BanditNeeds(float64=delicate or not known.sums_suit_float32(episodes))

    def act(self, key: Array, state: RoundState, context: Context) -> Array:
        return greedy(context, state.fit.weights)

    def report(self, state: RoundState) -> dict[str, Array]:
        report = self._restored(state.fit.weights, state.seen.origin)
        return report | {"support": report["weights"] != 0, "unconverged": state.fit.unconverged}

    def _empty(self, known: Contexts) -> LassoState:
        lasso = OnlineLasso.empty(self._blocks(known), self.stored_rounds)
        return LassoState(lasso, lasso.coef, jnp.int32(0))

    def _penalty(self, name: str, seen: SeenRewards) -> Any:
        """The user's number, or else the default."""
        if (given := getattr(self, name)) is not None:
            return given
        return self.scale * self.penalties[name] * self.column_size * self._error(seen)

    def _error(self, seen: SeenRewards) -> Array:
        """The size of a fit's residuals: the noise, or where that is small what the fit misses."""
        return jnp.maximum(self.noise, seen.size / 10)


def log_rate(time: Array, dim: int) -> Array:
    """√((log t + log d)/t). d counts as at least 2, since a penalty of 0 determines no fit."""
    return jnp.sqrt(jnp.log(time * float(max(dim, 2))) / time)
