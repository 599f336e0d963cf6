"""An MDP from the transition table of a Gymnasium environment."""

from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.common.tables import call_text
from jsparserl.envs.arrays import from_arrays
from jsparserl.mdp.model import MDP


def from_gymnasium(env: Any, horizon: int | None = None, **options: Any) -> MDP:
    """Reads a tabular Gymnasium environment, such as FrozenLake, CliffWalking or Taxi.

    Features are one-hot. One state is added, last: a sink without reward, which terminated
    episodes enter. Of an environment object the table is read and the wrappers are not.

    Args:
        env: an id, or an environment with a table `P`.
        horizon: the environment's own time limit if left out.
        **options: passed to `gymnasium.make`.
    """
    if isinstance(env, str):
        env = _make(env, options)
    elif not hasattr(env, "unwrapped"):
        raise ValueError(f"env must be a Gymnasium id or environment, got {type(env).__name__}")
    elif options:
        raise ValueError("options go with an environment's id, not with an environment")
    name, core = getattr(env.spec, "id", type(env.unwrapped).__name__), env.unwrapped
    if not hasattr(core, "P") or not hasattr(core, "initial_state_distrib"):
        raise ValueError(
            f"{name} has no transition table (P and initial_state_distrib), which exact regret "
            "needs. FrozenLake, CliffWalking and Taxi have one."
        )
    if getattr(core, "fickle_passenger", False):
        raise ValueError("fickle_passenger is not in Taxi's transition table, so it is refused")
    horizon = getattr(env.spec, "max_episode_steps", None) if horizon is None else horizon
    if horizon is None:
        raise ValueError(f"{name} has no time limit: pass a horizon")

    sink, actions = len(core.P), len(core.P[0])
    if uneven := [x for x in range(sink) if len(core.P[x]) != actions]:
        raise ValueError(
            f"{name}'s table has {actions} actions in state 0 and {len(core.P[uneven[0]])} in "
            f"state {uneven[0]}: use from_arrays, with available="
        )
    width = max(len(core.P[x][a]) for x in range(sink) for a in range(actions))
    shape = (sink + 1, actions, width)
    probabilities, rewards, successors = np.zeros(shape), np.zeros(shape), np.full(shape, sink)
    probabilities[sink, :, 0] = 1
    for x, a in np.ndindex(sink, actions):
        for k, (probability, following, reward, terminated) in enumerate(core.P[x][a]):
            probabilities[x, a, k], rewards[x, a, k] = probability, reward
            successors[x, a, k] = sink if terminated else following
    initial = np.append(core.initial_state_distrib, 0)
    mdp = from_arrays(probabilities, rewards, horizon, initial=initial, successors=successors)
    return mdp.named(call_text(name, options) if options else name)


def _make(name: str, options: dict[str, Any]) -> Any:
    gymnasium = checks.optional("gymnasium", "gymnasium")
    name = checks.choice("Gymnasium environment", name, gymnasium.registry)
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, TypeError, KeyError, AssertionError) as error:
        raise ValueError(f"Gymnasium cannot make {name} with {options}: {error}") from None
