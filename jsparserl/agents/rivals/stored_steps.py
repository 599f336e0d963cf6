"""What LSVI keeps of a simulator, whose states cannot be listed.

The regression reads V only at the next states that were seen. So these stand in for a table's S
states, and the ridge and the value iteration are those of a table.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jsparserl.agents.rivals import value_iteration as vi
from jsparserl.agents.rivals.online_ridge import DenseRidge, Totals, leverages
from jsparserl.common import bits
from jsparserl.common.pytree import Array, matmul
from jsparserl.core.data.steps import Steps
from jsparserl.core.model import Known
from jsparserl.features.functions import FunctionFeatures, uniform_over_best

_SAMPLED_STATES = 64
_write = jax.lax.dynamic_update_slice_in_dim


class StoredSteps(NamedTuple):
    """Room for S next states."""

    columns: jax.Array  # [d, S·A]: the features of all their actions
    size: Array  # how many are stored
    seen: Array  # [2]: the range of the rewards so far, widened to hold 0
    totals: Totals | None  # for refits; None where the fit is updated in place

    @classmethod
    def empty(cls, known: Known, states: int, refits: bool) -> Self:
        """Before any data."""
        dim = known.dim
        totals = Totals(jnp.zeros((dim, dim)), jnp.zeros((states, dim)), jnp.zeros(dim))
        columns = jnp.zeros((dim, states * known.num_actions))
        return cls(columns, jnp.int32(0), jnp.zeros(2), totals if refits else None)

    def rewards(self, known: Known) -> vi.UnitRewards:
        """In units of the stated range, or else of the one seen.

        Their origin stays at 0, which is what every step after a termination pays.
        """
        stated = jnp.stack(known.actions.reward_range())
        lowest, highest = jnp.where(jnp.isnan(stated), self.seen, stated)
        lowest, highest = jnp.minimum(lowest, 0), jnp.maximum(highest, 0)
        span = jnp.where(highest > lowest, highest - lowest, 1)  # optimistic before any reward
        steps, actions = vi.steps_after(known.horizon) + 1, known.num_actions
        shape = self.columns.shape[1] // actions, actions
        return vi.UnitRewards(
            table=jnp.zeros(shape),
            available=jnp.ones(shape, bool),
            lower_bounds=steps * lowest / span,
            upper_bounds=steps * (lowest / span + 1),
            origin=jnp.zeros(()),
            span=span,
            uncertainty=jnp.maximum(1, (self.seen[1] - self.seen[0]) / span),
        )

    def including(
        self, known: Known, steps: Steps, episodes: Array | int, fit: DenseRidge, ridge: Array
    ) -> tuple[Self, DenseRidge]:
        """Itself and the fit after a phase of so many episodes. The fit's θ is in the user's units.

        Every step gets a place, even after a termination. All seeds then write to the same places,
        which XLA does without copying what is stored.
        """
        happened, first_pair = steps.counts > 0, self.size * known.num_actions
        goes_on = happened & ~steps.terminated  # otherwise nothing leads there, and V(x′) is 0
        rows = jax.vmap(known.actions.feature)(steps.states, steps.actions)
        rows, paid = jnp.where(happened[:, None], rows, 0), jnp.where(happened, steps.rewards, 0)
        ahead = jax.vmap(all_actions, (None, 0))(known.actions, steps.next_states)
        columns = jnp.where(goes_on[:, None, None], ahead, 0).reshape(-1, known.dim).T
        stored = self._replace(
            columns=_write(self.columns, columns, first_pair, axis=1),
            size=self.size + jnp.int32(episodes * known.horizon),
            seen=jnp.stack([paid.min(initial=self.seen[0]), paid.max(initial=self.seen[1])]),
        )
        if self.totals is None:
            leverage = _write(fit.leverage, leverages(fit.root, columns), first_pair, axis=0)
            places = jnp.where(goes_on, self.size + jnp.arange(len(rows)), -1)
            return stored, fit.replace(leverage=leverage).updated(
                stored.columns, rows, places, paid
            )
        totals = Totals(
            self.totals.gram + matmul(rows.T, rows),
            _write(self.totals.by_next_state, rows * goes_on[:, None], self.size, axis=0),
            self.totals.by_reward + matmul(paid, rows),
        )
        return stored._replace(totals=totals), DenseRidge.fit(stored.columns, totals, ridge)


def all_actions(features: FunctionFeatures, state: Any) -> Array:
    """φ(state, ·), [A, d]."""
    actions = jnp.arange(features.num_actions, dtype=jnp.int32)
    return jax.vmap(features.feature, (None, 0))(state, actions)


@jax.jit
def sampled_columns(features: FunctionFeatures) -> Array:
    """The features of some first states, [d, n], from which their size is judged."""
    keys = bits.random_bits(0, (_SAMPLED_STATES, 2))
    rows = jax.vmap(lambda key: all_actions(features, features.example(bits.as_key(key))))(keys)
    return rows.reshape(-1, features.dim).T


def greedy_rule(
    features: FunctionFeatures, stages: Any, root: Array | None, stage: Array, state: Any
) -> Array:
    """Uniform over the maximisers of the clipped φᵀw_h, plus the bonus if there is a `root`."""
    weights, scale, lowest, highest = (jnp.asarray(part)[stage] for part in stages)
    rows = all_actions(features, state)
    q = matmul(rows, weights)
    if root is not None:
        q += scale * jnp.sqrt(leverages(root, rows.T))
    return uniform_over_best(jnp.clip(q, lowest, highest))
