"""An MDP from the transition table of a Gymnasium environment."""

import warnings
from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.common.tables import call_text
from jsparserl.core.model import MDP
from jsparserl.envs import gymnasium_wrappers as wrappers
from jsparserl.envs.arrays import from_arrays


def from_gymnasium(env: Any, horizon: int | None = None, **options: Any) -> MDP:
    """Reads a tabular Gymnasium environment, such as FrozenLake, CliffWalking or Taxi.

    Features are one-hot. One state is added, last: a sink without reward, which terminated
    episodes enter. `TimeLimit`, `TransformReward` and `ClipReward` are honoured, and any other
    wrapper that can change the problem is refused by name.

    A reward's transform must depend on the reward alone. A wrapper with its own `P` must include in
    it what it does. Wrappers that record, render, check, or relabel each state have no effect.
    Taxi's `fickle_passenger` is not in its table, and is refused.

    Args:
        env: an id, or an environment with `P` and `initial_state_distrib`, itself or on a wrapper.
        horizon: the environment's shortest time limit if left out.
        **options: passed to `gymnasium.make`.

    Returns:
        An MDP with the environment's states and the sink.
    """
    if isinstance(env, str):
        env = _make(env, options)
    elif not hasattr(env, "unwrapped"):
        raise ValueError(f"env must be a Gymnasium id or environment, got {type(env).__name__}")
    elif options:
        raise ValueError("options go with an environment's id, not with an environment")
    core = env.unwrapped
    name = getattr(core.spec, "id", type(core).__name__)
    source, start = wrappers.holder(env, "P"), wrappers.holder(env, "initial_state_distrib")
    if source is None or start is None:
        raise ValueError(
            f"{name} has no transition table (P and initial_state_distrib), which exact regret "
            "needs. FrozenLake, CliffWalking and Taxi have one. Control tasks run as simulators, "
            "through envs.from_gymnax or a name such as gymnax:CartPole-v1."
        )
    if getattr(core, "fickle_passenger", False):
        raise ValueError("fickle_passenger is not in Taxi's transition table, so it is refused")
    if source is core and (replaced := wrappers.replaced_methods(core)):
        warnings.warn(
            f"{type(core).__name__} replaces {' and '.join(replaced)}, and only its table P and "
            "initial_state_distrib are read: whatever they do not show is left out",
            stacklevel=2,
        )
    table, applied = wrappers.apply_wrappers(env, _rows(name, source.P))
    horizon = wrappers.time_limit(env) if horizon is None else horizon
    if horizon is None:
        raise ValueError(f"{name} has no time limit: pass a horizon")

    name = call_text(name, options) if options else name
    for wrapper in applied:
        name = f"{wrapper}({name})"
    return _with_sink(table, start.initial_state_distrib, horizon).named(name)


def _rows(name: str, table: Any) -> wrappers.Table:
    states, actions = len(table), len(table[0])
    if uneven := [x for x in range(states) if len(table[x]) != actions]:
        raise ValueError(
            f"{name}'s table has {actions} actions in state 0 and {len(table[uneven[0]])} in "
            f"state {uneven[0]}: use from_arrays, with available="
        )
    return [[table[x][a] for a in range(actions)] for x in range(states)]


def _with_sink(table: wrappers.Table, initial: Any, horizon: int) -> MDP:
    sink, actions = len(table), len(table[0])
    shape = (sink + 1, actions, max(len(outcomes) for row in table for outcomes in row))
    probabilities, rewards, successors = np.zeros(shape), np.zeros(shape), np.full(shape, sink)
    probabilities[sink, :, 0] = 1
    for x, a in np.ndindex(sink, actions):
        for k, (probability, following, reward, terminated) in enumerate(table[x][a]):
            probabilities[x, a, k], rewards[x, a, k] = probability, reward
            successors[x, a, k] = sink if terminated else following
    initial = np.append(initial, 0)
    return from_arrays(probabilities, rewards, horizon, initial=initial, successors=successors)


def _make(name: str, options: dict[str, Any]) -> Any:
    gymnasium = checks.optional("gymnasium", "gymnasium")
    name = checks.choice("Gymnasium environment", name, gymnasium.registry)
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, TypeError, KeyError, AssertionError) as error:
        raise ValueError(f"Gymnasium cannot make {name} with {options}: {error}") from None
