"""Testing the optimum and the reward range that a user states for a simulator."""

import warnings
from functools import partial

import jax
import numpy as np
import scipy  # it loads scipy.special on first use

from jsparserl.common import bits
from jsparserl.common.chunks import map_in_chunks
from jsparserl.common.compilation.stages import call_cached
from jsparserl.common.pytree import Array
from jsparserl.core.policies import optimal
from jsparserl.core.simulator import Move, Simulator
from jsparserl.runs.evaluation.rollouts import FAULTS, optimal_q

_STEPS, _FEWEST_EPISODES = 2**16, 512
_CHEAP_BYTES = 2**26  # of states: so many take no time, and fit in memory at once
_STANDARD_ERRORS = 5
_ROUNDING = 1e-4
_ADVICE = "If a rare, large reward explains it, pass check_optimum=False."


def checked_optimal_value(env: Simulator, played: int = _FEWEST_EPISODES) -> float:
    """V*: as stated, or else the mean of max Q* over sampled first states; or NaN.

    With large states it plays no more episodes than one seed of the run has `played`.
    """
    stated = np.nan if env.optimal_value is None else float(env.optimal_value)
    if not env.checks_optimum and (env.optimal_q is None or env.optimal_value is not None):
        return stated
    affordable = max(played, _CHEAP_BYTES // (env.state_bytes() * env.horizon))
    episodes = min(max(_STEPS // env.horizon, _FEWEST_EPISODES), affordable)
    keys = np.asarray(bits.random_bits(0, (episodes, 2)))
    sample = jax.device_get(call_cached(_sample, keys, env))
    live, rewards, actions, q, following = (np.asarray(x, float) for x in sample)
    for fault, values in ((3, rewards), (2, q), (2, following)):
        if not np.isfinite(values).all():
            raise ValueError(FAULTS[fault])
    if env.checks_optimum:
        _check_range(rewards[live > 0], actions[live > 0], *map(float, env.actions.reward_range()))
    if env.optimal_q is None:
        returns = rewards.sum(axis=1)
        if returns.mean() > stated and _is_off(returns - stated, abs(stated), abs(stated)):
            raise ValueError(
                f"optimal_value = {stated:g} cannot be right: the exploratory policy already earns "
                f"{returns.mean():.4g} in an episode. {_ADVICE}"
            )
        return stated
    starts = q[:, 0].max(axis=1)
    if env.checks_optimum:
        _check_bellman(rewards, following, q, actions.astype(int))
        size = np.abs(q).max()
        if env.optimal_value is not None and _is_off(starts - stated, size, size):
            raise ValueError(
                f"optimal_value = {stated:g} disagrees with optimal_q, by which it is "
                f"{starts.mean():.4g}"
            )
    return float(starts.mean()) if env.optimal_value is None else stated


def warn_if_beaten(curve: np.ndarray, checkpoints: np.ndarray, optimal_value: float) -> None:
    """Warns if the seeds' last episodes have a negative regret, which noise cannot explain."""
    last = np.diff(curve, prepend=0)[:, -1] / np.diff(checkpoints, prepend=0)[-1]
    if (seeds := len(last)) > 1:
        noise = scipy.special.stdtrit(seeds - 1, 1 - 1e-6) * last.std(ddof=1) / np.sqrt(seeds)
        size = abs(optimal_value) + np.abs(curve).max() / checkpoints[-1]
        if -last.mean() > noise + _ROUNDING * size:
            warnings.warn(
                f"optimal_value = {optimal_value:g} is too low, and so is the regret: the learner "
                f"ends by earning {optimal_value - last.mean():.4g} in an episode",
                stacklevel=5,
            )


def _check_range(rewards: np.ndarray, actions: np.ndarray, lowest: float, highest: float) -> None:
    """Noise may leave the range of the mean rewards, but an action's average may not."""
    for action in np.unique(actions)[:64]:
        own = rewards[actions == action]
        nearest, size = np.clip(own.mean(), lowest, highest), np.abs(own).max()
        if _is_off(own - nearest, size, size):
            raise ValueError(
                f"reward_range = ({lowest:g}, {highest:g}) cannot be right: action {action:.0f} "
                f"earns {own.mean():.4g} on average. {_ADVICE}"
            )


def _check_bellman(
    rewards: np.ndarray, following: np.ndarray, q: np.ndarray, actions: np.ndarray
) -> None:
    """Q*_h(x, a) = E[r + V*_{h+1}(x′)], so no function of (h, x, a) may predict the difference."""
    taken = np.take_along_axis(q, actions[..., None], axis=2)[..., 0]
    errors = rewards + following - taken
    # What one step can change. Q* itself grows with H, and would hide an error in a long episode.
    jump = np.abs(errors).max() + np.abs(rewards).max()
    groups = {
        "on average": np.ones_like(errors),
        "for the actions that it calls best": taken == q.max(axis=2),
        "for the other actions": taken < q.max(axis=2),
        "where it is high": taken > taken.mean(axis=0),
        **{f"for action {a}": actions == a for a in range(min(q.shape[2], 64))},
    }
    for place, group in groups.items():
        # The last stages first, since an error there spreads to those before.
        for stage in [*range(errors.shape[1] - 1, -1, -1), slice(None)]:
            chosen = errors[:, stage][group[:, stage] > 0]
            if _is_off(chosen, jump, np.abs(q[:, stage]).max()):
                where = f" at stage {stage}" * isinstance(stage, int)
                raise ValueError(
                    f"optimal_q is inconsistent with step: {place}{where}, reward + max Q* of the "
                    f"next state is {chosen.mean():+.3g} away from it. Stages count from 0, and "
                    f"nothing follows the last one or a termination. {_ADVICE}"
                )


def _is_off(errors: np.ndarray, jump: float, size: float) -> bool:
    """Whether a mean is too far from 0 for noise, an unseen `jump`, or rounding at this `size`."""
    if (count := len(errors)) < 2:
        return False
    noise = _STANDARD_ERRORS * errors.std(ddof=1) / np.sqrt(count)
    unseen = 20 * (jump + np.abs(errors).max()) / count
    return bool(abs(errors.mean()) > noise + unseen + _ROUNDING * size)


@jax.jit
def _sample(keys: Array, env: Simulator) -> tuple[Array, ...]:
    """Episodes that take the supposedly best action at half of their steps, and else explore."""

    def policy(stage: Array, state: object) -> Array:
        if env.optimal_q is None:
            return env.exploratory(stage, state)
        best = optimal(env)(stage, state)
        return (best + env.exploratory(stage, state)) / 2

    def keep(move: Move) -> tuple[Array, ...]:
        played = ~move.before.terminated, move.reward, move.action
        if env.optimal_q is None:
            return *played, 0 * move.reward, 0 * move.reward
        following = optimal_q(env, move.stage + 1, move.after).max()
        return *played, optimal_q(env, move.stage, move.before), following

    play = partial(env.play, policy=policy, keep=keep)
    return map_in_chunks(play, keys, _CHEAP_BYTES // env.state_bytes())
