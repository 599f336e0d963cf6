"""Lasso-FQI that keeps learning, and is told nothing of N, s, C_min or the signal."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents.exploration import (
    POLICIES,
    default_policy,
    exploring_policy,
    optimistic_policy,
)
from jsparserl.agents.fqi import default_origins
from jsparserl.agents.fqi_precision import needs_float64
from jsparserl.agents.protocol import Agent, Needs, Oracles
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.bellman import FittedQ, backward_pass
from jsparserl.core.environment import Known
from jsparserl.features.base import Policy
from jsparserl.regressors.function import as_regressor
from jsparserl.regressors.sparse import Lasso

_FIRST_EPOCH = 16
# Optimistic episodes cost little, but they find something new only with a new policy.
_SCALE_AND_GROWTH = {"exploratory": (0.75, 2.0), "uniform": (0.75, 2.0), "optimistic": (4.0, 1.2)}
_KEPT_SCALE = 8.0  # a simulator's first t episodes leave about this many times √t in memory


class AnytimeState(NamedTuple):
    """What the learner carries."""

    known: Known
    exploratory: Policy
    learned: FittedQ
    phase: Array  # even ones explore and odd ones are greedy
    unconverged: Array


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class AnytimeLassoFQI(Agent):
    """Lasso-FQI in growing epochs. Its regret is measured, not proved: it has no theorem.

    Epoch k ends at episode t = 16·growthᵏ, and has three steps.

    1. Play the exploratory policy until min(t/2, explore_scale·t^explore_power) of all episodes
       have been exploratory.
    2. Run Algorithm 1's backward pass on all transitions so far, greedy ones included. Each stage
       selects features by the Lasso, with λ = 1.4·sd(y)·√(2·log(2d)/n) times each column's root
       mean square (0 on one-hot features), and refits them by least squares.
    3. Play greedily until episode t.

    It gains on Algorithm 1 where greedy episodes are informative too. A table's data are
    counts, whose size does not grow. In a simulator it keeps every exploratory episode, and enough
    greedy ones to have about 8√t in all.

    It is told nothing of N, s, C_min or the signal, so a shorter run is the beginning of a longer
    one. It refuses structured actions. Where greedy episodes cover nothing new, the data grow
    ill-conditioned, and fits can fail to converge in runs of 1e12 episodes.

    Args:
        explore_scale: how much it explores: by default 0.75, and 4 if it does so optimistically.
        explore_power: in [0, 1]. Try 2/3 where greedy play reveals little about other actions.
        growth: at least 1.05; the ratio between the ends of consecutive epochs. By default 2, and
            1.2 if it explores optimistically.
        explore: "exploratory", the MDP's policy as an oracle; "uniform"; or on a table
            "optimistic", as `UCBVI` would play. By default the first, but the last where the
            features are one-hot and that policy is uniform.
        regressor: in place of step 2's Lasso with a refit, as for `FQI`.
    """

    explore_scale: Any = None
    explore_power: float = 0.5
    growth: Any = None
    explore: str | None = None
    regressor: Any = None
    why_tabular = "it keeps all its data as counts of (x, a, x′)"
    # Not parameters: `prepare` sets them.
    phase_lengths = ()
    origins = None

    def __post_init__(self) -> None:
        self._set(explore_power=checks.number("explore_power", self.explore_power, least=0, most=1))
        for name, least, most in ("explore_scale", 0, 1e15), ("growth", 1.05, 100):
            if (value := getattr(self, name)) is not None:
                self._set(**{name: checks.number(name, value, least=least, most=most)})
        if self.explore is not None:
            self._set(explore=checks.choice("explore", self.explore, POLICIES))
        if self.regressor is not None:
            as_regressor(self.regressor)

    @property
    def oracles(self) -> tuple[str, ...]:
        return ("exploratory",) * (self.explore in (None, "exploratory"))

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> AnytimeState:
        exploratory = known.per_stage(exploring_policy(self.explore, known, oracles))
        return AnytimeState(known, exploratory, FittedQ.nothing(known), jnp.int32(0), jnp.int32(0))

    def plan(self, key: Array, state: AnytimeState) -> tuple[Policy, Array]:
        explores = (state.phase % 2 == 0).astype(float)
        policy = state.known.actions.mixed(explores, state.exploratory, state.learned.policy)
        return policy, jnp.asarray(self.phase_lengths)[state.phase]

    def update(self, key: Array, state: AnytimeState, data: Any) -> AnytimeState:
        def refit(state: AnytimeState) -> AnytimeState:
            learned = backward_pass(state.known, data, self.regressor, self.origins)
            failures = jnp.sum(~learned.converged, dtype=jnp.int32)
            return state._replace(learned=learned, unconverged=state.unconverged + failures)

        def look_ahead(state: AnytimeState) -> AnytimeState:
            if self.explore != "optimistic":
                return state
            return state._replace(exploratory=optimistic_policy(key, state.known, data))

        # All seeds are in the same phase, so under vmap this still skips the fit.
        state = jax.lax.cond(state.phase % 2 == 0, refit, look_ahead, state)
        return state._replace(phase=state.phase + 1)

    def report(self, state: AnytimeState) -> dict[str, Array]:
        return state.learned.report(state.known) | {"unconverged": state.unconverged}

    def prepare(self, known: Known, oracles: Oracles, episodes: int) -> Self:
        if known.is_finite:
            super().prepare(known, oracles, episodes)
        elif self.explore == "optimistic":
            known.require_tabular("explore='optimistic'")
        explore = self.explore or default_policy(known, oracles)
        scale, growth = _SCALE_AND_GROWTH[explore]
        regressor = Lasso(refit=True) if self.regressor is None else as_regressor(self.regressor)
        prepared = self._with(
            explore=explore,
            explore_scale=scale if self.explore_scale is None else self.explore_scale,
            growth=self.growth or growth,
            regressor=regressor.prepare(known.horizon),
            origins=default_origins(known, regressor),
        )
        return prepared._with(phase_lengths=prepared._phase_lengths(episodes))

    def needs(self, known: Known, episodes: int) -> Needs:
        lengths: np.ndarray = np.asarray(self.phase_lengths)
        return Needs(
            phases=int(np.flatnonzero(lengths)[-1]) + 1,
            longest=int(lengths.max()),
            float64=needs_float64(known, episodes, self.regressor, self.origins),
            kept=_kept(lengths),
            cumulative=True,
        )

    def _phase_lengths(self, episodes: int) -> np.ndarray:
        """The one endless schedule, cut off at N. Its shape is the same for every N."""
        epochs = 1 + math.ceil(math.log(checks.MAX_EPISODES / _FIRST_EPOCH, self.growth))
        ends = np.ceil(_FIRST_EPOCH * self.growth ** np.arange(epochs))
        explored = np.ceil(np.minimum(ends / 2, self.explore_scale * ends**self.explore_power))
        switches = np.append(0, ends[:-1]) + np.diff(explored, prepend=0)
        boundaries = np.minimum(np.stack([switches, ends], axis=1).ravel(), episodes)
        return np.diff(boundaries, prepend=0).astype(np.int64)


def _kept(lengths: np.ndarray) -> np.ndarray:
    """The episodes of each phase that are kept in a simulator. None are, after the last fit."""
    explored, ends = lengths[::2], np.cumsum(lengths)[1::2]
    budget = np.diff(np.ceil(_KEPT_SCALE * np.sqrt(ends)), prepend=0).astype(np.int64)
    kept = np.minimum(lengths, np.maximum(explored, budget - explored).repeat(2))
    return kept * (np.arange(len(lengths)) <= (np.flatnonzero(lengths)[-1] - 1) // 2 * 2)
