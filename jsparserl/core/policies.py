"""Ready-made policies, for any kind of environment. A simulator's is a function (stage, state)."""

from typing import Any

import jax

from jsparserl.common import checks
from jsparserl.common.arrays import real_array
from jsparserl.common.functions import Function
from jsparserl.common.pytree import Array, is_traced
from jsparserl.core.environment import Environment, Known
from jsparserl.core.guards import require_environment, require_mdp
from jsparserl.core.planning import exact_optimum
from jsparserl.core.simulator import Simulator
from jsparserl.features.base import Policy
from jsparserl.features.functions import uniform_over_best

__all__ = ["exploratory", "greedy", "mix", "optimal", "uniform"]


def uniform(mdp: Environment | Known) -> Policy:
    """Uniform over each state's actions. An agent may pass its `known`.

    Args:
        mdp: an MDP, or its `known`.

    Returns:
        Probabilities [S, A], or a flat array of rules for structured actions.
    """
    return _known(mdp).actions.uniform()


def exploratory(mdp: Environment) -> Policy:
    """The policy that agents get as their `exploratory` oracle.

    Args:
        mdp: any MDP.

    Returns:
        For a table, probabilities [S, A] or [H, S, A].
    """
    return require_environment(mdp).exploratory


def optimal(mdp: Environment) -> Policy:
    """Uniform over the optimal actions of each stage and state.

    Args:
        mdp: any MDP, or a simulator with `optimal_q`.

    Returns:
        For a table, probabilities [H, S, A].
    """
    if not isinstance(mdp, Simulator):
        return exact_optimum(require_mdp(mdp)).policy
    if mdp.optimal_q is None:
        raise ValueError("a simulator's optimal policy is known only if it was given optimal_q")
    return jax.tree_util.Partial(_optimal, mdp.actions, mdp.optimal_q)


def greedy(mdp: Environment | Known, weights: Any) -> Policy:
    """The policy that a learner with these weights plays: uniform over the best actions.

    Args:
        mdp: any MDP or simulator, or its `known`.
        weights: [H, d], such as one seed's of `record="weights"`; or [d] for all stages.

    Returns:
        For a table, probabilities [H, S, A]. For a simulator, (stage, state) -> probabilities [A].
    """
    known, weights = _known(mdp), real_array("weights", weights)
    if weights.shape not in ((known.dim,), (known.horizon, known.dim)):
        raise ValueError(
            f"weights must be one seed's, of shape [H, d] = {[known.horizon, known.dim]} or [d], "
            f"got {list(weights.shape)}"
        )
    features, stages = known.actions, jax.numpy.broadcast_to(weights, (known.horizon, known.dim))
    rules = jax.vmap(lambda stage: features.greedy(features.score(stage)))(stages)
    return features.as_policy(rules)


def mix(mdp: Environment | Known, share: Any, one: Policy, other: Policy) -> Policy:
    """At each step, `one` with probability `share`, and otherwise `other`.

    Args:
        mdp: a table or a simulator, or its `known`.
        share: in [0, 1].
        one: a policy, such as `uniform(mdp)`.
        other: another.
    """
    share = share if is_traced(share) else checks.number("share", share, least=0, most=1)
    return _known(mdp).actions.mixed(share, one, other)


def _known(mdp: Any) -> Known:
    return mdp if isinstance(mdp, Known) else require_environment(mdp).known


def _optimal(features: Any, optimal_q: Function, stage: Array, state: Any) -> Array:
    return uniform_over_best(
        features.masked(jax.numpy.asarray(optimal_q(stage, state), float), state)
    )
