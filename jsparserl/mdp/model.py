"""An MDP: the part that agents know, and the part that is hidden."""

import abc
from typing import Any, Self

import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node, array_module, namespace, static
from jsparserl.common.tables import html_table
from jsparserl.features.base import FiniteFeatures, Policy
from jsparserl.features.table import TableFeatures


class Dynamics(Node, abc.ABC):
    """Where actions lead."""

    @abc.abstractmethod
    def expect(self, values: Array) -> Array:
        """The score E[values(x′) | x, a]."""

    @abc.abstractmethod
    def sample(
        self, key: Array, actions: FiniteFeatures, state: Array, action: Any
    ) -> tuple[Array, Array]:
        """The next state and the realised reward."""


class Known(Node):
    """What an agent may see: the actions with their features and mean rewards, and H."""

    actions: FiniteFeatures
    horizon: int = static()

    @property
    def num_states(self) -> int:
        """S."""
        return self.actions.num_states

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
        """A, for a tabular MDP."""
        return self._tabular("num_actions")

    @property
    def rewards(self) -> Array:
        """Mean rewards [S, A], for a tabular MDP."""
        return self._tabular("rewards")

    @property
    def features(self) -> Array:
        """φ as [S, A, d], for a tabular MDP."""
        return self._tabular("features")

    @property
    def available(self) -> Array:
        """Which actions each state has, [S, A], for a tabular MDP."""
        return self._tabular("available")

    def _tabular(self, name: str) -> Any:
        if not self.is_tabular:
            raise ValueError(f"this MDP's actions are structured, not tabular, so it has no {name}")
        return getattr(self.actions, name)

    def value_range(self, steps: Array) -> tuple[Array, Array]:
        """Bounds on the return of so many steps: [0, steps] for rewards in [0, 1]."""
        lowest, highest = self.actions.reward_range()
        return steps * jnp.minimum(0, lowest), steps * jnp.maximum(1, highest)

    def reward_units(self, *, linear: bool = False) -> tuple[Array, Array]:
        """The origin and the span that put the rewards in [0, 1]: r = origin + span·r′.

        A learner that works with r′ does not depend on the rewards' units. A `linear` one can move
        the origin only if its features hold a constant; otherwise the origin is 0, and r′ lies in
        an interval of length 1 around it. The span of equal rewards is 0.
        """
        (lowest, highest), xp = self.actions.reward_range(), namespace(self)
        origin = lowest * self.actions.constant_weights().any() if linear else lowest
        return origin, xp.maximum(highest, origin) - xp.minimum(lowest, origin)

    def per_stage(self, policy: Policy) -> Policy:
        """A policy with one rule for each stage."""
        if not self.actions.is_stationary(policy):
            return policy
        return array_module(policy).broadcast_to(policy, (self.horizon, *policy.shape))


class MDP(Node):
    """An episodic MDP, as a pytree. Build one with `jsparserl.envs`."""

    known: Known
    dynamics: Dynamics
    initial: Array  # [S]
    exploratory: Policy
    psi: Array | None = None  # [d, S], where the dynamics are known to be φᵀψ
    support: Array | None = None  # [d], the active features, where they are known

    # Not a field: as a static one it would make equal shapes compile apart.
    name = "custom MDP"

    def named(self, name: str) -> Self:
        """A copy with a name for results and plots."""
        copy = self.replace()
        object.__setattr__(copy, "name", name)
        return copy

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
        return self.known.rewards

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
        if not self.known.is_tabular:
            raise ValueError("this MDP's actions are structured, so it has no transition table")
        return self.dynamics.dense()  # type: ignore[attr-defined]

    def without_vectors(self) -> "MDP":
        """What playing and evaluating need. Code for it is compiled once for tables of any d."""
        known = self.known.replace(actions=self.known.actions.without_vectors())
        return MDP(known, self.dynamics, self.initial, None)

    def sizes(self) -> dict[str, Any]:
        """The MDP's sizes by name."""
        return {
            "states": self.num_states,
            "actions": str(self.known.actions),
            "features": f"{self.dim}{' (one-hot)' * self.known.actions.one_hot}",
            "horizon": self.horizon,
        }

    def __repr__(self) -> str:
        return f"<{self.name}: {', '.join(f'{k} {v}' for k, v in self.sizes().items())}>"

    def _repr_html_(self) -> str:
        return html_table({"MDP": self.name, **self.sizes()})
