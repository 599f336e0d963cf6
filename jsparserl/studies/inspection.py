"""What the theory says of an environment, as plain values.

It is meant to be quick: a fact that would be slow, or that does not exist, is None, and
"skipped" says why.
"""

from typing import Any, cast

import jax
import numpy as np
import scipy.special

from jsparserl.common import bits, checks
from jsparserl.common.pytree import in_float64
from jsparserl.core.bandit.data import DataBandit, DataContexts
from jsparserl.core.bandit.model import Bandit, GaussianContexts
from jsparserl.core.model import MDP
from jsparserl.core.planning import optimal_value, policy_value
from jsparserl.core.simulator import Simulator
from jsparserl.runs.evaluation.optimum import checked_optimal_value
from jsparserl.runs.setup import takes_a_key
from jsparserl.studies.values import describe
from jsparserl.theory import covariances, formulas, restricted
from jsparserl.theory.linear_fit import linearity

_PLANNING_ENTRIES = 10**8  # H times the size of a rule
_STRUCTURED_DIM = 600_000
_FIT_WORK = 5e9  # rows × columns × the smaller of the two
_COVARIANCE_WORK = 4e10  # multiplications, for Σ and its eigenvalues
_DESIGN_WORK = 2e7  # for each of some hundred steps
_SIMULATED_STEPS = 2**17

Facts = dict[str, Any]


def inspect_environment(env: Any, episodes: Any = 20_000, delta: float = 0.05) -> Facts:
    """The facts that `jsparserl inspect --json` prints, for any kind of environment."""
    episodes = checks.count("episodes", episodes)
    delta = checks.number("delta", delta, least=0, most=1, strict=True)
    # Constructors refuse what is not valid, so an environment that exists has passed.
    facts: Facts = {"valid": True, "notes": [], "skipped": {}}
    if isinstance(env, Bandit):
        facts |= {"environment": env.name, "kind": "bandit", **env.sizes()}
        _add_bandit(facts, env)
        return facts
    if isinstance(env, Simulator):
        facts |= {"environment": env.name, "kind": "simulator"}
        _add_simulator(facts, env)
        return facts
    if isinstance(env, MDP):
        mdp, name, kind = jax.device_get(env), env.name, "MDP"
    elif takes_a_key(env):
        mdp, name, kind = in_float64(lambda: env(bits.as_key(0))), describe(env), "family"
        facts["notes"].append("Each seed draws its own MDP. These are the facts of one of them.")
    else:
        mdp = env
    if not isinstance(mdp, MDP):
        raise ValueError(
            f"expected an MDP, a family of them, a bandit or a simulator from "
            f"envs.from_functions, got {type(mdp).__name__}"
        )
    facts |= {"environment": name, "kind": kind}
    _add_sizes(facts, mdp)
    _add_linearity(facts, mdp)
    _add_values(facts, mdp)
    _add_conditioning(facts, mdp)
    _add_prescriptions(facts, episodes, delta, stated_psi=mdp.psi is not None)
    return facts


def _skip(facts: Facts, reason: str, *names: str) -> None:
    facts |= dict.fromkeys(names)
    facts["skipped"] |= dict.fromkeys(names, reason)


def _add_sizes(facts: Facts, mdp: MDP) -> None:
    actions, tabular = mdp.actions, mdp.known.is_tabular
    sizes = mdp.features if tabular and not actions.one_hot else actions.feature_sizes()
    facts |= {
        "states": mdp.num_states,
        "actions": mdp.num_actions if tabular else str(actions),
        "features": mdp.dim,
        "one_hot": bool(actions.one_hot),
        "horizon": mdp.horizon,
        "reward_range": [float(end) for end in actions.reward_range()],
        "largest_feature": 1.0 if actions.one_hot else float(np.abs(sizes).max()),
    }
    if mdp.hidden_rewards is not None:
        facts |= {"rewards_known": False, "noise": float(mdp.hidden_rewards.noise)}


def _add_linearity(facts: Facts, mdp: MDP) -> None:
    """s is the one that the MDP states, as for the agents' oracle, or else the one recovered."""

    def affordable(columns: int) -> bool:
        if not mdp.known.is_tabular:
            return mdp.dim <= _STRUCTURED_DIM
        rows = mdp.rewards.size
        return rows * (columns + mdp.num_states) * min(rows, columns) <= _FIT_WORK

    support, fit = mdp.support, None
    if covariances.has_own_indicators(mdp) or affordable(mdp.dim):
        fit = linearity(mdp)
        facts |= {
            "linear": fit.is_linear,
            "distance_from_linear": fit.distance,
            "recovered_sparsity": fit.sparsity,
            "identifiable": fit.identifiable,
        }
    else:
        reason = f"the check is slow for {mdp.dim:,} features; theory.linearity makes it"
        _skip(facts, reason, "linear", "distance_from_linear", "recovered_sparsity", "identifiable")

    recovered = None if fit is None else fit.support
    if support is None:
        support = recovered
    elif mdp.known.is_tabular and (recovered is None or not np.all(support >= recovered)):
        if not covariances.has_own_indicators(mdp) and affordable(int(support.sum())):
            stated = linearity(mdp, support=support)
            facts |= {"linear_on_support": stated.is_linear, "distance_on_support": stated.distance}
        else:
            _skip(facts, "a fit of ψ to so many features is slow", "distance_on_support")
    if support is None:
        _skip(facts, "the MDP states no active set, and none was recovered", "sparsity", "support")
    else:
        facts |= {"sparsity": int(support.sum()), "support": np.flatnonzero(support).tolist()}


@jax.jit
def _values(mdp: MDP) -> dict[str, Any]:
    return {
        "optimal_value": optimal_value(mdp),
        "uniform_value": policy_value(mdp, mdp.known.actions.uniform()),
        "exploratory_value": policy_value(mdp, mdp.exploratory),
    }


def _too_long(mdp: MDP) -> str | None:
    entries = mdp.horizon * mdp.known.actions.uniform().size
    return (
        f"a policy for all stages has {entries:,} entries" if entries > _PLANNING_ENTRIES else None
    )


def _add_values(facts: Facts, mdp: MDP) -> None:
    if reason := _too_long(mdp):
        _skip(facts, reason, "uniform_value", "exploratory_value")
        facts["optimal_value"] = float(in_float64(jax.jit(optimal_value), mdp))
    else:
        facts |= {name: float(value) for name, value in in_float64(_values, mdp).items()}


def _too_wide(mdp: MDP) -> str | None:
    if not mdp.known.is_tabular:
        slow = mdp.dim > _STRUCTURED_DIM
    else:
        rows = mdp.rewards.size
        decomposed = not covariances.has_own_indicators(mdp) and rows >= mdp.dim
        slow = decomposed and (rows + 4 * mdp.dim) * mdp.dim**2 > _COVARIANCE_WORK
    return f"it is slow for {mdp.dim:,} features; theory.sigma_min computes it" if slow else None


def _add_conditioning(facts: Facts, mdp: MDP) -> None:
    names = ("sigma_min", "sigma_min_uniform", "restricted_eigenvalue")
    if reason := _too_long(mdp) or _too_wide(mdp):
        return _skip(facts, reason, *names)
    uniform, explores = mdp.known.actions.uniform(), mdp.exploratory
    try:
        smallest = float(covariances.sigma_min(mdp, explores))
    except ValueError as too_large:
        return _skip(facts, str(too_large), *names)
    facts |= {"sigma_min": smallest, "sigma_min_uniform": smallest}
    if not np.array_equal(uniform, explores):
        facts["sigma_min_uniform"] = float(covariances.sigma_min(mdp, uniform))
    if mdp.known.is_tabular:
        visited = np.count_nonzero(covariances.occupancy(mdp, explores))
        if visited < mdp.dim:
            facts["notes"].append(
                f"σ_min is 0 because the exploratory policy visits {visited:,} pairs (x, a), "
                f"fewer than the {mdp.dim:,} features."
            )
    if not facts["sparsity"]:
        return _skip(facts, "it needs the sparsity", "restricted_eigenvalue")
    lower, upper, _ = restricted.policy_bracket(mdp, explores, facts["sparsity"])
    facts["restricted_eigenvalue"] = {"lower": lower, "upper": upper}


def _add_prescriptions(facts: Facts, episodes: int, delta: float, stated_psi: bool) -> None:
    """Theorem 4.3 and Remark A.2, with C the bracket's lower value."""
    sizes = {"dim": facts["features"], "horizon": facts["horizon"], "delta": delta}
    lowest, highest = facts["reward_range"]
    linear = facts.get("linear_on_support", facts["linear"])
    assumptions = {
        "the MDP is not linear in its active features": linear is not False,
        "linearity was not checked": linear is not None or stated_psi,
        "the rewards are unknown": facts.get("rewards_known", True),
        "rewards leave [0, 1]": lowest >= 0 and highest <= 1,
        "features leave [−1, 1]": facts["largest_feature"] <= 1,
    }
    facts |= {
        "episodes": episodes,
        "delta": delta,
        "unmet_assumptions": [failure for failure, holds in assumptions.items() if not holds],
        "n1_remark_a2": formulas.exploration_length(**sizes, episodes=episodes, rule="remark-a2"),
        "lambda_theorem": formulas.regularization(**sizes, episodes=episodes),
        "trivial_bound": episodes * facts["horizon"] * (max(highest, 1) - min(lowest, 0)),
    }
    bounds = {f"bound_{rule.replace('-', '_')}": rule for rule in formulas.BOUND_RULES}
    names = ("n1_theorem", "break_even_episodes", "lambda_lemma", *bounds)
    if facts["restricted_eigenvalue"] is None:
        return _skip(facts, "it needs the restricted eigenvalue", *names)
    problem = {"sparsity": facts["sparsity"], "c_min": facts["restricted_eigenvalue"]["lower"]}
    # Below this the formulas overflow, and JSON has no infinity.
    if problem["c_min"] < 1e-100:
        return _skip(facts, "the restricted eigenvalue is not certified to be above 0", *names)
    length = formulas.exploration_length(**sizes, **problem, episodes=episodes)
    facts |= {
        "n1_theorem": length,
        "break_even_episodes": formulas.break_even_episodes(**sizes, **problem),
        "lambda_lemma": formulas.regularization(**sizes, explore_episodes=length, rule="lemma"),
    }
    for name, rule in bounds.items():
        facts[name] = formulas.regret_bound(**sizes, **problem, episodes=episodes, rule=rule)
    if length >= episodes:
        facts["notes"].append("The theorem's N1 is not below N, so its bound says nothing here.")


def _add_simulator(facts: Facts, env: Simulator) -> None:
    """What rollouts show. They also test the optimum that it states, as a run would."""
    keys = np.asarray(bits.random_bits(0, (max(32, _SIMULATED_STEPS // env.horizon), 2)))
    policies = {"uniform_value": env.actions.uniform(), "exploratory_value": env.exploratory}
    errors = []
    for name, policy in policies.items():
        played = jax.device_get(jax.vmap(env.rollout, (0, None))(keys, policy))
        returns = played.rewards.sum(axis=1, dtype=float)
        if not np.isfinite(returns).all():
            raise ValueError(
                "step gave a reward that is not finite, or exploratory no distribution"
            )
        facts[name] = float(returns.mean())
        errors.append(float(returns.std(ddof=1) / np.sqrt(len(returns))))
    # A few of the visited states are enough to catch a broken feature function.
    seen = jax.tree.map(lambda x: x[:16, :: -(-env.horizon // 8)], played.states)
    rows = jax.jit(jax.vmap(jax.vmap(lambda state: env.actions.row(state, np.int32(0)))))(seen)
    if not np.isfinite(rows).all():
        raise ValueError("the features are NaN or infinite in a state that was visited")
    leaves = jax.tree.leaves_with_path(played.states)
    method = "returns" if env.optimal_q is None else "gaps"
    facts |= {
        "state": [
            f"state{jax.tree_util.keystr(k)}: {x.dtype}{list(x.shape[2:])}" for k, x in leaves
        ],
        "actions": env.num_actions,
        "features": env.dim,
        "feature_names": list(env.feature_names),
        "horizon": env.horizon,
        "standard_error": max(errors),
        "terminated": float(played.terminated[:, -1].mean()),
    }
    if env.has_optimum:
        facts |= {"optimal_value": checked_optimal_value(env), "evaluation": method}
    else:
        _skip(facts, "it states no optimum, so runs can measure only returns", "optimal_value")
    facts["notes"].append(f"Values are means of {len(keys):,} episodes. The theory needs a table.")


def _add_bandit(facts: Facts, bandit: Bandit) -> None:
    facts |= {"noise": float(bandit.known.noise), "optimal_value": bandit.optimal_value()}
    _skip(
        facts, "Theorem 4.3 is about MDPs; Section 5 gives a rate without constants", "n1_theorem"
    )
    if isinstance(bandit, DataBandit):
        offered = cast(DataContexts, bandit.known).available
        facts["uniform_value"] = float(bandit.rewards.mean(axis=1, where=offered).mean())
        return _skip(facts, "a bandit on data is not linear", "sigma_min")
    if not isinstance(bandit.known, GaussianContexts):
        return _add_tabular_bandit(facts, bandit)
    # By symmetry Σ is a multiple of I, with trace E min(χ²_d, max_norm²).
    dim, limit = bandit.dim, min(float(bandit.known.max_norm), 1e100) ** 2
    variance = scipy.special.chdtr(dim + 2, limit) + limit * scipy.special.chdtrc(dim, limit) / dim
    facts |= {
        "uniform_value": 0.0,
        "sigma_min_uniform": float(variance),
        "restricted_eigenvalue": {"lower": float(variance), "upper": float(variance)},
    }
    _skip(facts, "an optimal design needs finitely many contexts", "sigma_min")
    facts["notes"] += [
        "V* is averaged over a fixed sample of contexts and θ, and is right to about 0.1%.",
        "The restricted eigenvalue is that of uniform play.",
    ]


def _add_tabular_bandit(facts: Facts, bandit: Bandit) -> None:
    from jsparserl.theory.designs import optimal_design  # loads optax

    rows, dim = bandit.features.reshape(-1, bandit.dim), bandit.dim
    weights = np.repeat(bandit.probabilities / bandit.num_arms, bandit.num_arms)
    facts["uniform_value"] = float(weights @ rows @ bandit.theta)
    if dim > restricted.REFINED_DIM or len(rows) * dim**2 > _COVARIANCE_WORK:
        reason = f"it is slow for {len(rows):,} arms of {dim:,} features"
        return _skip(facts, reason, "sigma_min", "sigma_min_uniform", "restricted_eigenvalue")
    facts["sigma_min_uniform"] = float(covariances.smallest_eigenvalue((rows.T * weights) @ rows))
    try:
        if (len(rows) + 4 * dim) * dim**2 > _DESIGN_WORK:
            raise ValueError(
                "the optimal design is slow at this size; theory.optimal_design finds it"
            )
        design = optimal_design(bandit.features, bandit.probabilities)
    except ValueError as reason:
        _skip(facts, str(reason), "sigma_min")
        played = "uniform play"
    else:
        facts |= {"sigma_min": design.sigma_min, "sigma_min_upper": design.upper}
        weights = np.ravel(bandit.probabilities[:, None] * design.weights)
        played = "the optimal design, which is the exploratory policy"
    lower, upper, _ = restricted.restricted_eigenvalue(
        (rows.T * weights) @ rows, max(1, bandit.sparsity)
    )
    facts["restricted_eigenvalue"] = {"lower": lower, "upper": upper}
    facts["notes"].append(f"The restricted eigenvalue is that of {played}.")
