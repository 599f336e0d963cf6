"""What LSVI keeps of a simulator, whose states cannot be listed.

The regression reads V only at the next states that were seen. So these stand in for a table's S
states, and the ridge and the value iteration are those of a table.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents import value_iteration as vi
from jsparserl.agents.online_ridge import DenseRidge, Totals, leverages
from jsparserl.common import bits
from jsparserl.common.pytree import Array, matmul
from jsparserl.datasets.steps import Steps
from jsparserl.features.functions import FunctionFeatures, uniform_over_best
from jsparserl.mdp.model import Known

_SAMPLED_STATES = 64


class StoredSteps(NamedTuple):
    """Room for S next states."""

    ahead: jax.Array  # [S, A, d]: the features of all their actions
    size: Array  # how many are stored
    seen: Array  # [2]: the range of the rewards so far, widened to hold 0
    totals: Totals | None  # for refits; None where the fit is updated in place

    @classmethod
    def empty(cls, known: Known, states: int, refits: bool) -> Self:
        """Before any data."""
        dim = known.dim
        totals = Totals(jnp.zeros((dim, dim)), jnp.zeros((states, dim)), jnp.zeros(dim))
        ahead = jnp.zeros((states, known.num_actions, dim))
        return cls(ahead, jnp.int32(0), jnp.zeros(2), totals if refits else None)

    @property
    def columns(self) -> jax.Array:
        """The same features as [d, S·A]."""
        return self.ahead.reshape(-1, self.ahead.shape[-1]).T

    def rewards(self, known: Known) -> vi.UnitRewards:
        """In units of the stated range, or else of the one seen.

        Their origin stays at 0, which is what every step after a termination pays.
        """
        stated = jnp.stack(known.actions.reward_range())
        lowest, highest = jnp.where(jnp.isnan(stated), self.seen, stated)
        lowest, highest = jnp.minimum(lowest, 0), jnp.maximum(highest, 0)
        span = jnp.where(highest > lowest, highest - lowest, 1)  # optimistic before any reward
        steps, shape = vi.steps_after(known.horizon) + 1, self.ahead.shape[:2]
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
        self, known: Known, steps: Steps, fit: DenseRidge, ridge: Array
    ) -> tuple[Self, DenseRidge]:
        """Itself and the fit after more steps. The fit's θ is in the user's units."""
        happened = steps.counts > 0
        rows = jax.vmap(known.actions.feature)(steps.states, steps.actions)
        rows, paid = jnp.where(happened[:, None], rows, 0), jnp.where(happened, steps.rewards, 0)
        # A step that terminates leads to no stored state, so its V(x′) is 0.
        goes_on = happened & ~steps.terminated
        count = self.size + jnp.cumsum(goes_on, dtype=jnp.int32)
        places = jnp.where(goes_on, count - 1, len(self.ahead))
        ahead = jax.vmap(all_actions, (None, 0))(known.actions, steps.next_states)
        stored = self._replace(
            ahead=self.ahead.at[places].set(ahead, mode="drop"),
            size=count[-1],
            seen=jnp.stack([paid.min(initial=self.seen[0]), paid.max(initial=self.seen[1])]),
        )
        if self.totals is None:
            new = jax.vmap(leverages, (None, 0))(fit.root, ahead.mT)
            leverage = (
                jnp.reshape(fit.leverage, self.ahead.shape[:2]).at[places].set(new, mode="drop")
            )
            fit = fit.replace(leverage=leverage.reshape(-1))
            return stored, fit.updated(stored.columns, rows, places, paid)
        totals = Totals(
            self.totals.gram + matmul(rows.T, rows),
            jnp.asarray(self.totals.by_next_state).at[places].set(rows, mode="drop"),
            self.totals.by_reward + matmul(paid, rows),
        )
        return stored._replace(totals=totals), DenseRidge.fit(stored.columns, totals, ridge)


def all_actions(features: FunctionFeatures, state: Any) -> jax.Array:
    """φ(state, ·), [A, d]."""
    actions = jnp.arange(features.num_actions, dtype=jnp.int32)
    return jax.vmap(features.feature, (None, 0))(state, actions)


@jax.jit
def sampled_columns(features: FunctionFeatures) -> Array:
    """The features of some first states, [d, n], from which their size is judged."""
    keys = jax.vmap(bits.as_key)(np.arange(_SAMPLED_STATES))
    rows = jax.vmap(lambda key: all_actions(features, features.example(key)))(keys)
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
