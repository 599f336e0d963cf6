"""Exact values by dynamic programming."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.compilation.stages import call_cached
from jsparserl.common.pytree import Array, absolute, array_module, in_float64, is_traced
from jsparserl.core.guards import require_mdp
from jsparserl.core.model import MDP
from jsparserl.features.base import Policy, Rule


class Optimum(NamedTuple):
    """The solution of an MDP, stage by stage."""

    value: Array  # from the initial distribution
    values: Array  # [H, S]
    gaps: Any  # the suboptimality gaps V* − Q* of each stage, in the features' form
    policy: Policy


def exactly(function: Any, mdp: MDP, *arguments: Any) -> Any:
    """Calls a jitted planning function in float64, unless its arguments are traced.

    A table needs only NumPy, so it waits for no compilation and works on any backend.
    """
    if is_traced(mdp, arguments):
        return function(mdp, *arguments)
    if not mdp.known.is_tabular:
        return in_float64(lambda *all_: call_cached(function, *all_, effort="low"), mdp, *arguments)

    def precise(leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array

    return function.__wrapped__(*jax.tree.map(precise, (mdp.without_vectors(), *arguments)))


def _backwards(mdp: MDP, back_up: Callable[[Array, Any], tuple[Array, Any]], stages: Any) -> Any:
    """What `back_up(V_{h+1}, stages[h])` keeps beside V_h, for h = H…1, stacked by stage."""
    xp = array_module(*jax.tree.leaves((mdp, stages)))
    values = xp.zeros_like(mdp.initial)
    if xp is jnp:
        return jax.lax.scan(back_up, values, stages, reverse=True)[1]
    kept = []
    for h in reversed(range(mdp.horizon)):
        values, outcome = back_up(values, jax.tree.map(lambda leaf, h=h: leaf[h], stages))
        kept.append(outcome)
    return jax.tree.map(lambda *leaves: np.stack(leaves), *kept[::-1])


def solve(mdp: MDP, resolution: Array | None = None) -> Optimum:
    """Solves eq. 2.2. The policy takes the actions within `resolution[H]` of the best for tied."""
    features = mdp.actions

    def back_up(following: Array, resolution: Array) -> tuple[Array, Any]:
        score = mdp.dynamics.expect(following)
        slack = 2 * mdp.horizon * jnp.finfo(score.dtype).eps * absolute(following).max()
        values = features.best(score)
        rule = features.greedy(score, slack + resolution)
        return values, (values, features.gaps(score, slack), rule)

    stages = _backwards(mdp, back_up, np.zeros(mdp.horizon) if resolution is None else resolution)
    return Optimum((mdp.initial * stages[0][0]).sum(), *stages)


optimum = jax.jit(solve)  # in the caller's precision


def exact_optimum(mdp: MDP) -> Optimum:
    """`optimum` in float64, unless the MDP is traced."""
    return exactly(optimum, mdp)


def optimal_value(mdp: MDP) -> Array:
    """V*, averaged over the initial distribution.

    Args:
        mdp: any MDP.

    Returns:
        A scalar: the best expected total reward of an episode.
    """
    return call_cached(optimum, require_mdp(mdp).without_vectors()).value


def policy_value(mdp: MDP, policy: Policy) -> Array:
    """V^π, averaged over the initial distribution; differentiable in the policy.

    `policy` comes from `jsparserl.policies`, or is probabilities [S, A] or [H, S, A].
    """
    policy = require_mdp(mdp).checked_policy(policy)
    return call_cached(_policy_value, mdp.without_vectors(), policy)


@jax.jit
def _policy_value(mdp: MDP, policy: Policy) -> Array:
    def back_up(following: Array, rule: Rule) -> tuple[Array, Array]:
        values = mdp.actions.mean(rule, mdp.dynamics.expect(following), rewarded=True)
        return values, values

    return jnp.sum(mdp.initial * _backwards(mdp, back_up, mdp.known.per_stage(policy))[0])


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

    return _backwards(mdp, back_up, (mdp.known.per_stage(policy), gains))


def state_occupancy(mdp: MDP, policy: Policy) -> Array:
    """The distribution of the state at each stage, [H, S]."""

    def value(gains: Array) -> Array:
        return jnp.sum(mdp.initial * accumulate(mdp, policy, gains)[0])

    return jax.grad(value)(jnp.zeros((mdp.horizon, mdp.num_states), mdp.initial.dtype))
