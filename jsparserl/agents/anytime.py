"""Lasso-FQI that keeps learning, and is told nothing of N, s, C_min or the signal."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents.exploration import POLICIES, exploring_policy
from jsparserl.agents.fqi_precision import needs_float64
from jsparserl.agents.protocol import Agent, Needs, Oracles
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.core.bellman import FittedQ, backward_pass
from jsparserl.core.model import Known
from jsparserl.features.base import Policy
from jsparserl.regressors.base import Regressor
from jsparserl.regressors.function import as_regressor
from jsparserl.regressors.sparse import Lasso

_FIRST_EPOCH = 16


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
    counts, whose size does not grow. In a simulator it keeps every exploratory episode, and of an
    epoch's greedy ones as many again.

    Args:
        explore_scale: how much it explores.
        explore_power: in [0, 1]. Try 2/3 where greedy play reveals little about other actions.
        growth: at least 1.05; the ratio between the ends of consecutive epochs.
        explore: "exploratory", the MDP's policy as an oracle, or "uniform".
        regressor: in place of step 2's Lasso with a refit, as for `FQI`.
    """

    explore_scale: float = 4.0
    explore_power: float = 0.5
    growth: float = 2.0
    explore: str = "exploratory"
    regressor: Any = None
    why_tabular = "it keeps all its data as counts of (x, a, x′)"
    # Not parameters: `prepare` sets them.
    phase_lengths = ()

    def __post_init__(self) -> None:
        self._set(
            explore_scale=checks.number("explore_scale", self.explore_scale, least=0, most=1e15),
            explore_power=checks.number("explore_power", self.explore_power, least=0, most=1),
            growth=checks.number("growth", self.growth, least=1.05, most=100),
            explore=checks.choice("explore", self.explore, POLICIES),
        )
        if self.regressor is not None:
            as_regressor(self.regressor)

    @property
    def oracles(self) -> tuple[str, ...]:
        return ("exploratory",) * (self.explore == "exploratory")

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> AnytimeState:
        exploratory = known.per_stage(exploring_policy(self.explore, known, oracles))
        nothing = FittedQ.nothing(known, exploratory)
        if not known.is_finite:
            nothing = nothing._replace(policy=known.actions.greedy(nothing.weights))
        return AnytimeState(known, exploratory, nothing, jnp.int32(0), jnp.int32(0))

    def plan(self, key: Array, state: AnytimeState) -> tuple[Policy, Array]:
        explores = (state.phase % 2 == 0).astype(float)
        policy = state.known.actions.mixed(explores, state.exploratory, state.learned.policy)
        return policy, jnp.asarray(self.phase_lengths)[state.phase]

    def update(self, key: Array, state: AnytimeState, data: Any) -> AnytimeState:
        def refit(state: AnytimeState) -> AnytimeState:
            learned = backward_pass(state.known, data, self.regressor)
            failures = jnp.sum(~learned.converged, dtype=jnp.int32)
            return state._replace(learned=learned, unconverged=state.unconverged + failures)

        # All seeds are in the same phase, so under vmap this still skips the fit.
        state = jax.lax.cond(state.phase % 2 == 0, refit, lambda state: state, state)
        return state._replace(phase=state.phase + 1)

    def report(self, state: AnytimeState) -> dict[str, Array]:
        return state.learned.report(state.known, self.regressor) | {
            "unconverged": state.unconverged
        }

    def prepare(self, known: Known, oracles: Oracles, episodes: int) -> Self:
        if known.is_finite:
            super().prepare(known, oracles, episodes)
        lengths = self._phase_lengths(episodes)
        return self._with(regressor=self._regressor(known), phase_lengths=lengths)

    def needs(self, known: Known, episodes: int) -> Needs:
        lengths = self._phase_lengths(episodes)
        return Needs(
            phases=int(np.flatnonzero(lengths)[-1]) + 1,
            longest=int(lengths.max()),
            float64=needs_float64(known, episodes, self._regressor(known)),
            kept=_kept(lengths),
            cumulative=True,
        )

    def _regressor(self, known: Known) -> Regressor:
        if len(self.phase_lengths):  # it is prepared already
            return self.regressor
        chosen = Lasso(refit=True) if self.regressor is None else as_regressor(self.regressor)
        return chosen.prepare(known.horizon)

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
    kept = np.minimum(lengths, np.maximum(lengths[::2], 1).repeat(2))
    return kept * (np.arange(len(lengths)) <= (np.flatnonzero(lengths)[-1] - 1) // 2 * 2)
