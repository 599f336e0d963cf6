"""Algorithm 1 of Hao, Lattimore, Szepesvári and Wang (2021): explore, fit, commit.

1. Play the exploratory policy for N1 episodes, and cut them into H folds (`plan`, `needs`).
2. For h = H…1, regress the next state's value on φ over fold h (`core/bellman.py`).
3. Play greedily for the other N − N1 episodes (`plan` again).

The regret loop calls `init`, `plan`, `update` and `plan`. With the Lasso as its regressor this is
the paper's learner, `LassoFQI`.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from jsparserl.agents.exploration import Exploring, exploring_policy
from jsparserl.agents.fqi_precision import needs_float64
from jsparserl.agents.protocol import Needs, Oracles, Until
from jsparserl.common.pytree import Array
from jsparserl.core.bellman import FittedQ, backward_pass
from jsparserl.core.data.base import Batch
from jsparserl.core.model import Known
from jsparserl.features.base import Policy
from jsparserl.regressors.base import Regressor
from jsparserl.regressors.function import as_regressor


class FQIState(NamedTuple):
    """What the learner carries."""

    known: Known
    oracles: Oracles
    learned: FittedQ | None  # None while it explores


@dataclasses.dataclass(frozen=True, repr=False)
class FQI(Exploring):
    """Explores for N1 episodes, runs fitted Q-iteration with any regressor, and commits.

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

    def __post_init__(self) -> None:
        super().__post_init__()
        as_regressor(self.regressor)

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> FQIState:
        return FQIState(known, oracles, None)

    def plan(self, key: Array, state: FQIState) -> tuple[Policy, Array | int | Until]:
        if state.learned is None:
            return exploring_policy(self.explore, state.known, state.oracles), self.explore_episodes
        return state.learned.policy, 0  # the last phase runs until episode N

    def update(self, key: Array, state: FQIState, data: Any) -> FQIState:
        return state._replace(learned=self.fit(state.known, state.oracles, data))

    def fit(self, known: Known, oracles: Oracles, folds: Batch) -> FittedQ:
        """The backward pass."""
        return backward_pass(known, folds, self.regressor_for(oracles))

    def regressor_for(self, oracles: Oracles) -> Regressor:
        """The prepared regressor."""
        return self.regressor

    def report(self, state: FQIState) -> dict[str, Array]:
        if state.learned is None:
            return FittedQ.nothing(state.known).report(state.known, Regressor())
        return state.learned.report(state.known, self.regressor_for(state.oracles))

    def prepare(self, known: Known, oracles: Oracles, episodes: int) -> Self:
        return self._with(
            explore_episodes=np.asarray(self.exploration_length(known, oracles, episodes)),
            regressor=as_regressor(self.regressor).prepare(known.horizon),
        )

    def needs(self, known: Known, episodes: int) -> Needs:
        length = int(self.explore_episodes)
        if length >= episodes:
            return Needs(phases=1, data=None)
        needs = Needs(2, longest=length, float64=needs_float64(known, length, self.regressor))
        # Line 10: H folds of whole episodes. With known rewards, stage H's is never drawn.
        unused = int(known.rewards_known)
        return needs if self.pool else needs._replace(folds=known.horizon, unused_folds=unused)

    def _quick(self) -> Self | None:
        """A copy that compiles only the solver's path for sparse fits; see `Job.compile`."""
        regressor = self.regressor._quick()
        return regressor and self._with(regressor=regressor)
