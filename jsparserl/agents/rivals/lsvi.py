"""Least-squares value iteration: the outline that LSVI-UCB and RLSVI share."""

import dataclasses
import math
import warnings
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents.protocol import Agent, Needs, Oracles
from jsparserl.agents.rivals import value_iteration as vi
from jsparserl.agents.rivals.online_ridge import DenseRidge, DiagonalRidge, Totals
from jsparserl.agents.rivals.stored_steps import StoredSteps, greedy_rule, sampled_columns
from jsparserl.common import checks
from jsparserl.common.pytree import Array, in_float64, matmul
from jsparserl.core.model import Known
from jsparserl.features.base import Policy
from jsparserl.regressors.solvers.design import Identity, Matrix

_LEAST_GROWTH = 1.001
_LEAST_DEFAULT_RIDGE = 1e-4
_COPIES = 6  # of a simulator's stored features, while they are extended and refitted
_SLOW_WORK = 1e11  # multiplications for one seed


class LSVIState(NamedTuple):
    """What a least-squares learner carries."""

    known: Known
    rewards: vi.UnitRewards
    fit: DenseRidge | DiagonalRidge
    counts: jax.Array | None = None  # [S, S·A], for refits on a table
    earned: jax.Array | None = None  # [S·A], for those with unknown rewards
    stored: StoredSteps | None = None  # in a simulator
    phase: Array = np.zeros((), np.int32)


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class LSVI(Agent):
    """Keeps a ridge regression of the next state's value on φ, with the steps of all stages."""

    ridge: Any = None
    schedule: Any = "episode"

    why_tabular = "it clips each one's value before it takes the maximum"
    # Set by `prepare`.
    scales = None  # [H]: the size of the bonus or noise, for known rewards in [0, 1]
    reward_scale = 0.0  # what it gains for each unit of the rewards' uncertainty
    lengths = None  # the episodes in each phase; None if they are all 1
    capacity = 0  # the next states that are kept of a simulator

    def __post_init__(self) -> None:
        if self.ridge is not None:
            self._set(ridge=checks.number("ridge", self.ridge, least=0, strict=True))
        if isinstance(self.schedule, str):
            self._set(schedule=checks.choice("schedule", self.schedule, ("episode", "doubling")))
        else:
            self._set(schedule=checks.number("schedule", self.schedule, least=_LEAST_GROWTH))

    def exploration(self, known: Known, episodes: int) -> tuple[bool, float]:
        """Whether the paper's constant is asked for; and that constant, or else the user's c."""
        raise NotImplementedError

    def noise_weights(self, key: Array | None, state: LSVIState) -> Array | None:
        """What exploration adds to w at a scale of 1, [H, d]; None if it adds a bonus to Q."""
        return None

    def solve(self, key: Array | None, state: LSVIState) -> tuple[vi.Greedy, Array]:
        """Value iteration on Q_h = r + φᵀw_h + scale_h·(bonus or noise), and w[H, d] with noise."""
        _, rewards, fit, *_ = state
        design = Matrix(state.stored.columns) if state.stored else state.known.actions.design(None)
        theta: Any = fit.theta
        if theta is not None:
            theta = theta / rewards.unit if state.stored else theta
            rewards = rewards.estimated(design.predict(theta))
        scales, noise = self._scales(state), self.noise_weights(key, state)
        extra = jnp.sqrt(fit.leverage) if noise is None else jax.vmap(design.predict)(noise)
        factors = [fit.psi] if isinstance(design, Identity) else [fit.psi, design.transposed]
        greedy = vi.value_iteration(rewards, factors, (scales, extra), large=bool(state.stored))

        weights = matmul(jnp.pad(greedy.values[1:], ((0, 1), (0, 0))), fit.psi)
        weights += 0 if theta is None else theta[None]
        return greedy, weights if noise is None else weights + scales[:, None] * noise

    def prepare(self, known: Known, oracles: Oracles, episodes: int) -> Self:
        growth = 2.0 if self.schedule == "doubling" else self.schedule
        prepared = self._with(lengths=None if growth == "episode" else _lengths(growth, episodes))
        if known.is_finite:
            super().prepare(known, oracles, episodes)
        if _is_dense(known):
            checks.fits_memory(
                f"{type(self).__name__}'s d×d matrices for one seed, with d = {known.dim:,},",
                (3 if known.is_finite else 16) * 8 * known.dim**2,
                "The Lasso-FQI agents need none.",
            )
        if known.is_finite:
            columns = _columns(known)
        else:
            prepared = prepared._with(capacity=prepared._capacity(known, episodes))
            columns = np.nan_to_num(in_float64(sampled_columns, known.actions), posinf=0, neginf=0)
        papers, scale = self.exploration(known, episodes)
        if papers:
            # As if the features were scaled to ‖φ‖ ≤ 1, which the papers assume.
            scales: Array = np.full(known.horizon, scale)
            ridge = 1.0 if columns is None else np.einsum("ij,ij->j", columns, columns).max()
        else:
            scales = scale * vi.steps_after(known.horizon)
            largest = 1.0 if columns is None else max(columns.max(), -columns.min())
            ridge = max(scale**2, _LEAST_DEFAULT_RIDGE) * largest**2
            prepared = prepared if known.rewards_known else prepared._with(reward_scale=scale)
        ridge = self.ridge or checks.number("ridge", ridge) or 1.0
        return prepared._with(ridge=ridge, scales=scales)

    def needs(self, known: Known, episodes: int) -> Needs:
        dense = _is_dense(known)
        float64 = dense or vi.UnitRewards.of(known, linear=True).need_float64(episodes)
        if self.lengths is None:
            needs = Agent.needs(self, known, episodes)
            return needs._replace(float64=float64, memory=dense * 16 * known.dim**2)
        pairs = known.num_actions * (known.num_states if known.is_finite else self.capacity)
        refit = 8 * known.dim * (4 * known.dim + 2 * pairs)
        longest = int(self.lengths[:-1].max(initial=1))
        return Needs(len(self.lengths), "counts", longest, float64=float64, memory=dense * refit)

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> LSVIState:
        if known.is_finite:
            stored, rewards, columns = None, vi.UnitRewards.of(known, linear=True), _columns(known)
            counts, earned = vi.no_counts(known), vi.no_earnings(known)
        else:
            stored = StoredSteps.empty(known, self.capacity, refits=self.lengths is not None)
            rewards, columns = stored.rewards(known), stored.columns
        if columns is None:
            return LSVIState(known, rewards, DiagonalRidge.fit(counts, earned, self.ridge))
        if jnp.result_type(float) != np.float64:
            raise ValueError(
                f"{type(self).__name__} needs float64 unless the features are one-hot: in float32 "
                "its confidence widths are lost to rounding"
            )
        fit = DenseRidge.empty(columns, len(rewards.table), known.rewards_known, self.ridge)
        if stored or self.lengths is None:
            return LSVIState(known, rewards, fit, stored=stored)
        return LSVIState(known, rewards, fit, counts, earned)

    def plan(self, key: Array, state: LSVIState) -> tuple[Policy, Array | int]:
        length = self._length(state)
        (greedy, weights), (known, rewards, fit, *_) = self.solve(key, state), state
        if known.is_finite:
            return greedy.policy, length
        stages = weights, self._scales(state), rewards.lower_bounds, rewards.upper_bounds
        root = cast(DenseRidge, fit).root if self.noise_weights(None, state) is None else None
        return jax.tree_util.Partial(greedy_rule, known.actions, stages, root), length

    def update(self, key: Array, state: LSVIState, data: Any) -> LSVIState:
        known, rewards, fit, counts, earned, stored, phase = state
        if isinstance(fit, DiagonalRidge):
            totals = vi.counted(fit.counts, data), vi.earned(fit.earned, data, rewards)
            fit = DiagonalRidge.fit(*totals, self.ridge)
        elif stored:
            stored, fit = stored.including(
                known, data.fold(0), self._length(state), fit, self.ridge
            )
            rewards = stored.rewards(known)
        elif counts is None:
            columns, steps = (
                _columns(known),
                data.replace(rewards=rewards.scaled(data.rewards)).fold(0),
            )
            rows = columns.T[steps.states * known.num_actions + steps.actions]
            fit = fit.updated(columns, rows, steps.next_states, steps.rewards)
        else:
            counts, earned = vi.counted(counts, data), vi.earned(earned, data, rewards)
            columns = _columns(known)
            fit = DenseRidge.fit(columns, Totals.of(columns, counts, earned), self.ridge)
        return LSVIState(known, rewards, fit, counts, earned, stored, phase + 1)

    def report(self, state: LSVIState) -> dict[str, Array]:
        (greedy, weights), (known, rewards, *_) = self.solve(None, state), state
        summed = vi.steps_after(known.horizon) + (not known.rewards_known)  # rewards in φᵀw_h
        shift = jnp.outer(jnp.asarray(summed), jnp.asarray(known.actions.constant_weights()))
        report = {"weights": rewards.span * weights + rewards.origin * shift}
        return report if state.stored else report | {"values": rewards.restore(greedy.values)}

    def _length(self, state: LSVIState) -> Array | int:
        return 1 if self.lengths is None else jnp.asarray(self.lengths)[state.phase]

    def _scales(self, state: LSVIState) -> Array:
        return cast(Array, self.scales) + self.reward_scale * state.rewards.uncertainty

    def _capacity(self, known: Known, episodes: int) -> int:
        """The next states to keep of a simulator, if they fit. No fit follows the last phase."""
        name, row = type(self).__name__, known.num_actions * known.dim
        each = (
            8 * known.horizon * _COPIES * (row + 2 * known.dim + known.horizon * known.num_actions)
        )
        kept = episodes - 1
        if self.lengths is not None:  # each phase's data are padded to the longest
            kept = int(self.lengths[:-2].sum() + self.lengths[:-1].max(initial=0))
        checks.fits_memory(
            f"{name} keeps the features of every state that it meets in a simulator, and for one "
            f"seed's {kept * known.horizon:,} steps that",
            each * kept,
            f"Use at most {int(0.8 * checks.free_memory() / each):,} episodes, or LassoFQI, which "
            "keeps far less.",
        )
        if self.lengths is None and (kept * known.horizon) ** 2 * row > _SLOW_WORK:
            warnings.warn(
                f"{name} plans over all stored steps before each episode, so in a simulator its "
                f"time grows with N², and {episodes:,} episodes take minutes for each seed. "
                "With schedule=1.05 it plans only when the data have grown by 5%.",
                stacklevel=2,
            )
        return max(1, kept) * known.horizon


def _is_dense(known: Known) -> bool:
    """Whether Λ is a full matrix."""
    return not known.is_finite or _columns(known) is not None


def _columns(known: Known) -> Any:
    """A table's φ as [d, S·A], or None if each (x, a) has its own indicator."""
    return getattr(known.actions.design(None), "transposed", None)


def _lengths(growth: float, episodes: int) -> np.ndarray:
    """Phases after each of which `growth` times as many episodes have been played."""
    ends = [1]
    while ends[-1] < episodes:
        ends.append(math.ceil(min(growth * ends[-1], episodes)))
    return np.diff(ends, prepend=0)
