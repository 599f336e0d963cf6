"""An MDP with finitely many states."""

from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from jsparserl.common import user_code
from jsparserl.common.arrays import real_array
from jsparserl.common.pytree import Array, Node, namespace
from jsparserl.core import episodes
from jsparserl.core.dynamics import Dynamics, Outcomes
from jsparserl.core.environment import Environment, Episode
from jsparserl.features.base import FiniteFeatures, Policy
from jsparserl.features.per_action import PerActionTable


class HiddenRewards(Node):
    """What `envs.with_unknown_rewards` keeps from the learner."""

    means: dict[str, Any]  # the fields of the features that held them
    noise: Array  # the standard deviation of what is added to each reward


class MDP(Environment):
    """An episodic MDP, as a pytree. Build one with `jsparserl.envs`."""

    dynamics: Dynamics
    initial: Array  # [S]
    exploratory: Policy
    psi: Array | None = None  # [d, S], where the dynamics are known to be φᵀψ
    support: Array | None = None  # [d], the active features, where they are known
    hidden_rewards: HiddenRewards | None = None

    kind, name = "MDP", "custom MDP"

    @property
    def actions(self) -> FiniteFeatures:
        """`known.actions` with the true mean rewards, for planning and playing."""
        if self.hidden_rewards is None:
            return self.known.actions
        return self.known.actions.replace(**self.hidden_rewards.means, reward_bounds=None)

    @property
    def num_states(self) -> int:
        """S."""
        return self.known.num_states

    @property
    def rewards(self) -> Array:
        """Mean rewards [S, A], for a tabular MDP."""
        return self.known.replace(actions=self.actions).rewards

    @property
    def features(self) -> Array:
        """φ as [S, A, d], for a tabular MDP."""
        return self.known.features

    @property
    def available(self) -> Array:
        """Which actions each state has, [S, A], for a tabular MDP."""
        return self.known.available

    @property
    def transitions(self) -> Array:
        """P as [S, A, S], for a tabular MDP."""
        return self.outcomes.dense()

    @property
    def outcomes(self) -> Outcomes:
        """Each (x, a)'s outcomes with their probabilities, for a tabular MDP."""
        if not isinstance(self.dynamics, Outcomes):
            raise ValueError("this MDP's actions are structured, so it has no transition table")
        return self.dynamics

    @property
    def state_features(self) -> Array:
        """The states' own features [S, p], where each action has its weights on them."""
        return self._per_action().state_features

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of `state_features`."""
        return self._per_action().names

    def _per_action(self) -> PerActionTable:
        if not isinstance(self.known.actions, PerActionTable):
            raise AttributeError("this MDP's features belong to pairs (x, a): see its `features`")
        return self.known.actions

    def reset(self, key: Array) -> episodes.State:
        return episodes.reset(key, self)

    def take_step(self, key: Array, state: Any, action: Any) -> tuple[Any, Array, Array]:
        return episodes.step(key, self, state, action)

    def episode(self, key: Array, policy: Policy) -> Episode:
        return episodes.rollout(key, self, policy)

    def state_bytes(self) -> int:
        return 4

    def completed(self, policy: Any, name: str = "policy") -> Any:
        if not self.known.is_tabular:
            return policy
        return self.with_empty_rows_filled(real_array(name, policy))

    def with_empty_rows_filled(self, rules: Array) -> Array:
        """Rules [..., S, A], made uniform where they are all 0 and the action cannot matter.

        That is so in absorbing states, for which a policy estimated from records has no data.
        """
        xp = namespace(rules, self.dynamics, self.known)
        if rules.shape[-2:] != self.rewards.shape or (xp is np and rules.any(axis=-1).all()):
            return rules
        states, first = np.arange(self.num_states), xp.argmax(self.available, axis=1)
        alike: Any = True
        for table in map(xp.asarray, jax.tree.leaves((self.rewards[..., None], self.outcomes))):
            alike &= (table == table[states, first][:, None]).all(axis=-1)
        idle = (alike | ~self.available).all(axis=1)[:, None] * self.known.actions.uniform()
        return rules + ~rules.any(axis=-1, keepdims=True) * xp.broadcast_to(idle, rules.shape)

    def without_vectors(self) -> "MDP":
        """What playing and evaluating need. Code for it is compiled once for tables of any d."""
        known = self.known.replace(actions=self.known.actions.without_vectors())
        return MDP(known, self.dynamics, self.initial, None, hidden_rewards=self.hidden_rewards)

    def version(self) -> Hashable:
        return user_code.version_of(self)

    def sizes(self) -> dict[str, Any]:
        """The MDP's sizes by name."""
        return {
            "states": self.num_states,
            "actions": str(self.known.actions),
            "features": f"{self.dim}{' (one-hot)' * self.known.actions.one_hot}",
            "horizon": self.horizon,
        } | ({} if self.known.rewards_known else {"rewards": "unknown"})
