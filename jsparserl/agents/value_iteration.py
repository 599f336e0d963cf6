"""What the learners that plan before every episode share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents.protocol import Agent
from jsparserl.common import checks, lanes
from jsparserl.common.pytree import Array
from jsparserl.datasets.forms import Counts, Episodes
from jsparserl.features.base import Policy
from jsparserl.mdp.model import Known

_TIE_ULPS = 4


class Plan(NamedTuple):
    """The result of value iteration."""

    policy: Policy  # [H, S, A], uniform over ties
    values: Array  # [H, S]


def scale_or_paper(name: str, value: Any) -> float | str:
    """A checked scale of exploration: a number, or "paper" for the published constant."""
    if isinstance(value, str):
        return checks.choice(f"rule for {name}", value, ("paper",))
    return checks.number(name, value, least=0)


def require_tabular(agent: Agent, known: Known, reason: str) -> None:
    """Refuses structured actions."""
    if not known.is_tabular:
        raise ValueError(
            f"{type(agent).__name__} needs listed actions, because {reason}, and this MDP's are "
            "structured. envs.to_table lists those of a small one."
        )


def reward_span(known: Known) -> Array:
    """The width of the rewards' range: 1 for rewards in [0, 1]."""
    lowest, highest = known.value_range(1)
    return highest - lowest


def steps_after(known: Known) -> Array:
    """H − h for h = 1…H."""
    return np.arange(known.horizon - 1, -1, -1.0)


def value_iteration(known: Known, factors: Sequence[Array], *extras: tuple[Array, Array]) -> Plan:
    """Greedy for Q_h = r + P̂·V_{h+1} + extras, clipped to stage h's own range.

    Args:
        factors: matrices whose product is P̂ᵀ, [S, S·A].
        extras: pairs of scales [H] and a table, [S·A] or [H, S·A], whose products are added.
    """
    bounds = known.value_range(steps_after(known) + 1)
    return _value_iteration(known.rewards, known.available, bounds, factors, extras)


@lanes.seeds_last
def _value_iteration(
    rewards: Array, available: Array, bounds: Any, factors: Any, extras: Any
) -> Plan:
    def back_up(values: Array, h: Array) -> tuple[Array, tuple[Array, Array]]:
        for factor in factors:
            values = lanes.product(factor, values)
        for scales, table in extras:
            values += scales[h][None] * (table if table.ndim == 2 else table[h])
        q = rewards + values.reshape(*rewards.shape[:2], -1)
        q = jnp.where(available, jnp.clip(q, *(end[h][None, None] for end in bounds)), -jnp.inf)
        return q.max(axis=1), (q, q.max(axis=1))

    last = jnp.zeros((len(rewards), lanes.width(rewards, available, bounds, factors, extras)))
    q, values = jax.lax.scan(back_up, last, jnp.arange(len(bounds[0])), reverse=True)[1]
    return Plan(_greedy(q, values, rewards), values)


def _greedy(q: Array, values: Array, rewards: Array) -> Array:
    best = values[:, :, None]
    slack = _TIE_ULPS * jnp.finfo(q.dtype).eps * (jnp.abs(best) + jnp.abs(rewards)[None])
    chosen = (q >= best - slack).astype(q.dtype)
    return chosen / lanes.total(chosen, axis=2)[:, :, None]


def greedy(known: Known, q: Array) -> Plan:
    """Uniform over the available maximisers of `q[H, S, A]`."""

    @lanes.seeds_last
    def conclude(q: Array, available: Array, rewards: Array) -> Plan:
        q = jnp.where(available[None], q, -jnp.inf)
        return Plan(_greedy(q, q.max(axis=2), rewards), q.max(axis=2))

    return conclude(q, known.available, known.rewards)


def no_counts(known: Known) -> Array:
    """How often each next state followed each (x, a), [S, S·A], before any data."""
    return jnp.zeros((known.num_states, known.rewards.size), int)


def counted(known: Known, counts: Array, data: Episodes | Counts) -> Array:
    """The counts after one more fold of data, from every stage."""
    if isinstance(data, Counts):
        return counts + data.fold(0).dense().reshape(-1, known.num_states).T
    steps = data.transitions().fold(0)
    pairs = steps.states * known.num_actions + steps.actions
    return counts.at[steps.next_states, pairs].add(steps.weights())
