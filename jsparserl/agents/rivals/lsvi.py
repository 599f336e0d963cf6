"""Least-squares value iteration: the outline that LSVI-UCB and RLSVI share."""

import dataclasses
import math
from typing import Any, NamedTuple, Self, cast

import jax.numpy as jnp
import numpy as np

from jsparserl.agents.protocol import Agent, Needs, Oracles
from jsparserl.agents.rivals import value_iteration as vi
from jsparserl.agents.rivals.online_ridge import LinearModel
from jsparserl.agents.rivals.stored_steps import StoredSteps
from jsparserl.agents.rivals.table_steps import TableSteps
from jsparserl.common import checks
from jsparserl.common.pytree import Array, matmul
from jsparserl.core.environment import Known
from jsparserl.features.base import Policy
from jsparserl.features.units import ColumnUnits, with_levels

_LEAST_GROWTH = 1.001
_LEAST_DEFAULT_RIDGE = 1e-4


class Exploration(NamedTuple):
    """Stage h explores by scale·(H − h + ρ) + noise·sd(r), or with `papers` by `scale` alone."""

    scale: float
    noise: float = 0.0
    papers: bool = False


class LSVIState(NamedTuple):
    """What a least-squares learner carries."""

    steps: TableSteps | StoredSteps
    phase: Array = np.zeros((), np.int32)


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class LSVI(Agent):
    """Keeps a ridge regression of the next state's value on φ, with the steps of all stages."""

    ridge: Any = None
    schedule: Any = None

    # Set by `prepare`.
    scales = None  # [H]: the size of the bonus or noise, for known rewards in [0, 1]
    reward_scale = 0.0  # what it gains for each unit of the rewards' uncertainty
    standard = False  # whether it works on standard columns with an intercept
    lengths = None  # the episodes in each phase; None if they are all 1
    capacity = 0  # the next states that are kept of a simulator

    def __post_init__(self) -> None:
        if self.ridge is not None:
            self._set(ridge=checks.number("ridge", self.ridge, least=0, strict=True))
        if isinstance(self.schedule, str):
            self._set(schedule=checks.choice("schedule", self.schedule, ("episode", "doubling")))
        elif self.schedule is not None:
            self._set(schedule=checks.number("schedule", self.schedule, least=_LEAST_GROWTH))

    def exploration(self, known: Known, episodes: int) -> Exploration:
        """The size of the bonus or the noise."""
        raise NotImplementedError

    def noise_weights(self, key: Array | None, model: LinearModel) -> Array | None:
        """What exploration adds to w at a scale of 1, [H, d]; None if it adds a bonus to Q."""
        return None

    def solve(self, key: Array | None, model: LinearModel, large: bool) -> tuple[vi.Greedy, Array]:
        """Value iteration on Q_h = r + φᵀw_h + scale_h·(bonus or noise), and w[H, d] with noise."""
        rewards, _, columns, fit = model

        def predict(weights: Array) -> Array:
            return weights if columns is None else matmul(weights, columns)

        if fit.theta is not None:
            rewards = rewards.estimated(predict(fit.theta))
        scales, noise = self._scales(rewards), self.noise_weights(key, model)
        extra = jnp.sqrt(fit.leverage) if noise is None else predict(noise)
        factors = [fit.psi] if columns is None else [fit.psi, columns]
        greedy = vi.value_iteration(rewards, factors, (scales, extra), large=large)

        weights = matmul(jnp.pad(greedy.values[1:], ((0, 1), (0, 0))), fit.psi)
        weights += 0 if fit.theta is None else fit.theta[None]
        return greedy, weights if noise is None else weights + scales[:, None] * noise

    def prepare(self, known: Known, oracles: Oracles, episodes: int) -> Self:
        kind = _kind(known)
        schedule = self.schedule or kind.schedule
        growth: Any = 2.0 if schedule == "doubling" else schedule
        lengths = None if growth == "episode" else _lengths(growth, episodes)
        prepared = kind.prepare(self._with(schedule=schedule, lengths=lengths), known, episodes)
        scale, noise, papers = self.exploration(known, episodes)
        if papers:  # as if the features were scaled to ‖φ‖ ≤ 1, which the papers assume
            ridge = self.ridge or _largest_square(kind.columns(known))
            return prepared._with(ridge=ridge, scales=np.full(known.horizon, scale))
        return prepared._with(
            ridge=self.ridge or max(scale**2, _LEAST_DEFAULT_RIDGE),
            standard=self.ridge is None and kind.memory(prepared, known) > 0,
            scales=scale * vi.steps_after(known.horizon) + noise * kind.reward_noise(known),
            reward_scale=0.0 if known.rewards_known else scale,
        )

    def needs(self, known: Known, episodes: int) -> Needs:
        memory = _kind(known).memory(self, known)
        float64 = memory > 0 or vi.UnitRewards.of(known, linear=True).need_float64(episodes)
        if self.lengths is None:
            return Agent.needs(self, known, episodes)._replace(float64=float64, memory=memory)
        longest = int(self.lengths[:-1].max(initial=1))
        return Needs(len(self.lengths), "counts", longest, float64=float64, memory=memory)

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> LSVIState:
        if _kind(known).memory(self, known) and jnp.result_type(float) != np.float64:
            raise ValueError(
                f"{type(self).__name__} needs float64 unless the features are one-hot: in float32 "
                "its confidence widths are lost to rounding"
            )
        return LSVIState(_kind(known).empty(self, known))

    def plan(self, key: Array, state: LSVIState) -> tuple[Policy, Array | int]:
        steps, model = state.steps, state.steps.model(self)
        length = 1 if self.lengths is None else jnp.asarray(self.lengths)[state.phase]
        greedy, weights = self.solve(key, model, steps.large)
        bonus = self._scales(model.rewards) if self.noise_weights(None, model) is None else None
        return steps.policy(greedy, model, weights, bonus), length

    def update(self, key: Array, state: LSVIState, data: Any) -> LSVIState:
        (steps, phase), lengths = state, self.lengths
        before = phase if lengths is None else (jnp.cumsum(lengths) - lengths)[phase]
        return LSVIState(steps.including(self, data, before), phase + 1)

    def report(self, state: LSVIState) -> dict[str, Array]:
        steps, model = state.steps, state.steps.model(self)
        known, rewards = steps.known, model.rewards
        greedy, weights = self.solve(None, model, steps.large)
        summed = vi.steps_after(known.horizon) + (not known.rewards_known)  # rewards in φᵀw_h
        weights, levels = rewards.span * weights, rewards.origin * jnp.asarray(summed)
        report = _in_users_columns(known, model.units, weights, levels)
        return report | steps.values(greedy, model)

    def _scales(self, rewards: vi.UnitRewards) -> Array:
        return cast(Array, self.scales) + self.reward_scale * rewards.uncertainty


def _kind(known: Known) -> type[TableSteps | StoredSteps]:
    return TableSteps if known.is_finite else StoredSteps


def _largest_square(columns: Any) -> float:
    """The largest ‖φ‖², or 1 if they are all 0."""
    square = 1.0 if columns is None else np.einsum("ij,ij->j", columns, columns).max()
    return checks.number("ridge", square) or 1.0


def _in_users_columns(
    known: Known, units: ColumnUnits | None, weights: Array, levels: Array
) -> dict[str, Array]:
    """Weights [H, d] and intercepts [H] for φᵀ`weights` + `levels`, where φ is in `units`.

    The intercepts are 0 if the user's features hold a constant that can take them.
    """
    features, horizon = known.actions, known.horizon
    width = getattr(features, "width", known.dim)
    blocks = known.dim // width  # several if each action has its own weights, the first a constant
    constant = features.constant_weights() if blocks == 1 else np.eye(1, width)[0]
    weights, levels = weights.reshape(horizon * blocks, -1), levels.repeat(blocks)
    if units is not None:
        weights, intercepts = units.restore(weights)
        levels += intercepts
    weights, intercepts = with_levels(weights, levels, constant)
    return {"weights": weights.reshape(horizon, -1), "intercepts": intercepts[::blocks]}


def _lengths(growth: float, episodes: int) -> np.ndarray:
    """Phases after each of which `growth` times as many episodes have been played."""
    ends = [1]
    while ends[-1] < episodes:
        ends.append(math.ceil(min(growth * ends[-1], episodes)))
    return np.diff(ends, prepend=0)
