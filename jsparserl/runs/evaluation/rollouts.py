"""A policy's regret or return in a simulator, from rollouts that the learner never sees."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparserl.common import bits
from jsparserl.common.pytree import Array, Node, static
from jsparserl.core.simulator import Move, Simulator
from jsparserl.features.base import Policy
from jsparserl.runs.evaluation.exact import Estimate

# Compiled code cannot raise an error, so it gives a fault's number. The last that holds is named.
FAULTS = (
    None,
    "the policy is not a distribution over the available actions. With a built-in learner, that "
    "means that features or state_features gave NaN or infinity in a state that was visited, or "
    "that exploratory gave probabilities that do not sum to 1",
    "optimal_q gave NaN or infinity in a state that was visited",
    "step gave a reward that is NaN or infinite, or NaN for terminated",
)


class RolloutEvaluator(Node):
    """Averages over a fixed number of rollouts, however long the policy is played.

    By "gaps", a rollout gives Σ_h (V*_h − Q*_h) under the policy's probabilities, which is never
    negative, and exactly 0 for an optimal policy. By "returns", it gives V* − Σ_h r_h.
    """

    rollouts: int = static()
    method: str = static()  # "gaps" or "returns"
    metric: str = static()  # "regret", or "return" for Σ_h r_h itself

    def estimate(self, key: Array, env: Simulator, policy: Policy, rewards: Any) -> Estimate:
        """For one episode. The `rewards` that the learner earned by the policy are checked too."""

        def keep(move: Move) -> tuple[Array, Array]:
            faults = [~move.is_valid, False, ~jnp.isfinite(move.reward)]
            amount = move.reward
            if self.method == "gaps":
                q = optimal_q(env, move.stage, move.before)
                amount = jnp.where(move.before.terminated, 0, jnp.sum(move.rule * (q.max() - q)))
                faults[1] = ~jnp.isfinite(q).all()
            return amount, jnp.max(jnp.array(faults) * jnp.arange(1, len(FAULTS), dtype=jnp.int32))

        keys = bits.random_bits(key, (self.rollouts, 2))
        amounts, faults = jax.vmap(lambda key: env.play(key, policy, keep))(keys)
        totals, fault = amounts.sum(axis=1), faults.max()
        if self.method == "returns" and self.metric == "regret":
            totals = env.optimal_value - totals
        if rewards is not None:
            fault = jnp.where(jnp.isfinite(rewards).all(), fault, len(FAULTS) - 1)
        mean = jnp.where(fault > 0, jnp.nan, totals.mean())
        return Estimate(mean, totals.var(ddof=1) / len(totals), fault)

    def records(self, noise: Estimate) -> dict[str, Array]:
        """What every result keeps of the evaluation."""
        return {"evaluation_variance": noise.variance, "fault": noise.fault}


def optimal_q(env: Simulator, stage: Array, at: Any) -> Array:
    """Q*[A], which is 0 once the episode is over. An unavailable action counts as the worst."""
    assert env.optimal_q is not None
    q = jnp.asarray(env.optimal_q(jnp.minimum(stage, env.horizon - 1), at.state), float)
    if env.actions.available is not None:
        legal = env.actions.allowed(at.state)
        q = jnp.where(legal, q, jnp.where(legal, q, jnp.inf).min())
    return jnp.where(at.terminated | (stage >= env.horizon), 0, q)
