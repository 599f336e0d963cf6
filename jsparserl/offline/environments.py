"""Logs from environments, and fits back in them, where their true values are known."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks, ties
from jsparserl.common.pytree import Array
from jsparserl.core.bandit.model import Bandit
from jsparserl.core.guards import require_mdp
from jsparserl.core.model import MDP
from jsparserl.core.simulate import rollout
from jsparserl.core.simulator import Simulator
from jsparserl.features.functions import StateFeatures, uniform_over_best
from jsparserl.features.per_action import PerActionTable
from jsparserl.offline.arrays import from_arrays
from jsparserl.offline.columns import check_size
from jsparserl.offline.fit import Fit
from jsparserl.offline.log import Log, state_rows, unnamed


def collect(
    env: Any, episodes: int, policy: Any = None, *, seed: int = 0, state_features: Any = None
) -> Log:
    """Plays episodes, and logs them. The horizon cuts an episode off, and does not terminate it.

    A table's episode terminates in a state from which nothing more can be earned. If some actions
    are not always available, the log says where, and its fit's `act` then needs `available`.

    Args:
        env: a table, a simulator, or a bandit, whose rounds are episodes of one step.
        episodes: how many.
        policy: as for `jsparserl.rollout`; by default the environment's exploratory one. A bandit
            is played uniformly.
        seed: of the episodes.
        state_features: what is logged of a table's states, [S, p] or a DataFrame. By default its
            own `state_features`, or else an indicator for each state. A simulator or a bandit logs
            its features, with those of all actions side by side if they depend on the action.
    """
    episodes = checks.count("episodes", episodes)
    key = jax.random.key(checks.count("seed", seed, least=0, most=2**32 - 1))
    if isinstance(env, Bandit):
        if policy is not None or state_features is not None:
            raise ValueError("a bandit's log takes no `policy` and no `state_features`")
        return _rounds(key, env, episodes)
    describe, names = _columns(env, state_features)
    check_size(episodes * env.horizon, len(names))
    policy = env.exploratory if policy is None else policy
    keys = jax.random.split(key, episodes)
    played = jax.device_get(jax.vmap(lambda key: rollout(key, env, policy))(keys))
    if isinstance(env, Simulator):
        look = jax.jit(jax.vmap(jax.vmap(lambda x: (describe(x), env.actions.allowed(x)))))
        (states, legal), ends = jax.device_get(look(played.states)), played.terminated
    else:
        states, ends = describe[played.states], _is_spent(env)[played.states[:, 1:]]
        legal = np.asarray(env.available)[played.states]
    has_steps = np.asarray(jax.vmap(env.known.has_steps)(played))
    live = (np.cumsum(ends, axis=1) - ends == 0) & has_steps[:, None]
    steps = states[:, :-1], played.actions, played.rewards, states[:, 1:], ends
    states, actions, rewards, following, terminated = (x[live] for x in steps)
    masks = _masks(actions, legal[:, :-1][live], legal[:, 1:][live] | terminated[:, None])
    options: dict[str, Any] = {"episodes": np.nonzero(live)[0], "names": names, **masks}
    return from_arrays(states, actions, rewards, following, terminated, autoreset=False, **options)


def as_policy(fit: Fit, env: Any, state_features: Any = None) -> Any:
    """A fit's greedy policy, to play or evaluate in the environment that `collect` logged.

    Args:
        fit: with a horizon of at least the environment's, or with a discount alone.
        env: a table or a simulator.
        state_features: as for `collect`.

    Returns:
        For a table, probabilities [H, S, A]; for a simulator, a function (stage, state) -> [A].
    """
    describe, names = _columns(env, state_features)
    if names != fit.names or not np.isin(fit.labels, np.arange(env.num_actions)).all():
        raise ValueError("this fit's features or actions are not those that `collect` logs here")
    if (fit.settings["horizon"] or env.horizon) < env.horizon:
        raise ValueError(f"this fit acts for fewer steps than the horizon of {env.horizon}")
    if not isinstance(env, Simulator):
        rules, rows = np.zeros((env.horizon, *env.available.shape)), fit._encode(describe)
        available = np.asarray(env.available)
        known = available[:, fit.labels]
        is_lost: Any = ~known.any(axis=1, keepdims=True)  # none of the log's actions is available
        for stage, rule in enumerate(fit._rules(rows, range(env.horizon), known | is_lost)):
            rules[stage][:, fit.labels] = rule
        return np.where(is_lost[None], ties.uniform_over(available)[None], rules)

    def policy(stage: Any, state: Any) -> Any:
        legal = env.actions.allowed(state)
        known = legal[fit.labels]
        with jax.default_matmul_precision("highest"):
            row = describe(state)[None, fit._needed]
            (q,), allowed = fit._q_values(row, [stage]), fit._allowed(row, stage, known[None])
        best = uniform_over_best(jnp.where(allowed, q, jnp.finfo(q.dtype).min / 4)[0])
        rule = jnp.zeros(env.num_actions).at[fit.labels].set(best)
        return jnp.where(known.any(), rule, ties.uniform_over(legal))

    return policy


def _masks(actions: np.ndarray, now: np.ndarray, then: np.ndarray) -> dict[str, Any]:
    """What was available before and after each step, unless the logged actions always were."""
    logged = np.unique(actions)
    if now[:, logged].all() and then[:, logged].all():
        return {}
    is_lost = ~then[:, logged].any(axis=1, keepdims=True)  # the log knows nothing of such a state
    return {"available": now, "next_available": then | is_lost}


def _rounds(key: Array, bandit: Bandit, rounds: int) -> Log:
    blocks, width = bandit.known.blocks
    shown = 1 if blocks > 1 else bandit.num_arms  # arms with their own weights share one row
    check_size(rounds, shown * width)
    keys = jax.random.split(key, 1 + rounds)
    theta = bandit.draw_theta(keys[0])

    def play(key: Array) -> tuple[Array, ...]:
        drawing, acting, paying = jax.random.split(key, 3)
        context = bandit.known.draw(drawing)
        arm = jax.random.categorical(acting, jnp.log(context.available.astype(float)))
        noise = bandit.added_noise * jax.random.normal(paying)
        reward = bandit.means(context, theta)[arm] + noise
        return context.vectors[:shown].ravel(), arm, reward, context.available

    rows, arms, rewards, legal = jax.device_get(jax.jit(jax.vmap(play))(keys[1:]))
    names = [f"x{j}" + f"[{arm}]" * (shown > 1) for arm in range(shown) for j in range(width)]
    masks = _masks(arms, legal, np.ones_like(legal))
    return from_arrays(rows, arms, rewards, rows, np.ones(rounds, bool), names=names, **masks)


def _columns(env: Any, state_features: Any) -> tuple[Any, list[str]]:
    """What is logged of a state, as a function or a table [S, p], and its names."""
    if isinstance(env, Simulator):
        if state_features is not None:
            raise ValueError("a simulator logs its own features: leave `state_features` out")
        features, actions = env.actions, range(env.num_actions)
        if isinstance(features, StateFeatures):
            names = list(features.given_names or (x.name for x in unnamed(features.width - 1)))
            return lambda state: features.row(state, jnp.int32(0))[1:], names
        names = [f"{name}[{action}]" for action in actions for name in env.feature_names]
        return lambda x: jnp.concatenate([features.row(x, jnp.int32(a)) for a in actions]), names
    listed = require_mdp(env).known.require_tabular("a log")
    if state_features is None and isinstance(listed, PerActionTable):
        return np.asarray(listed.state_features), list(listed.names)
    if state_features is None:
        check_size(env.num_states, env.num_states)
        return np.eye(env.num_states), [f"state {x}" for x in range(env.num_states)]
    table = state_rows("state_features", state_features)
    if len(table) != env.num_states:
        raise ValueError(f"state_features must have S = {env.num_states} rows, got {len(table)}")
    default = [feature.name for feature in unnamed(table.shape[1])]
    return table, list(map(str, getattr(state_features, "columns", default)))


def _is_spent(mdp: MDP) -> np.ndarray:
    """The states from which no reward can be reached, [S]."""
    outcomes, available = mdp.outcomes, np.asarray(mdp.available)
    possible = (np.asarray(outcomes.probabilities) > 0) & available[..., None]
    successors = np.arange(mdp.num_states) if outcomes.successors is None else outcomes.successors
    spent = ~np.any((np.asarray(mdp.rewards) != 0) & available, axis=1)
    while (leaks := spent & np.any(possible & ~spent[successors], axis=(1, 2))).any():
        spent &= ~leaks
    return spent
