"""Least-squares value iteration: the outline that LSVI-UCB and RLSVI share."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.agents import value_iteration as vi
from jsparserl.agents.online_ridge import DenseRidge, DiagonalRidge
from jsparserl.agents.protocol import Agent, Needs, Oracles
from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.features.base import Policy
from jsparserl.mdp.model import Known

_LEAST_GROWTH = 1.001
_LEAST_DEFAULT_RIDGE = 1e-4


class LSVIState(NamedTuple):
    """What a least-squares learner carries."""

    known: Known
    rewards: vi.UnitRewards
    fit: DenseRidge | DiagonalRidge
    counts: jax.Array | None  # [S, S·A]; None where the fit is updated in place
    earned: jax.Array | None  # [S·A]; None too where the rewards are known
    phase: Array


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

    def __post_init__(self) -> None:
        if self.ridge is not None:
            self._set(ridge=checks.number("ridge", self.ridge, least=0, strict=True))
        if isinstance(self.schedule, str):
            self._set(schedule=checks.choice("schedule", self.schedule, ("episode", "doubling")))
        else:
            self._set(schedule=checks.number("schedule", self.schedule, least=_LEAST_GROWTH))

    def exploration(self, known: Known, episodes: int) -> tuple[float | str, float]:
        """The user's scale, and the paper's constant."""
        raise NotImplementedError

    def perturbation(self, key: Any, state: LSVIState) -> Array:
        """What exploration adds to Q at a scale of 1, [S·A] or [H, S·A]."""
        raise NotImplementedError

    def solve(self, key: Array | None, state: LSVIState) -> vi.Greedy:
        """Value iteration on Q_h = r + φᵀw_h + scale_h·perturbation."""
        columns = _columns(state.known)
        factors = [state.fit.psi] if columns is None else [state.fit.psi, columns]
        rewards, scales = state.rewards, self.scales + self.reward_scale * state.rewards.uncertainty
        if state.fit.theta is not None:
            rewards = rewards.estimated(state.known.actions.design(None).predict(state.fit.theta))
        return vi.value_iteration(rewards, factors, (scales, self.perturbation(key, state)))

    def prepare(self, known: Known, oracles: Oracles, episodes: int) -> Self:
        super().prepare(known, oracles, episodes)
        columns = _columns(known)
        if columns is not None:
            checks.fits_memory(
                f"{type(self).__name__}'s d×d matrices for one seed, with d = {known.dim:,},",
                3 * 8 * known.dim**2,
                "The Lasso-FQI agents need none.",
            )
        scale, constant = self.exploration(known, episodes)
        if isinstance(scale, str):
            # As if the features were scaled to ‖φ‖ ≤ 1, which the papers assume.
            scales: Array = np.full(known.horizon, constant)
            ridge = 1.0 if columns is None else np.einsum("ij,ij->j", columns, columns).max()
        else:
            scales = scale * vi.steps_after(known.horizon)
            largest = 1.0 if columns is None else max(columns.max(), -columns.min())
            ridge = max(scale**2, _LEAST_DEFAULT_RIDGE) * largest**2
        ridge = self.ridge or checks.number("ridge", ridge) or 1.0
        prepared = self._with(ridge=ridge, scales=scales)
        if not known.rewards_known and not isinstance(scale, str):
            prepared = prepared._with(reward_scale=scale)
        if self.schedule == "episode":
            return prepared
        growth = 2.0 if self.schedule == "doubling" else self.schedule
        return prepared._with(lengths=_lengths(growth, episodes))

    def needs(self, known: Known, episodes: int) -> Needs:
        needs, dense = super().needs(known, episodes), _columns(known) is not None
        float64 = dense or vi.UnitRewards.of(known, linear=True).need_float64(episodes)
        if self.lengths is None:
            return needs._replace(float64=float64, memory=dense * 16 * known.dim**2)
        refit = 8 * known.dim * (4 * known.dim + 2 * known.available.size)
        longest = int(self.lengths[:-1].max(initial=1))
        return Needs(len(self.lengths), "counts", longest, float64=float64, memory=dense * refit)

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> LSVIState:
        columns, counts, phase = _columns(known), vi.no_counts(known), jnp.int32(0)
        rewards, earned = vi.UnitRewards.of(known, linear=True), vi.no_earnings(known)
        if columns is None:
            diagonal = DiagonalRidge.fit(counts, earned, self.ridge)
            return LSVIState(known, rewards, diagonal, None, None, phase)
        if jnp.result_type(float) != np.float64:
            raise ValueError(
                f"{type(self).__name__} needs float64 unless the features are one-hot: in float32 "
                "its confidence widths are lost to rounding"
            )
        fit = DenseRidge.empty(columns, known.num_states, known.rewards_known, self.ridge)
        data = (None, None) if self.lengths is None else (counts, earned)
        return LSVIState(known, rewards, fit, *data, phase)

    def plan(self, key: Array, state: LSVIState) -> tuple[Policy, Array | int]:
        length = 1 if self.lengths is None else jnp.asarray(self.lengths)[state.phase]
        return self.solve(key, state).policy, length

    def update(self, key: Array, state: LSVIState, data: Any) -> LSVIState:
        known, rewards, fit, counts, earned, phase = state
        if isinstance(fit, DiagonalRidge):
            fit = DiagonalRidge.fit(
                vi.counted(fit.counts, data), vi.earned(fit.earned, data, rewards), self.ridge
            )
        elif counts is None:
            steps = data.replace(rewards=rewards.scaled(data.rewards)).fold(0)
            fit = fit.updated(_columns(known), steps, known.num_actions)
        else:
            counts, earned = vi.counted(counts, data), vi.earned(earned, data, rewards)
            fit = DenseRidge.fit(_columns(known), counts, earned, self.ridge)
        return LSVIState(known, rewards, fit, counts, earned, phase + 1)


def _columns(known: Known) -> Any:
    """φ as [d, S·A], or None if each (x, a) has its own indicator."""
    return getattr(known.actions.design(None), "transposed", None)


def _lengths(growth: float, episodes: int) -> np.ndarray:
    """Phases after each of which `growth` times as many episodes have been played."""
    ends = [1]
    while ends[-1] < episodes:
        ends.append(math.ceil(min(growth * ends[-1], episodes)))
    return np.diff(ends, prepend=0)
