"""The adapters' constructors. Each imports its library only when it is called."""

from typing import Any

from jsparserl.common import checks
from jsparserl.mdp.model import MDP


def to_gymnasium(mdp: MDP, *, observation: str = "index", with_time: bool = False) -> Any:
    """An MDP with tabular actions as a `gymnasium.Env`.

    Every episode is H steps long and ends as `terminated`, since no reward follows. An action
    that the state lacks is replaced by one that it has, drawn uniformly. `info` holds `state`,
    `time` and `action_mask`.

    Args:
        observation: "index" for the state's number, "one-hot" for a vector [S], or "features"
            for φ of all the state's actions, flattened to [A·d].
        with_time: also show the steps taken, on which optimal play can depend. An index becomes
            the pair (state, time), and a vector gains the entry time/H.
    """
    checks.optional("gymnasium", "gymnasium")
    from jsparserl.interop.gymnasium_env import MDPEnv

    return MDPEnv(mdp, observation, with_time)


def to_gymnasium_vector(
    mdp: MDP,
    num_envs: int,
    *,
    observation: str = "index",
    with_time: bool = False,
    autoreset_mode: Any = "NextStep",
) -> Any:
    """Copies of `to_gymnasium`'s environment as a `gymnasium.vector.VectorEnv`, stepped at once.

    The copies are independent, and draw from one generator that `reset(seed=)` seeds.

    Args:
        num_envs: the number of copies.
        observation: as for `to_gymnasium`.
        with_time: as for `to_gymnasium`.
        autoreset_mode: "NextStep", "SameStep", "Disabled", or a `gymnasium.vector.AutoresetMode`.
    """
    checks.optional("gymnasium", "gymnasium")
    from jsparserl.interop.gymnasium_vector import MDPVectorEnv

    return MDPVectorEnv(mdp, num_envs, observation, with_time, autoreset_mode)


def to_gymnax(mdp: MDP, *, observation: str = "index", with_time: bool = False) -> tuple[Any, Any]:
    """An MDP with tabular actions as gymnax's `(env, params)`, for use under `jit` and `vmap`.

    It behaves as `to_gymnasium`'s environment does, with gymnax's reset in the same step. The MDP
    is `params.mdp`, so others of its shape and horizon can be swapped in or vmapped over. An action
    outside 0…A−1 cannot raise under `jit`: its reward is NaN.

    Args:
        observation: as for `to_gymnasium`.
        with_time: as for `to_gymnasium`.
    """
    checks.optional("gymnax", "gymnax")
    from jsparserl.interop.gymnax_env import MDPEnvironment

    env = MDPEnvironment(mdp, observation, with_time)
    return env, env.default_params
