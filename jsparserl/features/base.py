"""An MDP: the part that agents know, the part that is hidden, and the seam between action sets.

Three kinds of value cross the seam, and only the action space knows their form:

- a *rule*: how to act in every state at one stage (for listed actions, probabilities [S, A]);
- a *policy*: one rule for all stages, or H rules stacked along a first axis;
- a *score*: a function of the state and action, without the reward (for listed actions a table
  [S, A]; for structured ones the weights w of φᵀw).
"""

import abc
from typing import Any

from jsparserl.common.pytree import Array, Node
from jsparserl.lasso.design import Design

Rule = Any
Policy = Any


class Features(Node, abc.ABC):
    """Every state's actions, with their features and rewards."""

    @property
    @abc.abstractmethod
    def num_states(self) -> int:
        """S."""

    @property
    @abc.abstractmethod
    def dim(self) -> int:
        """d."""

    @property
    def one_hot(self) -> bool:
        """Whether every feature vector is a unit vector."""
        return False

    @abc.abstractmethod
    def reward_range(self) -> tuple[Array, Array]:
        """The smallest and the largest mean reward."""

    @abc.abstractmethod
    def constant_weights(self) -> Array:
        """The c[d] with φᵀc = 1 for every action, or zeros if the features hold no constant."""

    @abc.abstractmethod
    def feature_size(self) -> Array:
        """The size of the largest feature, to judge the precision that a fit needs."""

    @abc.abstractmethod
    def score(self, weights: Array, fitted: Array | None = None) -> Array:
        """The score φᵀw. `fitted` is its value on the rows of `design`, if that is at hand."""

    @abc.abstractmethod
    def best(self, score: Array) -> Array:
        """max over actions of reward + score, [S]."""

    @abc.abstractmethod
    def greedy(self, score: Array, slack: Array = 0.0) -> Rule:
        """The rule that is uniform over the maximisers, equal to within rounding and `slack`."""

    @abc.abstractmethod
    def uniform(self) -> Rule:
        """The rule that is uniform over all actions."""

    @abc.abstractmethod
    def mean(self, rule: Rule, score: Array) -> Array:
        """The mean score under a rule, [S]."""

    @abc.abstractmethod
    def mean_reward(self, rule: Rule) -> Array:
        """The mean reward under a rule, [S]."""

    @abc.abstractmethod
    def advantages(self, score: Array, slack: Array) -> Any:
        """What each choice loses against the best, with losses within `slack` set to 0."""

    @abc.abstractmethod
    def shortfall(self, rule: Rule, advantages: Any) -> Array:
        """A rule's mean loss, [S]: a sum of terms that are never negative."""

    @abc.abstractmethod
    def sample(self, key: Array, rule: Rule, state: Array) -> Any:
        """An action drawn from the rule."""

    @abc.abstractmethod
    def feature(self, state: Array, action: Any) -> Array:
        """φ(state, action), [d]."""

    @abc.abstractmethod
    def second_moment(self, rule: Rule, occupancy: Array) -> Array:
        """Σₓ occupancy(x)·E φφᵀ, [d, d]."""

    @abc.abstractmethod
    def design(self, fold: Any) -> Design:
        """The features of a fold's rows, as an operator."""

    @abc.abstractmethod
    def is_stationary(self, policy: Policy) -> bool:
        """Whether a policy is a single rule."""

    @abc.abstractmethod
    def is_valid(self, policy: Policy) -> Array:
        """Whether a policy is a distribution over every state's actions; it works under jit."""

    @abc.abstractmethod
    def checked(self, policy: Any, horizon: int, name: str = "policy") -> Policy:
        """A user's policy as arrays, or a ValueError. Of a traced one only shapes are checked."""

    @abc.abstractmethod
    def describe(self) -> str:
        """The actions in a few words."""
