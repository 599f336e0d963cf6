"""What a learner knows of the actions, and what exact evaluation needs besides.

Three kinds of value cross these interfaces, and only the features know their form:

- a *rule*: how to act in every state at one stage (for a table, probabilities [S, A]);
- a *policy*: one rule for all stages, or H rules stacked along a first axis;
- a *score*: a function of the state and action, without the reward (for a table [S, A]; for
  structured actions the weights w of φᵀw).
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node, array_module
from jsparserl.regressors.base import Fitted
from jsparserl.regressors.rows import Rows
from jsparserl.regressors.solvers.design import Design

Rule = Any
Policy = Any
NextQ = Callable[[Fitted], Array]


class Features(Node, abc.ABC):
    """All that fitted Q-iteration asks: rows for its data, and the best actions for its weights."""

    @property
    @abc.abstractmethod
    def rewards_known(self) -> bool:
        """Whether `best` and `greedy` add the mean rewards. If not, the data hold them."""

    @property
    def one_hot(self) -> bool:
        """Whether every feature vector is a unit vector."""
        return False

    @property
    @abc.abstractmethod
    def dim(self) -> int:
        """d."""

    @abc.abstractmethod
    def for_steps(self, fold: Any, regressor: Any, steps: float) -> tuple[Rows, NextQ]:
        """For about so many Bellman steps on a fold: its rows, and Q at its next states."""

    @abc.abstractmethod
    def score(self, weights: Array, fitted: Array | None = None) -> Array:
        """The score φᵀw. `fitted` is its value on the rows of `design`, if that is at hand."""

    @abc.abstractmethod
    def best(self, score: Array) -> Array:
        """max over actions of reward + score, [S]."""

    @abc.abstractmethod
    def greedy(self, score: Array, slack: Array | float = 0.0) -> Rule:
        """The rule that is uniform over the maximisers, equal to within rounding and `slack`."""

    @abc.abstractmethod
    def uniform(self) -> Rule:
        """The rule that is uniform over all actions."""

    def has_action(self, state: Any) -> Array:
        """Whether any action is available. In a simulator, a state with none ends its episode."""
        return jnp.bool_(True)

    def as_policy(self, rules: Any) -> Policy:
        """Rules from `greedy`, in the form that is played."""
        return rules

    def playable(self, policy: Any, horizon: int) -> Policy:
        """What an agent's `plan` gave, with its shape checked."""
        return self.checked(policy, horizon)

    def per_stage(self, policy: Policy, horizon: int) -> Policy:
        """The policy in a form that has the same shapes whether or not it is stationary."""
        return policy

    @abc.abstractmethod
    def table(self, user: str, reason: str = "") -> Any:
        """Itself if it is a table, or a ValueError that says who needs one, and why."""

    def mixed(self, share: Array, one: Policy, other: Policy) -> Policy:
        """At each step `one` with probability `share`, and otherwise `other`."""
        raise ValueError("policies of structured actions cannot be mixed")

    @abc.abstractmethod
    def checked(self, policy: Any, horizon: int, name: str = "policy") -> Policy:
        """A user's policy as arrays, or a ValueError. Of a traced one only shapes are checked."""

    @abc.abstractmethod
    def reward_range(self) -> tuple[Array, Array]:
        """The smallest and the largest mean reward."""

    def having_seen(self, data: Any) -> Self:
        """A copy whose `reward_range`, if none was stated, is that of the data."""
        return self

    @abc.abstractmethod
    def constant_weights(self) -> Array:
        """The c[d] with φᵀc = 1 for every action, or zeros if the features hold no constant."""


class RewardBounds(NamedTuple):
    """All that a learner is told of unknown rewards."""

    lowest: Array  # the means lie between these two
    highest: Array
    deviation: Array  # no reward's standard deviation about its mean is larger


class FiniteFeatures(Features):
    """Features of finitely many states, over which policies can be averaged exactly."""

    # Only where the rewards are unknown. The reward that these features add is then 0.
    reward_bounds: RewardBounds | None = dataclasses.field(default=None, kw_only=True)

    rule_axes = 2

    @property
    def rewards_known(self) -> bool:
        return self.reward_bounds is None

    @property
    @abc.abstractmethod
    def num_states(self) -> int:
        """S."""

    @abc.abstractmethod
    def design(self, fold: Any) -> Design:
        """The features of a fold's rows, as an operator."""

    def column_means(self) -> Array | None:
        """Each feature's mean over all the actions, [d], if that is at hand."""
        return None

    def q_table(self, score: Array) -> Array:
        """reward + score as [S, A], or only the best action's as [S, 1] if there are too many."""
        return self.best(score)[:, None]

    def for_steps(self, fold: Any, regressor: Any, steps: float) -> tuple[Rows, NextQ]:
        def next_q(fit: Fitted) -> Array:
            return fold.at_next_states(self.q_table(self.score(fit.weights, fit.solution.fitted)))

        counts = fold.weights().astype(float)
        return Rows(self.design(fold), counts, self.column_means(), None, self.one_hot), next_q

    @abc.abstractmethod
    def mean(self, rule: Rule, score: Array, rewarded: bool = False) -> Array:
        """The mean score under a rule, with the reward if `rewarded`, [S]."""

    @abc.abstractmethod
    def gaps(self, score: Array, slack: Array | float) -> Any:
        """The suboptimality gaps of reward + score, with those within `slack` set to 0."""

    @abc.abstractmethod
    def mean_gap(self, rule: Rule, gaps: Any) -> Array:
        """A rule's mean gap, [S]: a sum of terms that are never negative."""

    @abc.abstractmethod
    def sample(self, key: Array, rule: Rule, state: Array) -> Array:
        """An action drawn from the rule."""

    @abc.abstractmethod
    def numbered(self, entries: Array) -> Array:
        """An array laid out like a rule, as [S, A] by action number, and NaN for no such action."""

    @abc.abstractmethod
    def is_valid(self, policy: Policy) -> Array:
        """Whether a policy is a distribution over every state's actions; it works under jit."""

    @abc.abstractmethod
    def feature_sizes(self) -> Array:
        """The sizes that the features have, to judge the precision that a fit needs."""

    def playable(self, policy: Any, horizon: int) -> Policy:
        return self.checked(jax.tree.map(jnp.asarray, policy), horizon)

    def per_stage(self, policy: Policy, horizon: int) -> Policy:
        if not self.is_stationary(policy):
            return policy
        return array_module(policy).broadcast_to(policy, (horizon, *policy.shape))

    def is_stationary(self, policy: Policy) -> bool:
        """Whether a policy is a single rule."""
        return policy.ndim == self.rule_axes

    def without_vectors(self) -> Self:
        """A copy that serves to play and evaluate, and whose shapes need not depend on d."""
        return self
