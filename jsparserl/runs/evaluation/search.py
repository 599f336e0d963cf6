"""A phase that ends on first reaching a state, drawn without playing its episodes."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparserl.agents.protocol import Stop, Until
from jsparserl.common import checks
from jsparserl.common.pytree import Array, is_traced
from jsparserl.core.model import MDP
from jsparserl.features.base import Policy
from jsparserl.runs.evaluation.exact import ExactEvaluator


def search(
    key: Array, mdp: MDP, evaluator: ExactEvaluator, policy: Policy, until: Until, left: Array
) -> tuple[Stop, Array]:
    """How the search ends, and the regret of its episodes: one number, or one for each opening."""
    if not is_traced(until.state):
        checks.count("the state of an Until", until.state, least=0, most=mdp.num_states - 1)
    actions, rules = mdp.known.actions, mdp.known.per_stage(policy)
    target = jnp.arange(mdp.num_states) == until.state
    most = jnp.clip(until.most, 0, left).astype(left.dtype)

    def reach(following: Array, rule: Any) -> Array:
        return jnp.where(target, 1, actions.mean(rule, mdp.dynamics.expect(following)))

    def back_up(following: Array, rule: Any) -> tuple[Array, None]:
        return reach(following, rule), None

    last: Array = target.astype(mdp.initial.dtype)
    later_reach = jax.lax.scan(back_up, last, rules[1:], reverse=True)[0]
    gaps = jnp.concatenate([evaluator.state_regrets(mdp, policy), jnp.zeros_like(last)[None]])
    if until.openings is None:
        chance = jnp.sum(mdp.initial * reach(later_reach, rules[0]))
        misses = failures_before_success(key, chance, most)
        gap = jnp.sum(mdp.initial * gaps[0])
    else:

        def first_gap(rule: Any) -> Array:
            lost = actions.mean_gap(rule, jax.tree.map(lambda leaf: leaf[0], evaluator.gaps))
            return lost + actions.mean(rule, mdp.dynamics.expect(gaps[1]))

        openings = jnp.asarray(until.openings)
        if (
            openings.ndim != 1
            or not openings.size
            or not jnp.issubdtype(openings.dtype, jnp.integer)
        ):
            raise ValueError("the openings of an Until must be a list of action numbers")
        chances = _by_opening(mdp, lambda rule: reach(later_reach, rule), rules[0], openings)
        gap = jnp.maximum(_by_opening(mdp, first_gap, rules[0], openings), 0)
        most = jnp.minimum(most, len(openings))
        survived = jnp.cumsum(_hazard(chances)) <= _patience(key)
        misses = jnp.minimum(survived.sum(), most).astype(most.dtype)
    reached = misses < most
    return Stop(until.state, reached, misses + reached), gap


def failures_before_success(key: Array, chance: Array, most: Array) -> Array:
    """A geometric draw, cut off at `most`."""
    failures = jnp.floor(_patience(key) / _hazard(chance))
    return jnp.where((chance > 0) & (failures < most), failures.astype(most.dtype), most)


def _hazard(chance: Array) -> Array:
    return -jnp.log1p(-jnp.clip(chance, 0, 1))


def _patience(key: Array) -> Array:
    """Success comes when the hazards add up to more than this."""
    return jax.random.exponential(key)


def _by_opening(mdp: MDP, value: Any, rule: Array, openings: Array) -> Array:
    """The mean of `value(first rule)` over first states, for each opening; NaN for no action.

    A value is affine in the first step's probabilities, so one gradient gives it for all actions.
    """
    base, pull_back = jax.vjp(value, jnp.zeros_like(rule))
    (slopes,) = pull_back(jnp.ones_like(base))
    slopes = mdp.known.actions.numbered(slopes)
    initial = mdp.initial[:, None]
    values = jnp.sum(jnp.where(initial > 0, initial * (base[:, None] + slopes), 0), axis=0)
    return values.at[openings].get(mode="fill", fill_value=jnp.nan, wrap_negative_indices=False)
