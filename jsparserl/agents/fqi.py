"""Algorithm 1 of Hao, Lattimore, Szepesvári and Wang (2021): explore, fit, commit.

1. Play the exploratory policy for N1 episodes, and cut them into H folds (`plan`, `needs`).
2. For h = H…1, regress the next state's value on φ over fold h (`backward_pass`).
3. Play greedily for the other N − N1 episodes (`plan` again).

The regret loop calls `init`, `plan`, `update` and `plan`. With the Lasso as its regressor this is
the paper's learner, `LassoFQI`.
"""

import dataclasses
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents.exploration import Exploring, exploring_policy
from jsparserl.agents.fqi_precision import needs_float64
from jsparserl.agents.fqi_units import Units
from jsparserl.agents.protocol import Needs, Oracles, Until
from jsparserl.common.pytree import Array
from jsparserl.core.data.base import Dataset
from jsparserl.core.model import Known
from jsparserl.features.base import Policy
from jsparserl.regressors.base import Regressor, Samples
from jsparserl.regressors.function import as_regressor
from jsparserl.regressors.solvers.design import Solution


class FittedQ(NamedTuple):
    """What the backward pass learned. Stage h is row h − 1."""

    weights: Array  # [H, d]
    values: Array  # [H, S]: max over actions of r + φᵀw. In a simulator, the weights stand for it.
    policy: Policy  # greedy, uniform over ties
    converged: Array  # [H]

    @classmethod
    def nothing(cls, known: Known, policy: Policy = None) -> "FittedQ":
        """Before the first fit."""
        weights = jnp.zeros((known.horizon, known.dim))
        values = jnp.zeros((known.horizon, known.num_states)) if known.is_finite else weights
        return cls(weights, values, policy, jnp.ones(known.horizon, bool))

    def report(self, known: Known, regressor: Regressor) -> dict[str, Array]:
        """What `record=` can keep of it."""
        return {
            "weights": self.weights,
            "support": self.weights != Units.of(known, regressor).added_weights,
            "unconverged": jnp.sum(~self.converged),
        } | ({"values": self.values} if known.is_finite else {})


def backward_pass(known: Known, data: Dataset, regressor: Regressor) -> FittedQ:
    """For h = H…1: y = clip(V_{h+1}(x′)), w_h = the regression of y on φ, V_h = max (r + φᵀw_h).

    These are lines 11 to 15 of Algorithm 1. Stage h reads the h-th fold, or the only one. Stage H
    reads none: its targets are 0, and so are its weights. Unknown rewards are part of y in place
    of Q, and then stage H is regressed too.

    The paper's `units` clip to [0, H], start from V = 0, and add nothing.
    """
    known = known.replace(actions=known.actions.having_seen(data))  # for the rewards' range
    features, horizon, units = known.actions, known.horizon, Units.of(known, regressor)
    regressed = horizon - 1 if features.rewards_known else horizon  # the number of stages
    if not regressed:  # there is nothing to regress, and there may be no data
        score = features.score(jnp.zeros(known.dim))
        nothing = FittedQ.nothing(known, features.greedy(score)[None])
        return nothing._replace(values=features.best(score)[None])
    first = data.fold(0).aligned(features, regressor)

    def regression_at(stage: Array | int, following: Array) -> Samples:
        fold = first if data.num_folds == 1 else data.fold(stage).aligned(features, regressor)
        targets = jnp.clip(features.next_values(following, fold), units.lowest, units.highest)
        return fold.samples(features, targets, stage)

    def regress(stage: Array, following: Array, previous: Solution) -> tuple[Solution, Array]:
        samples = regression_at(stage, following)
        # Each fit starts from the one before it, and the first from a hint.
        hinted = partial(previous.with_hint, samples.regression, features.column_means())
        fit = regressor.fit(samples, jax.lax.cond(stage < regressed - 1, lambda: previous, hinted))
        return fit, samples.restore(fit.coef)  # with the intercept that centring took out

    def back_up(carry: tuple[Array, Solution], stage: Array) -> tuple[Any, FittedQ]:
        following, fit = carry
        # Stage H may keep the zero fit. It is in the scan, so that the policy is never copied.
        regressing = partial(regress, stage, following, fit)
        fit, weights = jax.lax.cond(stage < regressed, regressing, lambda: (fit, fit.coef))
        score = features.score(weights, fit.fitted)
        values = features.best(score) - units.origin  # V_h, in the form that `next_values` reads
        return (values, fit), FittedQ(weights, values, features.greedy(score), fit.converged)

    final = FittedQ.nothing(known).values[0] + units.final
    start = final, Solution.zero(jax.eval_shape(lambda: regression_at(0, final).regression))
    learned = jax.lax.scan(back_up, start, jnp.arange(horizon), reverse=True)[1]
    return learned._replace(
        weights=learned.weights + units.added_weights, values=learned.values + units.added_values
    )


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

    def fit(self, known: Known, oracles: Oracles, folds: Dataset) -> FittedQ:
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
