"""Exact values by dynamic programming."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, in_float64, is_traced
from jsparserl.features.base import Policy, Rule
from jsparserl.mdp.guards import require_mdp
from jsparserl.mdp.model import MDP


class Optimum(NamedTuple):
    """The solution of an MDP, stage by stage."""

    value: Array  # from the initial distribution
    values: Array  # [H, S]
    advantages: Any  # V* − Q* for each stage, in the action space's form
    policy: Policy


@jax.jit
def optimum(mdp: MDP) -> Optimum:
    """Solves eq. 2.2 in the caller's precision."""
    actions = mdp.known.actions

    def back_up(following: Array, _: None) -> tuple[Array, Any]:
        score = mdp.dynamics.expect(following)
        slack = 2 * mdp.horizon * jnp.finfo(score.dtype).eps * jnp.max(jnp.abs(following))
        values = actions.best(score)
        return values, (values, actions.advantages(score, slack), actions.greedy(score, slack))

    last = jnp.zeros_like(mdp.initial)
    first, stages = jax.lax.scan(back_up, last, length=mdp.horizon, reverse=True)
    return Optimum(jnp.sum(mdp.initial * first), *stages)


def exact_optimum(mdp: MDP) -> Optimum:
    """`optimum` in float64, unless the MDP is traced."""
    return optimum(mdp) if is_traced(mdp) else in_float64(optimum, mdp)


def optimal_value(mdp: MDP) -> Array:
    """V*, averaged over the initial distribution."""
    return optimum(require_mdp(mdp)).value


def policy_value(mdp: MDP, policy: Policy) -> Array:
    """V^π, averaged over the initial distribution; differentiable in the policy.

    `policy` comes from `jsparserl.policies`, or is probabilities [S, A] or [H, S, A].
    """
    return _policy_value(mdp, require_mdp(mdp).known.actions.checked(policy, mdp.horizon))


@jax.jit
def _policy_value(mdp: MDP, policy: Policy) -> Array:
    rewards = jax.vmap(mdp.known.actions.mean_reward)(mdp.known.per_stage(policy))
    return jnp.sum(mdp.initial * accumulate(mdp, policy, rewards)[0])


def accumulate(
    mdp: MDP, policy: Policy, gains: Any, read: Callable[[Rule, Any], Array] = lambda _, gain: gain
) -> Array:
    """The expected sum of `gains[H, S]` from each stage and state onwards, [H, S].

    With `read`, a stage's gain is `read(rule, gains[stage])`.
    """

    def back_up(following: Array, stage: Any) -> tuple[Array, Array]:
        rule, gain = stage
        values = read(rule, gain) + mdp.known.actions.mean(rule, mdp.dynamics.expect(following))
        return values, values

    stages = (mdp.known.per_stage(policy), gains)
    return jax.lax.scan(back_up, jnp.zeros_like(mdp.initial), stages, reverse=True)[1]


def state_gaps(mdp: MDP, advantages: Any, policy: Policy) -> Array:
    """V* − V^π for each stage and state, [H, S].

    It sums expected advantages, and so is never negative and exactly 0 for an optimal policy.
    A difference of two values would carry a rounding error, which N episodes multiply.
    """
    return jnp.maximum(accumulate(mdp, policy, advantages, mdp.known.actions.shortfall), 0)


def policy_gap(mdp: MDP, advantages: Any, policy: Policy) -> Array:
    """The regret of one episode of a policy."""
    return jnp.sum(mdp.initial * state_gaps(mdp, advantages, policy)[0])


def state_occupancy(mdp: MDP, policy: Policy) -> Array:
    """The distribution of the state at each stage, [H, S]."""

    def value(gains: Array) -> Array:
        return jnp.sum(mdp.initial * accumulate(mdp, policy, gains)[0])

    return jax.grad(value)(jnp.zeros((mdp.horizon, mdp.num_states), mdp.initial.dtype))
