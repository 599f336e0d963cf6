"""What every MDP and simulator has: the part that agents know, and ways to play it."""

import abc
from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jsparserl.common.described import Described
from jsparserl.common.pytree import Array, Node, static
from jsparserl.features.base import FiniteFeatures, Policy
from jsparserl.features.table import TableFeatures


class Episode(NamedTuple):
    """H steps. After a simulator's termination the state stays, and the rewards are 0."""

    states: Any  # [H + 1, ...]
    actions: Any  # [H]
    rewards: Array  # [H], as realised
    terminated: Array | None = None  # [H]: in a simulator, true from the step that terminates on


class Known(Node):
    """What an agent may see: H, and the actions with their features and any known rewards."""

    actions: Any  # FiniteFeatures, or a simulator's FunctionFeatures
    horizon: int = static()

    constant_as_attribute = True  # as for `Described`

    @property
    def num_states(self) -> int:
        """S."""
        return self.actions.num_states

    @property
    def is_finite(self) -> bool:
        """Whether the states can be listed, so that values are exact. A simulator's cannot."""
        return isinstance(self.actions, FiniteFeatures)

    @property
    def dim(self) -> int:
        """d."""
        return self.actions.dim

    @property
    def is_tabular(self) -> bool:
        """Whether the actions form a table too, so that data can be counts."""
        return isinstance(self.actions, TableFeatures)

    @property
    def num_actions(self) -> int:
        """A, for a tabular MDP or a simulator."""
        return self.actions.num_actions

    @property
    def rewards_known(self) -> bool:
        """Whether the learner is told the mean rewards."""
        return self.actions.rewards_known

    @property
    def rewards(self) -> Array:
        """Mean rewards [S, A], for a tabular MDP whose rewards are known."""
        if not self.rewards_known:
            raise ValueError(
                "this MDP's rewards are unknown, so an agent cannot read known.rewards: estimate "
                "them from the data that update receives. known.rewards_known tells which it is."
            )
        return self.require_tabular("rewards").rewards

    @property
    def features(self) -> Array:
        """φ as [S, A, d], for a tabular MDP."""
        return self.require_tabular("features").features

    @property
    def available(self) -> Array:
        """Which actions each state has, [S, A], for a tabular MDP."""
        return self.require_tabular("available").available

    def require_tabular(self, user: str, reason: str = "") -> TableFeatures:
        """The table of actions, or a ValueError that says who needs one, and why."""
        return self.actions.table(user, reason)

    def value_range(self, steps: Array | int) -> tuple[Array, Array]:
        """Bounds on the return of so many steps: [0, steps] for rewards in [0, 1]."""
        lowest, highest = self.actions.reward_range()
        return steps * jnp.minimum(0, lowest), steps * jnp.maximum(1, highest)

    def has_steps(self, episode: Episode) -> Array:
        """False for an episode that starts with no available action, and so is over at once."""
        return self.actions.has_action(jax.tree.map(lambda leaf: leaf[0], episode.states))

    def playable(self, policy: Any) -> Policy:
        """What an agent's `plan` gave, with its shape checked."""
        return self.actions.playable(policy, self.horizon)

    def per_stage(self, policy: Policy) -> Policy:
        """A policy with one rule for each stage."""
        return self.actions.per_stage(policy, self.horizon)


class Environment(Described, abc.ABC):
    """An `MDP` or a `Simulator`. Each also has the fields `exploratory` and `support`."""

    known: Known

    @property
    def horizon(self) -> int:
        """H."""
        return self.known.horizon

    @property
    def num_actions(self) -> int:
        """A, unless the actions are structured."""
        return self.known.num_actions

    @property
    def dim(self) -> int:
        """d, the length of a stage's weights."""
        return self.known.dim

    @abc.abstractmethod
    def reset(self, key: Array) -> Any:
        """`jsparserl.reset`."""

    @abc.abstractmethod
    def take_step(self, key: Array, state: Any, action: Any) -> tuple[Any, Array, Array]:
        """`jsparserl.step`."""

    @abc.abstractmethod
    def episode(self, key: Array, policy: Policy) -> Episode:
        """One episode of a checked policy, inside compiled code."""

    def rollout(self, key: Array, policy: Any) -> Episode:
        """`jsparserl.rollout`."""
        return self.episode(key, self.checked_policy(policy))

    def checked_policy(self, policy: Any, name: str = "policy") -> Policy:
        """A user's policy as a pytree, or a ValueError. Of a traced one only shapes are checked."""
        return self.known.actions.checked(self.completed(policy, name), self.horizon, name)

    def completed(self, policy: Any, name: str = "policy") -> Any:
        """A user's policy, with a rule wherever it may leave one out."""
        return policy

    @abc.abstractmethod
    def state_bytes(self) -> int:
        """The size of one state, in the current precision."""

    def without_vectors(self) -> Self:
        """A copy with only what playing and evaluating need."""
        return self

    def snapshot(self) -> Self:
        """A copy that later edits to its users' code do not reach, so that its parts stay alike."""
        return self

    @abc.abstractmethod
    def version(self) -> Hashable:
        """That of its users' code, as `common/user_code.py` describes it."""
