"""What the learners that plan before every episode share.

They plan with the rewards scaled to a range of length 1, so their units do not matter.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks, lanes, ties
from jsparserl.common.pytree import Array, add_at, namespace
from jsparserl.common.workarounds import BARRIERS_HOLD
from jsparserl.core.data.counts import Counts
from jsparserl.core.data.transitions import Episodes, Transitions
from jsparserl.core.environment import Known
from jsparserl.core.units import reward_units
from jsparserl.features.base import Policy

_FLOAT32_MARGIN = 256  # between a value's rounding error and a typical difference of rewards
_FLOAT32_STEPS = 10_000  # a float32 total of more rewards can be off by a tenth of its noise


class UnitRewards(NamedTuple):
    """The rewards r′ that a learner plans with: the user's are origin + span·r′."""

    table: Array  # [S, A]; where the rewards are unknown, 0 or an estimate
    available: Array  # [S, A]
    lower_bounds: Array  # [H]: the least return from each stage on
    upper_bounds: Array  # [H]: the most
    origin: Array
    span: Array
    # ρ, the width of one reward: 0 if it is known, and otherwise its range plus two deviations.
    uncertainty: Array | float = 0.0

    @classmethod
    def of(cls, known: Known, *, linear: bool = False) -> Self:
        """In [0, 1]; or around 0, for a `linear` learner whose features hold no constant."""
        (origin, lowest, span), xp = reward_units(known, linear=linear), namespace(known)
        unit, steps = xp.where(span > 0, span, 1), steps_after(known.horizon) + 1
        if (told := known.actions.reward_bounds) is None:
            table, uncertainty = xp.where(known.available, known.rewards - origin, 0) / unit, 0.0
        else:
            table, uncertainty = np.zeros(known.available.shape), 1 + 2 * told.deviation / unit
        bounds = steps * (lowest / unit), steps * (lowest / unit + (span > 0))
        return cls(table, known.available, *bounds, origin, span, uncertainty)

    @property
    def unit(self) -> Array:
        """The span, or 1 if all the mean rewards are equal."""
        return jnp.where(self.span > 0, self.span, 1)

    @property
    def noise(self) -> Array:
        """sd(r′), where the rewards are unknown."""
        return namespace(self).maximum(self.uncertainty - 1, 0) / 2

    def scaled(self, rewards: Array) -> Array:
        """r′, from rewards in the user's units."""
        return (rewards - self.origin) / self.unit

    def estimated(self, means: Array) -> Self:
        """With an estimate `means[S·A]` of r′ as the table."""
        return self._replace(table=means.reshape(self.table.shape))

    def bonus_scales(self) -> tuple[Array, Array]:
        """What multiplies 1/√n and 1/n in the tabular learners' bonus, at each stage."""
        after = steps_after(len(self.lower_bounds))
        return jnp.maximum(after > 0, self.uncertainty), after + self.uncertainty

    def restore(self, values: Array) -> Array:
        """Values [H, S] in the user's units."""
        return self.span * values + self.origin * np.arange(len(values), 0, -1.0)[:, None]

    def need_float64(self, episodes: int) -> bool:
        """Whether float32 would blur rewards: known ones that are close, or totals of many."""
        if self.uncertainty:
            return episodes * len(self.lower_bounds) > _FLOAT32_STEPS
        rewards = self.table[self.available]
        distances = np.abs(rewards - np.quantile(rewards, 0.5, method="lower"))
        rounding = np.finfo(np.float32).eps * len(self.lower_bounds)
        return bool(
            distances.any() and np.median(distances[distances > 0]) < _FLOAT32_MARGIN * rounding
        )


class Greedy(NamedTuple):
    """The best actions of a table of Q, and their values."""

    policy: Policy  # [H, S, A], uniform over ties
    values: Array  # [H, S], for unit rewards


def scale_or_paper(name: str, value: Any) -> float | str | None:
    """A checked scale of exploration: a number, None, or "paper" for the published constant."""
    if value is None:
        return None
    if isinstance(value, str):
        return checks.choice(f"rule for {name}", value, ("paper",))
    return checks.number(name, value, least=0)


def steps_after(horizon: int) -> np.ndarray:
    """H − h for h = 1…H."""
    return np.arange(horizon - 1, -1, -1.0)


def value_iteration(
    rewards: UnitRewards,
    factors: Sequence[Array],
    *extras: tuple[Array, Array],
    bernstein: tuple[Array, Array, Array] | None = None,
    large: bool = False,
) -> Greedy:
    """Greedy for Q_h = r + P̂·V_{h+1} + extras, clipped to stage h's own range.

    Args:
        factors: matrices whose product is P̂ᵀ, [S, S·A].
        extras: pairs of scales [H] and a table, [S·A] or [H, S·A], whose products are added.
        bernstein: tables (a, b, v), each [S·A]. It adds √(a·(v + the variance of V_{h+1} under P̂))
            and b·(max V_{h+1} − P̂·V_{h+1}).
        large: whether each seed has long factors of its own, so that seeds should stay first.
    """
    bounds = rewards.lower_bounds, rewards.upper_bounds
    solve = (lanes.one_lane if large else lanes.seeds_last)(_value_iteration)
    return solve(rewards.table, rewards.available, bounds, factors, extras, bernstein)


def _value_iteration(
    rewards: Array, available: Array, bounds: Any, factors: Any, extras: Any, bernstein: Any
) -> Greedy:
    products = [lanes.times(factor) for factor in factors]

    def expected(values: jax.Array) -> jax.Array:
        for product in products:
            values = product(values)
        return values

    def back_up(following: jax.Array, stage: Any) -> tuple[Array, Any]:
        (lowest, highest), scales, own = stage
        values = expected(following)
        if bernstein is not None:
            (slow, fast, noise), best = bernstein, lanes.largest(following)[None]
            variance = jnp.maximum(expected((best - following) ** 2) - (best - values) ** 2, 0)
            values += jnp.sqrt(slow * (noise + variance)) + fast * (best - values)
        for scale, (_, table), staged in zip(scales, extras, own, strict=True):
            values += scale[None] * (table if staged is None else staged)
        q = rewards + values.reshape(*rewards.shape[:2], -1)
        q = jnp.where(q > highest[None, None], highest[None, None], q)  # `clip` is slower
        q = jnp.where(q < lowest[None, None], lowest[None, None], q)
        q = jax.lax.optimization_barrier(jnp.where(available, q, -jnp.inf))
        rule = _greedy(q, rewards)
        return rule.values, rule if BARRIERS_HOLD else q

    seeds = lanes.width(rewards, available, bounds, factors, extras, bernstein)
    stages = bounds, [x for x, _ in extras], [x if x.ndim == 3 else None for _, x in extras]
    kept = lanes.scan(back_up, jnp.zeros((len(rewards), seeds)), stages, reverse=True)[1]
    # Ties must be read from a stored Q: kernels that each work it out may round it differently.
    return kept if BARRIERS_HOLD else _greedy(kept, rewards[None])


def _greedy(q: Array, rewards: Array) -> Greedy:
    """For arrays that end in [S, A, seeds]."""
    best = jax.lax.optimization_barrier(lanes.largest(q, axis=-2))[..., None, :]
    tied = ties.is_tied(best - q, 2 * (jnp.abs(best) + jnp.abs(rewards))).astype(q.dtype)
    share = jax.lax.optimization_barrier(1 / lanes.total(tied, axis=-2))
    return Greedy(tied * share[..., None, :], best[..., 0, :])


def greedy(rewards: UnitRewards, q: Array) -> Greedy:
    """Uniform over the maximisers of `q[H, S, A]`, which is −∞ for unavailable actions."""
    return lanes.seeds_last(_greedy)(q, rewards.table[None])


def no_counts(known: Known) -> jax.Array:
    """How often each next state followed each (x, a), [S, S·A], before any data."""
    return jnp.zeros((known.num_states, known.available.size), int)


def no_earnings(known: Known) -> jax.Array | None:
    """Σ r′ for each (x, a), [S·A], before any data; None where the rewards are known."""
    return None if known.rewards_known else jnp.zeros(known.available.size)


def earned(totals: Any, data: Episodes | Counts, rewards: UnitRewards, power: int = 1) -> Any:
    """The earnings after one more fold of data. Of episodes it can add a `power` of r′ instead."""
    if totals is None:
        return None
    (states, actions), fold = rewards.table.shape, data.fold(0)
    if not isinstance(fold, Transitions):
        return totals + fold.total(jnp.full(states, -rewards.origin)) / rewards.unit
    amounts = fold.weights() * rewards.scaled(jnp.asarray(fold.rewards)) ** power
    return totals.at[fold.states * actions + fold.actions].add(amounts)


def counted(counts: jax.Array, data: Episodes | Counts) -> jax.Array:
    """The counts after one more fold of data, from every stage."""
    if not isinstance(data, Episodes):  # counts, as a table or as a list
        return counts + data.fold(0).dense().reshape(-1, len(counts)).T
    steps = data.fold(0)
    pairs = steps.states * (counts.shape[1] // len(counts)) + steps.actions
    cells = steps.next_states * counts.shape[1] + pairs
    return add_at(counts.ravel(), cells, steps.weights()).reshape(counts.shape)
