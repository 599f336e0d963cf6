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
from jsparserl.agents.rivals.online_ridge import DenseRidge, DiagonalRidge, LinearModel, Totals
from jsparserl.agents.rivals.stored_steps import StoredSteps, greedy_rule, sampled_columns
from jsparserl.common import checks
from jsparserl.common.pytree import Array, in_float64, matmul
from jsparserl.core.environment import Known
from jsparserl.features.base import Policy
from jsparserl.features.units import ColumnUnits, with_levels

_LEAST_GROWTH = 1.001
_LEAST_DEFAULT_RIDGE = 1e-4
_SIMULATOR_GROWTH = 1.05
_COPIES = 6  # of a simulator's stored features, while they are refitted
_SLOW_WORK = 1e11  # multiplications for one seed


class Exploration(NamedTuple):
    """Stage h explores by scale·(H − h + ρ) + noise·sd(r), or with `papers` by `scale` alone."""

    scale: float
    noise: float = 0.0
    papers: bool = False


class LSVIState(NamedTuple):
    """What a least-squares learner carries."""

    known: Known
    model: Any  # a table's `LinearModel`; in a simulator each plan fits one to what is stored
    counts: jax.Array | None = None  # [S, S·A], for refits on a table
    earned: jax.Array | None = None  # [S·A], for those with unknown rewards
    stored: StoredSteps | None = None  # in a simulator
    phase: Array = np.zeros((), np.int32)


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class LSVI(Agent):
    """Keeps a ridge regression of the next state's value on φ, with the steps of all stages."""

    ridge: Any = None
    schedule: Any = None

    why_tabular = "it clips each one's value before it takes the maximum"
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
        schedule = self.schedule or ("episode" if known.is_finite else _SIMULATOR_GROWTH)
        growth: Any = 2.0 if schedule == "doubling" else schedule
        lengths = None if growth == "episode" else _lengths(growth, episodes)
        prepared = self._with(schedule=schedule, lengths=lengths)
        if known.is_finite:
            super().prepare(known, oracles, episodes)
        if _is_dense(known):
            checks.fits_memory(
                f"{type(self).__name__}'s d×d matrices for one seed, with d = {known.dim:,},",
                (3 if known.is_finite else 16) * 8 * known.dim**2,
                "The Lasso-FQI agents need none.",
            )
        if not known.is_finite:
            prepared = prepared._with(capacity=prepared._capacity(known, episodes))
        scale, noise, papers = self.exploration(known, episodes)
        if papers:  # as if the features were scaled to ‖φ‖ ≤ 1, which the papers assume
            ridge = self.ridge or checks.number("ridge", _largest_square(known)) or 1.0
            return prepared._with(ridge=ridge, scales=np.full(known.horizon, scale))
        noise *= float(vi.UnitRewards.of(known).noise) if known.is_finite else 0.0
        return prepared._with(
            ridge=self.ridge or max(scale**2, _LEAST_DEFAULT_RIDGE),
            standard=self.ridge is None and _is_dense(known),
            scales=scale * vi.steps_after(known.horizon) + noise,
            reward_scale=0.0 if known.rewards_known else scale,
        )

    def needs(self, known: Known, episodes: int) -> Needs:
        dense = _is_dense(known)
        float64 = dense or vi.UnitRewards.of(known, linear=True).need_float64(episodes)
        pairs = known.num_actions * (known.num_states if known.is_finite else 2 * self.capacity)
        refit = 8 * known.dim * (4 * known.dim + 2 * pairs)
        if self.lengths is None:
            memory = dense * 16 * known.dim**2 if known.is_finite else refit
            return Agent.needs(self, known, episodes)._replace(float64=float64, memory=memory)
        longest = int(self.lengths[:-1].max(initial=1))
        return Needs(len(self.lengths), "counts", longest, float64=float64, memory=dense * refit)

    def init(self, key: Array, known: Known, oracles: Oracles, episodes: Array) -> LSVIState:
        if _is_dense(known) and jnp.result_type(float) != np.float64:
            raise ValueError(
                f"{type(self).__name__} needs float64 unless the features are one-hot: in float32 "
                "its confidence widths are lost to rounding"
            )
        if not known.is_finite:
            return LSVIState(known, None, stored=StoredSteps.empty(known, self.capacity))
        rewards = vi.UnitRewards.of(known, linear=not self.standard)
        counts, earned = vi.no_counts(known), vi.no_earnings(known)
        units, columns = None, _columns(known)
        if columns is None:
            diagonal = DiagonalRidge.fit(counts, earned, self.ridge)
            return LSVIState(known, LinearModel(rewards, None, None, diagonal))
        if self.standard:
            units = ColumnUnits.of(columns.T, known.available.reshape(-1).astype(float))
            columns = units.standard(columns.T).T
        fit = DenseRidge.empty(columns, known.num_states, known.rewards_known, self.ridge)
        totals = () if self.lengths is None else (counts, earned)
        return LSVIState(known, LinearModel(rewards, units, columns, fit), *totals)

    def plan(self, key: Array, state: LSVIState) -> tuple[Policy, Array | int]:
        known, model = state.known, self._model(state)
        length = 1 if self.lengths is None else jnp.asarray(self.lengths)[state.phase]
        greedy, weights = self.solve(key, model, large=not known.is_finite)
        if known.is_finite:
            return greedy.policy, length
        rewards = model.rewards
        stages = weights, self._scales(rewards), rewards.lower_bounds, rewards.upper_bounds
        root = cast(DenseRidge, model.fit).root if self.noise_weights(None, model) is None else None
        return jax.tree_util.Partial(greedy_rule, known.actions, model.units, stages, root), length

    def update(self, key: Array, state: LSVIState, data: Any) -> LSVIState:
        known, model, counts, earned, stored, phase = state
        if stored:
            before = phase
            if self.lengths is not None:
                before = (jnp.cumsum(self.lengths) - self.lengths)[phase]
            stored = stored.including(known, data.fold(0), before * known.horizon)
            return state._replace(stored=stored, phase=phase + 1)
        rewards, _, columns, fit = model
        if isinstance(fit, DiagonalRidge):
            totals = vi.counted(fit.counts, data), vi.earned(fit.earned, data, rewards)
            fit = DiagonalRidge.fit(*totals, self.ridge)
        elif counts is None:
            steps = data.replace(rewards=rewards.scaled(data.rewards)).fold(0)
            rows = columns.T[steps.states * known.num_actions + steps.actions]
            fit = fit.updated(columns, rows, steps.next_states, steps.rewards)
        else:
            counts, earned = vi.counted(counts, data), vi.earned(earned, data, rewards)
            fit = DenseRidge.fit(columns, Totals.of(columns, counts, earned), self.ridge)
        return LSVIState(known, model._replace(fit=fit), counts, earned, None, phase + 1)

    def report(self, state: LSVIState) -> dict[str, Array]:
        known, model = state.known, self._model(state)
        (greedy, weights), rewards = self.solve(None, model, not known.is_finite), model.rewards
        summed = vi.steps_after(known.horizon) + (not known.rewards_known)  # rewards in φᵀw_h
        weights, levels = rewards.span * weights, rewards.origin * jnp.asarray(summed)
        report = _in_users_columns(known, model.units, weights, levels)
        return report if state.stored else report | {"values": rewards.restore(greedy.values)}

    def _model(self, state: LSVIState) -> LinearModel:
        if state.stored is None:
            return state.model
        return state.stored.model(state.known, self.ridge, self.standard)

    def _scales(self, rewards: vi.UnitRewards) -> Array:
        return cast(Array, self.scales) + self.reward_scale * rewards.uncertainty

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
                "By default it plans only when the data have grown by 5%.",
                stacklevel=2,
            )
        return max(1, kept) * known.horizon


def _is_dense(known: Known) -> bool:
    """Whether Λ is a full matrix."""
    return not known.is_finite or _columns(known) is not None


def _columns(known: Known) -> Any:
    """A table's φ as [d, S·A], or None if each (x, a) has its own indicator."""
    return getattr(known.actions.design(None), "transposed", None)


def _largest_square(known: Known) -> float:
    """The largest ‖φ‖², which in a simulator is judged from some first states."""
    if known.is_finite:
        columns = _columns(known)
    else:
        columns = np.nan_to_num(in_float64(sampled_columns, known.actions), posinf=0, neginf=0)
    return 1.0 if columns is None else np.einsum("ij,ij->j", columns, columns).max()


def _in_users_columns(
    known: Known, units: ColumnUnits | None, weights: Array, levels: Array
) -> dict[str, Array]:
    """Weights [H, d] and intercepts [H] for φᵀ`weights` + `levels`, where φ is in `units`.

    The intercepts are 0 if the user's features hold a constant that can take them.
    """
    features, horizon = known.actions, known.horizon
    width = known.dim if known.is_finite else features.width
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
