"""What LSVI keeps of a simulator, whose states cannot be listed.

The regression reads V only at the next states that were seen. So these stand in for a table's S
states, and the ridge and the value iteration are those of a table.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jsparserl.agents.rivals import value_iteration as vi
from jsparserl.agents.rivals.online_ridge import DenseRidge, LinearModel, Totals, leverages
from jsparserl.common import bits
from jsparserl.common.pytree import Array, matmul
from jsparserl.core.environment import Known
from jsparserl.features.functions import FunctionFeatures, uniform_over_best
from jsparserl.features.units import ColumnUnits

_SAMPLED_STATES = 64


class StoredSteps(NamedTuple):
    """Room for S steps. Every step has a place, even after a termination, where it holds zeros."""

    here: jax.Array  # [S, A or 1, width]: the `rows` of the state
    ahead: jax.Array  # and of the next one
    actions: jax.Array  # [S]
    paid: jax.Array  # [S]
    happened: jax.Array  # [S]
    goes_on: jax.Array  # [S]: it happened, and did not terminate
    legal: jax.Array  # [S, A]: the available actions in the next state

    @classmethod
    def empty(cls, known: Known, size: int) -> Self:
        """Before any data."""
        features = known.actions
        blank = jnp.zeros((size, _distinct_rows(features), features.width))
        never = jnp.zeros(size, bool)
        legal = jnp.ones((size, known.num_actions), bool)
        return cls(blank, blank, jnp.zeros(size, jnp.int32), jnp.zeros(size), never, never, legal)

    def including(self, known: Known, steps: Any, start: Array) -> Self:
        """With a phase's steps from place `start` on, which is the same in every seed."""
        happened = steps.counts > 0
        goes_on = happened & ~steps.terminated

        def rows_where(kept: Array, states: Any) -> Array:
            return jnp.where(kept[:, None, None], jax.vmap(rows, (None, 0))(features, states), 0)

        def write(old: Array, new: Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(old, new.astype(old.dtype), start, axis=0)

        features, paid = known.actions, jnp.where(happened, steps.rewards, 0)
        shown = rows_where(happened, steps.states), rows_where(goes_on, steps.next_states)
        legal = jax.vmap(features.allowed)(steps.next_states)
        return type(self)(
            *map(write, self, (*shown, steps.actions, paid, happened, goes_on, legal))
        )

    def model(self, known: Known, ridge: Array, standard: bool) -> LinearModel:
        """The fit to all the steps. With `standard`, the columns' units are those seen so far."""
        features, units = known.actions, None
        if standard:
            shown = jnp.concatenate([self.here, self.ahead]).reshape(-1, features.width)
            counted = jnp.concatenate([self.happened, self.goes_on]).repeat(self.here.shape[1])
            units = ColumnUnits.of(shown, counted.astype(float))
        rewards = self._rewards(known, standard)
        phis = jax.vmap(all_actions, (None, None, 0))
        played = phis(features, units, self.here)[jnp.arange(len(self.paid)), self.actions]
        played = jnp.where(self.happened[:, None], played, 0)
        columns = phis(features, units, self.ahead).reshape(-1, played.shape[1]).T
        earned = matmul(rewards.scaled(self.paid), played)
        totals = Totals(matmul(played.T, played), played * self.goes_on[:, None], earned)
        return LinearModel(rewards, units, columns, DenseRidge.fit(columns, totals, ridge))

    def _rewards(self, known: Known, has_intercept: bool) -> vi.UnitRewards:
        """In units of the stated range, or else of the one seen.

        Once an episode has ended their origin is 0, which is what every later step pays.
        """
        ends = (self.happened & ~self.goes_on).any() | ~self.happened.any() | (not has_intercept)
        paid = jnp.where(self.happened | ends, self.paid, self.paid[0])
        seen = jnp.stack([paid.min(), paid.max()])
        stated = jnp.stack(known.actions.reward_range())
        lowest, highest = jnp.where(jnp.isnan(stated), seen, stated)
        origin = jnp.where(ends, 0, lowest)
        lowest, highest = jnp.minimum(lowest - origin, 0), jnp.maximum(highest - origin, 0)
        span = jnp.where(highest > lowest, highest - lowest, 1)  # optimistic before any reward
        steps, shape = vi.steps_after(known.horizon) + 1, (len(self.paid), known.num_actions)
        return vi.UnitRewards(
            table=jnp.zeros(shape),
            available=self.legal,
            lower_bounds=steps * lowest / span,
            upper_bounds=steps * (lowest / span + 1),
            origin=origin,
            span=span,
            uncertainty=jnp.maximum(1, (seen[1] - seen[0]) / span),
        )


def rows(features: FunctionFeatures, state: Any) -> Array:
    """Each action's `row`, [A, width]; or [1, width] if actions have their own weights on it."""
    actions = jnp.arange(_distinct_rows(features), dtype=jnp.int32)
    return jax.vmap(features.row, (None, 0))(state, actions)


def _distinct_rows(features: FunctionFeatures) -> int:
    return features.num_actions if features.dim == features.width else 1


def all_actions(features: FunctionFeatures, units: ColumnUnits | None, rows: Array) -> jax.Array:
    """φ(state, ·) in these units, [A, d], from the state's `rows`."""
    rows = rows if units is None else units.standard(rows)
    return jnp.kron(jnp.eye(features.dim // features.width), rows)


@jax.jit
def sampled_columns(features: FunctionFeatures) -> Array:
    """The features of some first states, [d, n], from which their size is judged."""

    def first(key: Array) -> Array:
        return all_actions(features, None, rows(features, features.example(bits.as_key(key))))

    return jax.vmap(first)(bits.random_bits(0, (_SAMPLED_STATES, 2))).reshape(-1, features.dim).T


def greedy_rule(
    features: FunctionFeatures,
    units: ColumnUnits | None,
    stages: Any,
    root: Array | None,
    stage: Array,
    state: Any,
) -> Array:
    """Uniform over the maximisers of the clipped φᵀw_h, plus the bonus if there is a `root`."""
    weights, scale, lowest, highest = (jnp.asarray(part)[stage] for part in stages)
    phis = all_actions(features, units, rows(features, state))
    q = matmul(phis, weights)
    if root is not None:
        q += scale * jnp.sqrt(leverages(root, phis.T))
    return uniform_over_best(features.masked(jnp.clip(q, lowest, highest), state))
