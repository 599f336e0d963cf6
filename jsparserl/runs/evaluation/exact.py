"""A policy's exact regret, by dynamic programming, and whether float32 can resolve it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.pytree import Array, Node, array_module
from jsparserl.core.model import MDP
from jsparserl.core.planning import accumulate, solve
from jsparserl.features.base import Policy

# What a float32 learner can tell apart, as a share of its values: about 100 units of rounding.
_FLOAT32_RESOLUTION = 2.0**-16
_FLOAT32_SIZES = 1e-8, 1e8  # beyond them, the square of a value times a feature is out of range
_HARMLESS = 0.01


class Estimate(NamedTuple):
    """One episode's regret or return, or the sum over many. An exact one has only its mean."""

    mean: Array
    variance: Any = None  # of `mean`, from the rollouts' noise
    fault: Any = None  # its place in `rollouts.FAULTS`

    @classmethod
    def zero(cls) -> "Estimate":
        """Of no episodes."""
        return cls(jnp.zeros(()), jnp.zeros(()), jnp.int32(0))

    def plus(self, phase: "Estimate", episodes: Array) -> "Estimate":
        """With so many episodes more. The first fault is kept."""
        length, fault = episodes.astype(phase.mean.dtype), jnp.where(episodes > 0, phase.fault, 0)
        return Estimate(
            self.mean + jnp.where(episodes > 0, length * phase.mean, 0),
            self.variance + jnp.where(episodes > 0, length**2 * phase.variance, 0),
            jnp.where(self.fault > 0, self.fault, fault),
        )


class ExactEvaluator(Node):
    """Sums a policy's expected suboptimality gaps.

    So regret is never negative, and exactly 0 for an optimal policy. A difference of two values
    would carry a rounding error, which N episodes multiply.
    """

    gaps: Any  # V* − Q* for each stage

    def state_regrets(self, mdp: MDP, policy: Policy) -> Array:
        """V* − V^π for each stage and state, [H, S]."""
        regrets = accumulate(mdp, policy, self.gaps, mdp.known.actions.mean_gap)
        return array_module(regrets).maximum(regrets, 0)

    def regret(self, mdp: MDP, policy: Policy) -> Array:
        """The regret of one episode."""
        return (mdp.initial * self.state_regrets(mdp, policy)[0]).sum()

    def estimate(self, key: Array, mdp: MDP, policy: Policy, rewards: Any) -> Estimate:
        """The same, or NaN if the policy is not a distribution."""
        valid = mdp.known.actions.is_valid(policy)
        return Estimate(jnp.where(valid, self.regret(mdp, policy), jnp.nan))

    def records(self, noise: Estimate) -> dict[str, Array]:
        """What every result keeps of the evaluation."""
        return {}


class Survey(NamedTuple):
    """What is worked out once for an MDP."""

    evaluator: ExactEvaluator
    optimal_value: Array
    suits_float32: Array


@jax.jit
def survey(mdp: MDP, episodes: Array) -> Survey:
    """Solves an MDP, and judges float32 by the gaps between actions beside the values' size.

    Float32 will do if confusing all the actions that it cannot tell apart, in all N episodes,
    would cost less than 1% of √N episodes of uniform play.
    """
    features, xp = mdp.actions, array_module(mdp.initial)
    lowest, highest = features.reward_range()
    sizes = xp.maximum(-lowest, highest) * np.arange(mdp.horizon, 0, -1)
    best = solve(mdp, _FLOAT32_RESOLUTION * sizes)
    evaluator = ExactEvaluator(best.gaps)
    blurred, uniform = (evaluator.regret(mdp, x) for x in (best.policy, features.uniform()))
    resolved = blurred * xp.sqrt(1.0 * episodes) <= _HARMLESS * uniform
    return Survey(evaluator, best.value, resolved & in_float32_range(sizes))


def float32_suits_arms(bandit: Any, gaps: np.ndarray, rounds: int) -> bool:
    """`survey`'s judgement, for a bandit with finitely many contexts and these gaps [C, K]."""
    size = np.abs(bandit.features * bandit.theta).sum(axis=2).max()
    blurred = np.mean(gaps, axis=1, where=gaps <= _FLOAT32_RESOLUTION * size)
    resolved = (blurred * rounds**0.5 - _HARMLESS * gaps.mean(axis=1)) @ bandit.probabilities <= 0
    return bool(resolved and in_float32_range(np.array([size, np.abs(bandit.features).max()])))


def in_float32_range(sizes: Array) -> Array:
    """Whether numbers of these sizes can be multiplied and squared in float32."""
    return ((sizes == 0) | ((sizes > _FLOAT32_SIZES[0]) & (sizes < _FLOAT32_SIZES[1]))).all()
