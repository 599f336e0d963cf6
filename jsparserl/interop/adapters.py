"""The adapters' constructors. Each imports its library only when it is called."""

from typing import Any

from jsparserl.common import checks
from jsparserl.core.model import MDP
from jsparserl.core.simulator import Simulator


def to_gymnasium(
    mdp: MDP | Simulator,
    *,
    observation: Any = None,
    with_time: bool = False,
    render_mode: None = None,
) -> Any:
    """An MDP with tabular actions, or a simulator, as a `gymnasium.Env`.

    An MDP's episode is H steps long and ends as `terminated`, since no reward follows. An action
    that the state lacks is replaced by one that it has, drawn uniformly. `info` holds `state`,
    `time` and `action_mask`. An action outside 0…A−1, or a step outside an episode, raises a
    `ValueError`. Rewards are the realised ones.

    A simulator's episode is `terminated` when its `step` says so, or else `truncated` after H
    steps. `info` holds `time`, and `env.unwrapped.state` is the state that its policies take.

    Args:
        mdp: the MDP or simulator.
        observation: for an MDP, "index" (the default) for the state's number, or "one-hot" for a
            vector [S]. For a simulator, "state" (the default) for its numbers as one vector, or a
            function of the state. For both, "features": φ of all the state's actions, flattened
            to [A·d], or the `state_features` [p]. Vectors are float32.
        with_time: also show the steps taken, on which optimal play can depend. An index becomes
            the pair (state, time), and a vector gains the entry time/H.
        render_mode: only None, which `gymnasium.make` may pass. Nothing is drawn.
    """
    _check_no_rendering(render_mode)
    checks.optional("gymnasium", "gymnasium")
    from jsparserl.interop.gymnasium_env import MDPEnv

    return MDPEnv(mdp, observation, with_time)


def to_gymnasium_vector(
    mdp: MDP | Simulator,
    num_envs: int,
    *,
    observation: Any = None,
    with_time: bool = False,
    autoreset_mode: Any = "NextStep",
    render_mode: None = None,
) -> Any:
    """Copies of `to_gymnasium`'s environment as a `gymnasium.vector.VectorEnv`, stepped at once.

    The copies are independent, and draw from one generator that `reset(seed=)` seeds. Copy i
    therefore does not repeat a single environment with the seed `seed + i`, as it does in
    `gymnasium.make_vec(env.spec, n, "sync")`.

    Args:
        mdp: the MDP or simulator.
        num_envs: the number of copies.
        observation: as for `to_gymnasium`.
        with_time: as for `to_gymnasium`.
        autoreset_mode: "NextStep", "SameStep", "Disabled", or a `gymnasium.vector.AutoresetMode`.
            "NextStep" ignores the action that follows an ending, and returns a first observation
            and the reward 0. "SameStep" returns a first observation at once, and the last one in
            `info["final_obs"]`. With "Disabled", call `reset(options={"reset_mask": ended})`.
        render_mode: as for `to_gymnasium`.
    """
    _check_no_rendering(render_mode)
    checks.optional("gymnasium", "gymnasium")
    from jsparserl.interop.gymnasium_vector import MDPVectorEnv

    return MDPVectorEnv(mdp, num_envs, observation, with_time, autoreset_mode)


def to_gymnax(
    mdp: MDP | Simulator, *, observation: Any = None, with_time: bool = False
) -> tuple[Any, Any]:
    """An MDP with tabular actions, or a simulator, as gymnax's `(env, params)`.

    It behaves as `to_gymnasium`'s environment does, with gymnax's reset in the same step. The MDP
    is `params.mdp`, so others of its shape and horizon can be swapped in or vmapped over. An action
    outside 0…A−1 cannot raise under `jit`: its reward is NaN. Rewards are float32, also under x64,
    as gymnax's wrappers expect. An episode's last observation is in `info["final_observation"]`.
    What Gymnasium's `info` holds is here `state.time`, `state.index` and
    `env.action_mask(state, params)`.

    Args:
        mdp: the MDP or simulator.
        observation: as for `to_gymnasium`.
        with_time: as for `to_gymnasium`.
    """
    checks.optional("gymnax", "gymnax")
    from jsparserl.interop.gymnax_env import MDPEnvironment, SimulatorEnvironment

    kind = SimulatorEnvironment if isinstance(mdp, Simulator) else MDPEnvironment
    env = kind(mdp, observation, with_time)
    return env, env.default_params


def _check_no_rendering(render_mode: Any) -> None:
    if render_mode is not None:
        raise ValueError(f"nothing is drawn, so render_mode must be None, got {render_mode!r}")
