"""What `record=` can measure at the end of any agent's run. Only what is asked for is computed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, matmul
from jsparserl.core.model import MDP
from jsparserl.features.structured.sets import StructuredFeatures
from jsparserl.runs.evaluation.exact import ExactEvaluator
from jsparserl.runs.oracles import active_set
from jsparserl.runs.policy_records import recorded_policy
from jsparserl.runs.recorders import Phase
from jsparserl.theory.covariances import has_own_indicators

Measures = dict[str, Callable[[], Any]]

_RECOVER = (
    "Give it to the constructor, or recover it: fit = theory.linearity(mdp), and then "
    "mdp.replace(psi=fit.psi, support=fit.support)."
)


def mdp_measures(
    mdp: MDP, evaluator: ExactEvaluator, report: dict[str, Array], last: Phase
) -> Measures:
    """The last phase's gap and policy, and the errors that the paper's lemmas bound."""

    def policy() -> Array:
        mdp.known.require_tabular("the record 'policy'")
        return last.policy

    def weights() -> Array:
        return _weights(report, (mdp.horizon, mdp.dim))

    def support() -> Array:
        if (active := active_set(mdp)) is None:
            advice = _RECOVER if mdp.known.is_finite else "Set it: env.replace(support=mask)."
            raise ValueError(f"support recovery needs the MDP's support. {advice}")
        return active

    exact = {
        "policy": policy,
        "value_error": lambda: evaluator.state_regrets(mdp, last.policy)[0].max(),  # Lemma A.1
        "weight_error": lambda: _weight_error(mdp, weights()),
    }
    return {
        "gap": lambda: last.gap,
        **(
            exact
            if mdp.known.is_finite
            else {"policy": lambda: recorded_policy(mdp, report, last.policy)}
        ),
        **_recovery(lambda: jnp.any(report.get("support", weights() != 0), axis=0), support),
    }


def bandit_measures(
    theta: Array | None, report: dict[str, Array], last: Callable[[], Phase]
) -> Measures:
    """The same names for a bandit, and the seed's θ. A bandit on data has none of them."""
    if theta is None:
        return {}
    return {
        "theta": lambda: theta,
        "gap": lambda: last().gap,
        "policy": lambda: last().policy,
        "weight_error": lambda: jnp.abs(_weights(report, theta.shape) - theta).sum(),
        **_recovery(lambda: _weights(report, theta.shape) != 0, lambda: theta != 0),
    }


def _recovery(chosen: Callable[[], Array], active: Callable[[], Array]) -> Measures:
    return {
        "missed_features": lambda: jnp.sum(~chosen() & active()),
        "false_features": lambda: jnp.sum(chosen() & ~active()),
        "support_recovered": lambda: jnp.all(chosen() == active()),
    }


def _weights(report: dict[str, Array], shape: tuple[int, ...]) -> Array:
    if jnp.shape(report.get("weights", 0)) != shape:
        raise ValueError(
            f"this record needs an agent that reports weights of shape {list(shape)}, such as "
            "LassoFQI on an MDP or ESTC on a bandit"
        )
    return report["weights"]


def _weight_error(mdp: MDP, weights: Array) -> Array:
    """‖ŵ_h − w̄_h‖₁ for each stage, with w̄_h = ψ·clip(V_ŵ of h + 1): what Lemma B.1 bounds.

    Unknown rewards add their own weights to w̄_h.
    """
    features = mdp.known.actions
    values = jax.vmap(lambda stage: features.best(features.score(stage)))(weights[1:])
    following = jnp.pad(jnp.clip(values, *mdp.known.value_range(mdp.horizon)), ((0, 1), (0, 0)))
    if has_own_indicators(mdp):
        truth = jax.vmap(lambda v: (mdp.dynamics.expect(v) * mdp.available).reshape(-1))(following)
    elif mdp.psi is not None:
        truth = matmul(following, mdp.psi.T)
    else:
        raise ValueError(f"the record 'weight_error' needs the MDP's psi. {_RECOVER}")
    if not mdp.known.rewards_known:
        truth += _reward_weights(mdp)[None]
    return jnp.abs(weights - truth).sum(axis=1)


def _reward_weights(mdp: MDP) -> Array:
    """The least-squares weights of the mean rewards on the support, [d]."""
    if has_own_indicators(mdp):
        return mdp.rewards.reshape(-1)
    if isinstance(actions := mdp.actions, StructuredFeatures):
        fit = jnp.linalg.lstsq(actions.layout.constants, actions.state_rewards)[0]
        given = jnp.zeros(mdp.dim) if actions.reward_weights is None else actions.reward_weights
        return jnp.asarray(given).at[actions.layout.columns].add(fit)
    support = jnp.ones(mdp.dim) if mdp.support is None else mdp.support
    rows = mdp.features.reshape(-1, mdp.dim) * support[None]
    return jnp.linalg.lstsq(rows, mdp.rewards.reshape(-1))[0]
