"""Any MDP, with rewards that the learner sees only as it earns them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jsparserl.common import checks
from jsparserl.common.arrays import shaped
from jsparserl.common.pytree import Array, is_traced, namespace
from jsparserl.common.tables import call_text
from jsparserl.core.guards import require_mdp
from jsparserl.core.model import MDP, HiddenRewards
from jsparserl.features.base import RewardBounds
from jsparserl.features.constant_weights import constant_weights
from jsparserl.features.structured.sets import StructuredFeatures

_ROUNDING = 1e-6  # of a mean over outcomes, as a share of the stated range


def with_unknown_rewards(mdp: Any, noise: Any = 0.1, *, reward_range: Any = None) -> Any:
    """The same MDP, whose rewards every learner must estimate. Values and regret stay exact.

    `mdp.known` then holds no reward, only their range and a bound on their standard deviation.
    A linear learner needs rewards that are linear in the features, and `OracleFQI` in the support.

    `step`, `rollout` and the adapters add the noise, and `mdp.rewards` keeps the true means. Where
    counts are sampled, the n visits to a pair pay one draw of N(n·r, n·σ²), so N may still be 1e15.
    `fitted_q` then needs data that hold the rewards.

    Args:
        mdp: an MDP, which may be traced, or a family of them.
        noise: the standard deviation of Gaussian noise that is added to each reward; it may be 0.
        reward_range: (lowest, highest), between which learners are told that the mean rewards
            lie. By default their true range.

    Returns:
        An MDP, or a family for a family.

    >>> from jsparserl.envs import from_arrays
    >>> with_unknown_rewards(from_arrays([[[1]]], [3], horizon=2), noise=0.5).known.rewards_known
    False
    """
    noise = noise if is_traced(noise) else checks.number("noise", noise, least=0)
    if reward_range is not None:
        ends = shaped("reward_range", reward_range, "[lowest, highest]", (2,))
        reward_range = tuple(ends if is_traced(ends) else ends.tolist())
    if callable(mdp):
        return _Family(mdp, noise, reward_range)
    hidden = _hide(require_mdp(mdp), noise, reward_range)
    return hidden.named(_name(mdp.name, noise, reward_range))


def with_rewards_hidden_as_in(source: MDP, mdp: MDP) -> MDP:
    """`mdp`, which was rebuilt from the arrays of `source`, with rewards as unknown as there."""
    if source.hidden_rewards is None:
        return mdp
    return _hide(mdp, source.hidden_rewards.noise, source.known.actions.reward_range())


def _hide(mdp: MDP, noise: Any, stated: Any) -> MDP:
    actions: Any = mdp.actions
    xp, support = namespace(mdp, noise, stated), mdp.support
    lowest, highest = _checked_range(stated, actions.reward_range())
    variance = noise**2
    if isinstance(actions, StructuredFeatures):
        means = {"state_rewards": actions.state_rewards, "reward_weights": actions.reward_weights}
        blank = actions.replace(state_rewards=np.zeros(mdp.num_states), reward_weights=None)
        if support is not None and actions.reward_weights is not None:
            support = support | (actions.reward_weights != 0)
    else:
        means = {"rewards": actions.rewards}
        blank = actions.replace(rewards=np.zeros(actions.rewards.shape))
        if actions.matrix is not None and xp is np and lowest != 0 and not actions.constant.any():
            # Nobody has looked for one if the true rewards start at 0.
            rows, used = actions.matrix.transposed.T, actions.available.reshape(-1)
            blank = blank.replace(constant=constant_weights(rows, used))
        if (realised := mdp.outcomes.rewards) is not None:
            squares = (realised - actions.rewards[..., None]) ** 2
            variance = variance + (mdp.outcomes.probabilities * squares).sum(axis=-1).max()
    bounds = RewardBounds(*(xp.asarray(x, float) for x in (lowest, highest, xp.sqrt(variance))))
    return mdp.replace(
        known=mdp.known.replace(actions=blank.replace(reward_bounds=bounds)),
        hidden_rewards=HiddenRewards(means, xp.asarray(noise, float)),
        support=support,
    )


def _checked_range(stated: Any, true: tuple[Array, Array]) -> Any:
    """Learners clip their values to it, so one that is too narrow would mislead them."""
    if stated is not None and not is_traced(stated, true):
        slack = _ROUNDING * abs(stated[1] - stated[0])
        if stated[0] - slack > true[0] or stated[1] + slack < true[1]:
            raise ValueError(
                f"reward_range must hold the mean rewards, which run from {true[0]:g} to "
                f"{true[1]:g}; got ({stated[0]:g}, {stated[1]:g})"
            )
    return true if stated is None else stated


def _name(name: str, noise: Any, reward_range: Any) -> str:
    settings = {"noise": noise, "reward_range": reward_range}
    call = call_text("", {key: x for key, x in settings.items() if not is_traced(x)})
    return f"with_unknown_rewards({name}{', ' * (call != '()')}{call[1:]}"


@dataclasses.dataclass(frozen=True)
class _Family:
    """Equal families share a compilation, and can be sent to a worker."""

    family: Callable[[Array], MDP]
    noise: float
    reward_range: tuple[float, float] | None

    def __call__(self, key: jax.Array) -> MDP:
        return with_unknown_rewards(self.family(key), self.noise, reward_range=self.reward_range)

    def __repr__(self) -> str:
        name = getattr(self.family, "__name__", None) or repr(self.family)
        return _name(name, self.noise, self.reward_range)
