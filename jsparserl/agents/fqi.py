"""Algorithm 1 of Hao, Lattimore, Szepesvári and Wang (2021): explore, fit, commit.

1. Play the exploratory policy for N1 episodes, and cut them into H folds (`plan`, `needs`).
2. For h = H…1, regress the next state's value on φ over fold h (`core/bellman.py`).
3. Play greedily for the other N − N1 episodes (`plan` again).

The regret loop calls `init`, `plan`, `update` and `plan`. With the Lasso as its regressor this is
the paper's learner, `LassoFQI`.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jsparserl.agents.exploration import (
    Exploring,
    exploring_policy,
    optimistic_policy,
)
from jsparserl.agents.fqi_precision import needs_float64
from jsparserl.agents.protocol import Needs, Oracles, Until
from jsparserl.common.pytree import Array
from jsparserl.core.bellman import FittedQ, backward_pass
from jsparserl.core.data.base import Batch
from jsparserl.core.environment import Known
from jsparserl.features.base import Policy
from jsparserl.features.origins import Origins, origins_of
from jsparserl.regressors.base import Penalised, Regressor
from jsparserl.regressors.function import as_regressor
from jsparserl.regressors.sparse import Lasso

_OPTIMISTIC_PHASES = 32


class FQIState(NamedTuple):
    """What the learner carries."""

    known: Known
    oracles: Oracles
    learned: FittedQ | None  # None while it explores
    phase: Array | None = None  # counted only if it explores optimistically


@dataclasses.dataclass(frozen=True, repr=False)
class FQI(Exploring):
    """Explores for N1 episodes, runs fitted Q-iteration with any regressor, and commits.

    Targets are clipped, so that one stage's wild estimate cannot spoil the next. Where the rewards
    span [0, 1], the range is always the paper's [0, H]. Otherwise it depends on the fit:

    - A numeric or named λ, or your own function: [H·min(0, r_min), H·max(1, r_max)].
    - The default λ, or least squares: rewards are shifted to start at 0, and the range is [0,
      H·(r_max − r_min)]. In a simulator in which an episode has ended, they are not shifted, and it
      is [H·min(0, r_min), H·max(0, r_max)].

    With the default λ, each column of a table is measured from an origin of its own: its mean, the
    point between its two values, or for a sparse column the end of its range where it mostly lies.
    Signs, indicators and constants stay as they are, and a simulator's columns are centred. An
    intercept is added if no combination of the features is constant. A constant column and rows of
    equal sums are always found, and other combinations only outside `jit`, in tables of moderate
    size. `fitted_q`, `OracleFQI` and fits on structured actions keep your columns, and shift the
    rewards only if the columns hold a constant.

    Where rewards are unknown, the target is r + V_{h+1}(x′), Q_h = φᵀw_h, and stage H is fitted
    too.

    `record=` offers the last fit's "weights" [H, d] and "support" [H, d], and on a table its
    "values" [H, S], all in your own units. The shifts are added to the weights of the features that
    make up the constant, if there are any, and "support" leaves them out. A regressor of your own
    counts as converged if its coefficients are finite.

    Args:
        explore_episodes: N1, as for `LassoFQI`, whose `explore`, `pool`, `delta`, `sparsity` and
            `c_min` it also takes.
        regressor: one of `jsparserl.regressors` or its name, or a JAX function
            (X[n, d], y[n], weights[n]) -> coef[d]. Equal rows may be merged: a weight is the
            number of samples in its row, y is their mean, and a row of weight 0 holds finite
            numbers.

    >>> from jsparserl.regressors import ElasticNet
    >>> FQI(regressor=ElasticNet(0.1, l2=0.5), explore_episodes=300)
    FQI(explore_episodes=300, regressor=ElasticNet(lam=0.1, l2=0.5))
    """

    regressor: Any = dataclasses.field(default="lasso", kw_only=True)
    origins = None  # not a parameter: `prepare` sets it

    def __post_init__(self) -> None:
        super().__post_init__()
        as_regressor(self.regressor)

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> FQIState:
        if self.explore != "optimistic":
            return FQIState(known, oracles, None)
        first = known.per_stage(known.actions.uniform()).astype(float)
        return FQIState(known, oracles, FittedQ.nothing(known)._replace(policy=first), jnp.int32(0))

    def plan(self, key: Array, state: FQIState) -> tuple[Policy, Array | int | Until]:
        if state.learned is None:
            return exploring_policy(self.explore, state.known, state.oracles), self.explore_episodes
        if state.phase is not None:  # equal parts of N1
            return state.learned.policy, (self.explore_episodes + state.phase) // _OPTIMISTIC_PHASES
        return state.learned.policy, 0  # the last phase runs until episode N

    def update(self, key: Array, state: FQIState, data: Any) -> FQIState:
        known, oracles, learned, phase = state
        if learned is None or phase is None:
            return state._replace(learned=self.fit(known, oracles, data))
        learned = jax.lax.cond(
            phase + 1 < _OPTIMISTIC_PHASES,
            lambda: learned._replace(policy=optimistic_policy(key, known, data)),
            lambda: self.fit(known, oracles, data),
        )
        return FQIState(known, oracles, learned, phase + 1)

    def fit(self, known: Known, oracles: Oracles, folds: Batch) -> FittedQ:
        """The backward pass."""
        return backward_pass(known, folds, self.regressor_for(oracles), self.origins)

    def regressor_for(self, oracles: Oracles) -> Regressor:
        """The prepared regressor."""
        return self.regressor

    def report(self, state: FQIState) -> dict[str, Array]:
        return (state.learned or FittedQ.nothing(state.known)).report(state.known)

    def prepare(self, known: Known, oracles: Oracles, episodes: int) -> Self:
        prepared = super().prepare(known, oracles, episodes)
        regressor = prepared._regressor(known, episodes, self.pool is None and bool(prepared.pool))
        return prepared._with(
            regressor=regressor.prepare(known.horizon), origins=default_origins(known, regressor)
        )

    def needs(self, known: Known, episodes: int) -> Needs:
        length = int(self.explore_episodes)
        if length >= episodes:
            return Needs(phases=1, data=None)
        float64 = needs_float64(known, length, self.regressor, self.origins)
        needs = Needs(2, longest=length, float64=float64)
        if self.explore == "optimistic":
            longest = -(-length // _OPTIMISTIC_PHASES)
            return needs._replace(phases=_OPTIMISTIC_PHASES + 1, longest=longest, cumulative=True)
        # Line 10: H folds of whole episodes. With known rewards, stage H's is never drawn.
        unused = int(known.rewards_known)
        return needs if self.pool else needs._replace(folds=known.horizon, unused_folds=unused)

    def _regressor(self, known: Known, episodes: int, refit: bool) -> Regressor:
        """The regressor, once N1 is known. `refit` is the default for a Lasso."""
        is_default = isinstance(self.regressor, str) and self.regressor == "lasso"
        return Lasso(refit=refit) if is_default else as_regressor(self.regressor)

    def _quick(self) -> Self | None:
        """A copy that compiles only the solver's path for sparse fits; see `Job.compile`."""
        regressor = self.regressor._quick()
        return regressor and self._with(regressor=regressor)


def default_origins(known: Known, regressor: Regressor) -> Origins | None:
    """A λ that the user gave is about the raw columns, and only the default may move them."""
    is_default = isinstance(regressor, Penalised) and regressor.lam is None
    return origins_of(known.actions) if is_default else None
