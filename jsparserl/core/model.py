"""An MDP: the part that agents know, and the part that is hidden."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import user_code
from jsparserl.common.arrays import real_array
from jsparserl.common.described import Described
from jsparserl.common.pytree import Array, Node, array_module, namespace, static
from jsparserl.core.dynamics import Dynamics, Outcomes
from jsparserl.features.base import FiniteFeatures, Policy
from jsparserl.features.per_action import PerActionTable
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
        if not self.is_finite:
            raise ValueError("a simulator's states cannot be counted, so it has no num_states")
        return self.actions.num_states

    @property
    def is_finite(self) -> bool:
        """Whether there are finitely many states, which is not so in a simulator."""
        return isinstance(self.actions, FiniteFeatures)

    @property
    def dim(self) -> int:
        """d."""
        return self.actions.dim

    @property
    def is_tabular(self) -> bool:
        """Whether the actions form a table."""
        return isinstance(self.actions, TableFeatures)

    @property
    def num_actions(self) -> int:
        """A, for a tabular MDP or a simulator."""
        return (self.require_tabular("num_actions") if self.is_finite else self.actions).num_actions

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
        if not self.is_finite:
            raise ValueError(
                f"{user} needs a tabular MDP, and cannot be used on a simulator, whose states "
                "cannot be listed. LassoFQI, RidgeFQI, FQI, AnytimeLassoFQI, LSVIUCB and RLSVI "
                "run on both."
            )
        if not isinstance(self.actions, TableFeatures):
            raise ValueError(
                f"{user} needs tabular actions{reason and f', because {reason}'}, and this MDP's "
                "are structured. jsparserl.envs.to_table enumerates those of a small one."
            )
        return self.actions

    def value_range(self, steps: Array | int) -> tuple[Array, Array]:
        """Bounds on the return of so many steps: [0, steps] for rewards in [0, 1]."""
        lowest, highest = self.actions.reward_range()
        return steps * jnp.minimum(0, lowest), steps * jnp.maximum(1, highest)

    def playable(self, policy: Any) -> Policy:
        """What an agent's `plan` gave, with its shape checked."""
        policy = jax.tree.map(jnp.asarray, policy) if self.is_finite else policy
        return self.actions.checked(policy, self.horizon)

    def per_stage(self, policy: Policy) -> Policy:
        """A policy with one rule for each stage."""
        if not self.is_finite or not self.actions.is_stationary(policy):
            return policy
        return array_module(policy).broadcast_to(policy, (self.horizon, *policy.shape))


class HiddenRewards(Node):
    """What `envs.with_unknown_rewards` keeps from the learner."""

    means: dict[str, Any]  # the fields of the features that held them
    noise: Array  # the standard deviation of what is added to each reward


class MDP(Described):
    """An episodic MDP, as a pytree. Build one with `jsparserl.envs`."""

    known: Known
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
    def horizon(self) -> int:
        """H."""
        return self.known.horizon

    @property
    def num_states(self) -> int:
        """S."""
        return self.known.num_states

    @property
    def num_actions(self) -> int:
        """A, for a tabular MDP."""
        return self.known.num_actions

    @property
    def dim(self) -> int:
        """d."""
        return self.known.dim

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

    def checked_policy(self, policy: Any, name: str = "policy") -> Policy:
        """A user's policy as arrays, or a ValueError. Of a traced one only shapes are checked."""
        if self.known.is_tabular:
            policy = self.with_empty_rows_filled(real_array(name, policy))
        return self.known.actions.checked(policy, self.horizon, name)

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

    def snapshot(self) -> "MDP":
        """As for a simulator. A table has no code to keep."""
        return self

    def version(self) -> Hashable:
        """That of its users' code, of which a table has none."""
        return user_code.version_of(self)

    def sizes(self) -> dict[str, Any]:
        """The MDP's sizes by name."""
        return {
            "states": self.num_states,
            "actions": str(self.known.actions),
            "features": f"{self.dim}{' (one-hot)' * self.known.actions.one_hot}",
            "horizon": self.horizon,
        } | ({} if self.known.rewards_known else {"rewards": "unknown"})
