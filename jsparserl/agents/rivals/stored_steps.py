"""What LSVI keeps of a simulator, whose states cannot be listed.

The regression reads V only at the next states that were seen. So these stand in for a table's S
states, and the ridge and the value iteration are those of a table.
"""

import warnings
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents.rivals import online_ridge as ridge
from jsparserl.agents.rivals import value_iteration as vi
from jsparserl.agents.rivals.online_ridge import DenseRidge, LinearModel, Totals
from jsparserl.common import bits, checks
from jsparserl.common.pytree import Array, Node, in_float64, matmul
from jsparserl.core.environment import Known
from jsparserl.core.units import reward_units
from jsparserl.features.base import Policy
from jsparserl.features.functions import FunctionFeatures, uniform_over_best
from jsparserl.features.units import ColumnUnits

_SAMPLED_STATES = 64
_COPIES = 6  # of the stored features, while they are refitted
_SLOW_WORK = 1e11  # multiplications for one seed


class _Steps(NamedTuple):
    """Room for S steps. Every step has a place, even after a termination, where it holds zeros."""

    here: jax.Array  # [S, A or 1, width]: the `rows` of the state
    ahead: jax.Array  # and of the next one
    actions: jax.Array  # [S]
    paid: jax.Array  # [S]
    happened: jax.Array  # [S]
    goes_on: jax.Array  # [S]: it happened, and did not terminate
    legal: jax.Array  # [S, A]: the available actions in the next state

    def reward_range(self) -> tuple[Array, Array]:
        """The smallest and the largest reward that was seen."""
        paid = jnp.where(self.happened, self.paid, self.paid[0])
        return paid.min(), paid.max()


class StoredSteps(Node):
    """Every step so far. Each plan fits them from scratch. The methods are `TableSteps`'s."""

    known: Known
    steps: _Steps

    schedule, large = 1.05, True

    @staticmethod
    def prepare(learner: Any, known: Known, episodes: int) -> Any:
        ridge.check_matrices(learner, known.dim, 16)
        name, lengths, horizon = type(learner).__name__, learner.lengths, known.horizon
        row = known.num_actions * known.dim
        each = 8 * horizon * _COPIES * (row + 2 * known.dim + horizon * known.num_actions)
        kept = episodes - 1  # no fit follows the last phase
        if lengths is not None:  # each phase's data are padded to the longest
            kept = int(lengths[:-2].sum() + lengths[:-1].max(initial=0))
        checks.fits_memory(
            f"{name} keeps the features of every state that it meets in a simulator, and for one "
            f"seed's {kept * horizon:,} steps that",
            each * kept,
            f"Use at most {int(0.8 * checks.free_memory() / each):,} episodes, or LassoFQI, which "
            "keeps far less.",
        )
        if lengths is None and (kept * horizon) ** 2 * row > _SLOW_WORK:
            warnings.warn(
                f"{name} plans over all stored steps before each episode, so in a simulator its "
                f"time grows with N², and {episodes:,} episodes take minutes for each seed. "
                "By default it plans only when the data have grown by 5%.",
                stacklevel=2,
            )
        return learner._with(capacity=max(1, kept) * horizon)

    @staticmethod
    def memory(learner: Any, known: Known) -> int:
        return 32 * known.dim * (known.dim + learner.capacity * known.num_actions)

    @staticmethod
    def reward_noise(known: Known) -> float:
        return 0.0

    @staticmethod
    def columns(known: Known) -> Any:
        return np.nan_to_num(in_float64(_sampled_columns, known.actions), posinf=0, neginf=0)

    @classmethod
    def empty(cls, learner: Any, known: Known) -> Self:
        features, size = known.actions, learner.capacity
        blank = jnp.zeros((size, _distinct_rows(features), features.width))
        never, legal = jnp.zeros(size, bool), jnp.ones((size, known.num_actions), bool)
        actions, paid = jnp.zeros(size, jnp.int32), jnp.zeros(size)
        return cls(known, _Steps(blank, blank, actions, paid, never, never, legal))

    def including(self, learner: Any, data: Any, before: Array) -> Self:
        steps, start = data.fold(0), before * self.known.horizon
        happened = steps.counts > 0
        goes_on = happened & ~steps.terminated

        def rows_where(kept: Array, states: Any) -> Array:
            return jnp.where(kept[:, None, None], jax.vmap(rows, (None, 0))(features, states), 0)

        def write(old: Array, new: Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(old, new.astype(old.dtype), start, axis=0)

        features, paid = self.known.actions, jnp.where(happened, steps.rewards, 0)
        shown = rows_where(happened, steps.states), rows_where(goes_on, steps.next_states)
        legal = jax.vmap(features.allowed)(steps.next_states)
        added = *shown, steps.actions, paid, happened, goes_on, legal
        return self.replace(steps=_Steps(*map(write, self.steps, added)))

    def model(self, learner: Any) -> LinearModel:
        """Standard units, if the learner uses them, are those of the columns seen so far."""
        features, units = self.known.actions, None
        here, ahead, actions, paid, happened, goes_on, _ = self.steps
        if learner.standard:
            shown = jnp.concatenate([here, ahead]).reshape(-1, features.width)
            counted = jnp.concatenate([happened, goes_on]).repeat(here.shape[1])
            units = ColumnUnits.of(shown, counted.astype(float))
        rewards, phis = self._rewards(learner.standard), jax.vmap(all_actions, (None, None, 0))
        played = phis(features, units, here)[jnp.arange(len(paid)), actions]
        played = jnp.where(happened[:, None], played, 0)
        columns = phis(features, units, ahead).reshape(-1, played.shape[1]).T
        earned = matmul(rewards.scaled(paid), played)
        totals = Totals(matmul(played.T, played), played * goes_on[:, None], earned)
        return LinearModel(rewards, units, columns, DenseRidge.fit(columns, totals, learner.ridge))

    def policy(self, greedy: vi.Greedy, model: LinearModel, weights: Array, bonus: Any) -> Policy:
        stages = weights, bonus, model.rewards.lower_bounds, model.rewards.upper_bounds
        root = None if bonus is None else cast(DenseRidge, model.fit).root
        return jax.tree_util.Partial(_greedy_rule, self.known.actions, model.units, stages, root)

    def values(self, greedy: vi.Greedy, model: LinearModel) -> dict[str, Array]:
        return {}

    def _rewards(self, has_intercept: bool) -> vi.UnitRewards:
        """In units of the stated range, or else of the one seen.

        Once an episode has ended their origin is 0, which is what every later step pays.
        """
        kept = self.steps
        ends = (kept.happened & ~kept.goes_on).any() | ~kept.happened.any() | (not has_intercept)
        kept = kept._replace(happened=kept.happened | ends)
        known = self.known.replace(actions=self.known.actions.having_seen(kept))
        units = (jnp.stack(reward_units(known, linear=x)) for x in (True, False))
        (origin, lowest, span), seen = jnp.where(ends, *units), kept.reward_range()
        span = jnp.where(span > 0, span, 1)  # optimistic before any reward
        steps, shape = vi.steps_after(known.horizon) + 1, (len(kept.paid), known.num_actions)
        return vi.UnitRewards(
            table=jnp.zeros(shape),
            available=kept.legal,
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
def _sampled_columns(features: FunctionFeatures) -> Array:
    """The features of some first states, [d, n], from which their size is judged."""

    def first(key: Array) -> Array:
        return all_actions(features, None, rows(features, features.example(bits.as_key(key))))

    return jax.vmap(first)(bits.random_bits(0, (_SAMPLED_STATES, 2))).reshape(-1, features.dim).T


def _greedy_rule(
    features: FunctionFeatures,
    units: ColumnUnits | None,
    stages: Any,
    root: Array | None,
    stage: Array,
    state: Any,
) -> Array:
    """Uniform over the maximisers of the clipped φᵀw_h, plus the bonus if there is a `root`."""
    weights, scale, lowest, highest = jax.tree.map(lambda x: jnp.asarray(x)[stage], stages)
    phis = all_actions(features, units, rows(features, state))
    q = matmul(phis, weights)
    if root is not None:
        q += scale * jnp.sqrt(ridge.leverages(root, phis.T))
    return uniform_over_best(features.masked(jnp.clip(q, lowest, highest), state))
