"""What a set of sign vectors must answer in closed form to be a factor of an action set.

A factor's *rule* is a flat array that describes a distribution over it, and its *action* is a
few uint32 words. Its vectors hold −1, 0 and 1: an action set scales them and puts them in place.
"""

import abc
import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jsparserl.common.pytree import Array
from jsparserl.regressors.solvers.design import Design


class Covariance(NamedTuple):
    """diag(diagonal) + weight·vector·vectorᵀ."""

    diagonal: Array
    vector: Array
    weight: Array


@dataclasses.dataclass(frozen=True)
class Factor(abc.ABC):
    """A finite set of vectors of one length and one norm."""

    size: int

    @property
    @abc.abstractmethod
    def count(self) -> int:
        """How many vectors it holds."""

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """The words of an action."""

    @property
    def rule_shape(self) -> tuple[int, ...]:
        """The shape in which users write a rule."""
        return (self.size,)

    @property
    @abc.abstractmethod
    def rule_text(self) -> str:
        """What a rule must be, for messages."""

    @abc.abstractmethod
    def best(self, weights: Array) -> Array:
        """max zᵀw; in NumPy for concrete weights."""

    @abc.abstractmethod
    def gaps(self, weights: Array, slack: Array | float) -> Any:
        """What each choice loses against the best, with losses within `slack` set to 0."""

    @abc.abstractmethod
    def greedy(self, gaps: Any) -> Array:
        """The rule that is uniform over all maximisers."""

    @abc.abstractmethod
    def mean_gap(self, rule: Array, gaps: Any) -> Array:
        """A rule's mean loss, as a sum of terms that are never negative."""

    @abc.abstractmethod
    def uniform(self, xp: Any) -> Array:
        """The uniform rule, in NumPy or jax.numpy."""

    def mean(self, rule: Array) -> Array:
        """E z."""
        return rule

    @abc.abstractmethod
    def covariance(self, rule: Array) -> Covariance:
        """E zzᵀ − E z·E zᵀ."""

    @abc.abstractmethod
    def is_valid(self, rule: Array) -> Array:
        """Whether a rule is a distribution; in NumPy for a concrete one."""

    def normalised(self, rule: np.ndarray) -> np.ndarray:
        """A valid rule with its rounding errors taken out."""
        return rule

    @abc.abstractmethod
    def sample(self, key: Array, stream: int, rules: Array, row: Array | int) -> Array:
        """An action drawn from `rules[row]`, with one stream of the key.

        Work that is linear in the size depends on `rules` alone, so vmapped episodes share it.
        """

    @abc.abstractmethod
    def contains(self, action: Array) -> Array:
        """Whether the words stand for one of the vectors."""

    @abc.abstractmethod
    def design(self, actions: Array, held: Array) -> Design:
        """The vectors of `actions[rows, width]` as a matrix, with zeros in the rows not `held`."""

    @abc.abstractmethod
    def vectors(self) -> np.ndarray:
        """All of them, [count, size]."""

    @abc.abstractmethod
    def probabilities(self, rule: Array) -> Array:
        """The probability of each of `vectors()`."""
