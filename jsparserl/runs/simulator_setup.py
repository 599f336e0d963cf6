"""From a simulator and an agent to a simulation: evaluator, data, precision and size."""

from typing import Any

import jax
import numpy as np

from jsparserl.agents.protocol import Agent, Needs, Until
from jsparserl.common import bits, checks
from jsparserl.common.functions import has_users_functions, retraced
from jsparserl.common.pytree import enable_x64, total_bytes
from jsparserl.core.simulator import Simulator
from jsparserl.runs.collect import Collector, PlayedSteps, PlayedTrajectories
from jsparserl.runs.evaluation.optimum import checked_optimal_value
from jsparserl.runs.evaluation.rollouts import RolloutEvaluator
from jsparserl.runs.fingerprints import fingerprint, traced_code
from jsparserl.runs.mdp_setup import first_plan, is_heavy, prepared_with_needs
from jsparserl.runs.oracles import consult
from jsparserl.runs.phases import PhaseLoop, World
from jsparserl.runs.simulation import Request, Simulation, choose_precision, describe

# In one fit. XLA's older CPU emitters compile sooner, but may compute these as scalar code.
_MANY_FEATURES = 2**19


def simulate_simulator(env: Simulator, agent: Agent, request: Request) -> Simulation:
    """Sets up the phase loop for an environment that is given by functions."""
    name, env, episodes = env.name, retraced(env), request.episodes
    if request.metric == "regret" and not env.has_optimum:
        raise ValueError(
            "regret is measured against the optimum, and this simulator has neither optimal_q nor "
            "optimal_value. Give one to from_functions, or use jsparserl.estimate_return, which "
            'needs none; in a study, that is metric = "return".'
        )
    if request.sampler == "counts":
        raise ValueError("sampler='counts' needs a tabular MDP, and this is a simulator")
    steps = checks.count("episodes × horizon", episodes * env.horizon, most=2**62)
    try:
        oracles = consult(env, agent.oracles)
    except ValueError as error:
        raise ValueError(f"{type(agent).__name__} cannot run here: {error}") from None
    prepared, needs = prepared_with_needs(agent, env.known, oracles, episodes)
    precision = choose_precision(
        request.precision,
        impossible={"2³¹ steps or more": steps >= 2**31},
        unreliable={f"{type(agent).__name__} with these settings": needs.float64},
    )
    identity = fingerprint((_code(env, False), env.horizon, env.num_actions, env))
    # Tracing the functions once shows whether the whole loop has to be traced again.
    token = fingerprint(_code(env, precision[1], env.exploratory))
    env = retraced(env, token)
    shared = PhaseLoop.shared_fields(prepared, request)
    if has_users_functions(env):
        shared = *shared[:3], (shared[3], token)
    collect = _collector(needs, episodes)
    with enable_x64(precision[1]):
        state, _, asked = jax.eval_shape(first_plan, shared[0], env, oracles)
        start = jax.eval_shape(env.reset, bits.key_bits(0))
    # Sizes are counted as in float64.
    own_state, state_bytes = (total_bytes(x) * (1 if precision[1] else 2) for x in (state, start))
    if isinstance(asked, Until):
        raise ValueError(f"{type(agent).__name__} searches for a state, so it needs a finite MDP")

    # A fold's features are stored while it is fitted; those of all actions never are.
    rows = collect.width * env.horizon
    size = collect.drawn_folds * rows * (3 * state_bytes + 64) + 3 * own_state + needs.memory
    size += 2 * 8 * rows * env.actions.width + 64 * env.horizon * env.dim
    checks.fits_memory(
        f"one seed's {collect.drawn_folds * rows:,} transitions and their features",
        size * (1 if precision[1] else 0.5),
        "In a simulator every exploring episode is played and kept: lower explore_episodes.",
    )
    method = "gaps" if request.metric == "regret" and env.optimal_q is not None else "returns"
    rollouts = request.rollouts or _default_rollouts(needs, episodes)
    size += rollouts * (3 * state_bytes + 16 * env.horizon + 8 * env.num_actions * 64)
    loop = PhaseLoop(
        *shared,
        heavy=is_heavy(needs, own_state) or rows * env.actions.width >= _MANY_FEATURES,
        world=World(env, RolloutEvaluator(rollouts, method, request.metric), oracles),
        phases=np.asarray(needs.phases),
        longest=np.asarray(min(needs.longest or episodes, episodes) if collect.width else episodes),
        collect=collect,
        family=None,
        updates=min(needs.phases - 1, 2),
        opens_with_search=False,
    )
    settings = describe(env, name, identity, prepared, collect.sampler)
    settings |= {"oracles": list(agent.oracles), "evaluation": method, "rollouts": rollouts}
    work = size * max(1, needs.phases - 1) * env.horizon
    with jax.core.eval_context(), enable_x64(precision[1]):
        optimal_value = checked_optimal_value(env)
    return Simulation(loop, *precision, size, work, optimal_value, settings, smallest_batch=1)


def _collector(needs: Needs, episodes: int) -> Collector:
    folds = needs.folds, needs.folds - needs.unused_folds
    if needs.data is None or needs.phases == 1 or folds[1] == 0:
        return Collector()
    longest = min(needs.kept or episodes, needs.longest or episodes, episodes)
    kind = PlayedTrajectories if needs.data == "episodes" else PlayedSteps
    return kind(*folds, -(-longest // needs.folds))


def _default_rollouts(needs: Needs, episodes: int) -> int:
    """The errors of many phases average out, so each needs few."""
    return 2 if needs.phases >= episodes else 256 if needs.phases <= 200 else 16


def _code(env: Simulator, float64: bool, policy: Any = None) -> np.ndarray:
    """What the user's functions compute now, with their constants, as bytes."""

    def everything(env: Simulator, policy: Any, key: Any, stage: Any, action: Any) -> Any:
        state = env.reset(key).state
        rules = [x and x(stage, state) for x in (env.optimal_q, policy)]
        return (
            env.transition(bits.as_key(key), state, action),
            env.actions.row(state, action),
            rules,
        )

    code, zero = "", np.int32(0)
    if has_users_functions(env):
        with jax.core.eval_context(), enable_x64(float64):
            arguments = *retraced((env, policy)), bits.key_bits(0), zero, zero
            try:
                code = traced_code(jax.jit(everything).trace(*arguments))
            except TypeError as error:
                raise ValueError(
                    f"the simulator's functions fail in float{64 if float64 else 32}, which this "
                    "run needs. Write their numbers as 0.0 or with dtype=float, and not with a "
                    "fixed dtype, and turn NumPy arrays that a jitted function reads into JAX's. "
                    f"JAX says: {error}"
                ) from error
    return np.frombuffer(code.encode(), np.uint8)
