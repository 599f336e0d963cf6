"""From an environment and an agent to a simulation: oracles, sampler, precision and size."""

import inspect
from typing import Any

import jax
import numpy as np

from jsparserl.agents.bandits.protocol import BanditAgent
from jsparserl.agents.protocol import Agent, Needs, Until
from jsparserl.common import bits, checks, user_code
from jsparserl.common.pytree import enable_x64, total_bytes
from jsparserl.core.bandit.model import Bandit
from jsparserl.core.environment import Environment
from jsparserl.core.simulator import Simulator
from jsparserl.runs.kinds import Finite, Simulated
from jsparserl.runs.oracles import consult
from jsparserl.runs.phases import PhaseLoop, World
from jsparserl.runs.simulation import HEAVY_BYTES, Request, Simulation, choose_precision, describe

_MOST_PHASES = 2**31 - 1
_MANY_PHASES = 200


def simulate(env: Any, agent: Any, request: Request) -> Simulation:
    """Checks that they suit each other, and settles every choice. No loop is compiled."""
    if request.rollouts and not isinstance(env, Simulator):
        raise ValueError("rollouts is for simulators. This environment is evaluated exactly.")
    if isinstance(env, Bandit):
        from jsparserl.runs.bandit_setup import simulate_bandit  # MDPs need not wait for it

        with user_code.tracing(user_code.version_of(agent)):
            return simulate_bandit(env, agent, request)
    _check_kinds(env, agent)
    kind = (Simulated if isinstance(env, Simulator) else Finite)(env, request)
    with user_code.tracing(user_code.version_of(agent) or kind.version):
        return _set_up(kind, agent, request)


def _set_up(kind: Finite | Simulated, agent: Agent, request: Request) -> Simulation:
    env, episodes, name = kind.env, request.episodes, type(agent).__name__
    steps = checks.count("episodes × horizon", episodes * env.horizon, most=2**62)
    try:
        oracles = consult(env, agent.oracles)
    except ValueError as error:
        raise ValueError(f"{name} cannot run here: {error}") from None
    prepared = agent.prepare(env.known, {} if kind.family else oracles, episodes)
    needs = _checked(prepared.needs(env.known, episodes), name)
    with enable_x64(True):
        state, policy, asked = jax.eval_shape(_first_plan, prepared, env, oracles)

    longest = min(needs.longest or episodes, episodes)
    kept = np.minimum(np.atleast_1d(longest if needs.kept is None else needs.kept), longest)
    history = None
    if needs.cumulative:
        history = min(episodes, int(np.broadcast_to(kept, max(len(kept), needs.phases)).sum()))
    plan = kind.plan(needs._replace(longest=longest, kept=int(kept.max())), policy, asked, history)
    precision = choose_precision(
        request.precision,
        impossible={**plan.impossible, "2³¹ steps or more": steps >= 2**31},
        unreliable={f"{name} with these settings": needs.float64, **plan.unreliable},
    )
    own_state = max(0, total_bytes(state) - total_bytes(env.known))
    size = plan.bytes_per_seed + 3 * own_state + needs.memory
    searches = isinstance(asked, Until) and needs.phases > 1
    loop = PhaseLoop(
        *PhaseLoop.shared_fields(prepared, request),
        heavy=plan.heavy or (needs.phases > _MANY_PHASES and own_state > HEAVY_BYTES),
        world=None if kind.family else World(env, plan.evaluator, oracles),
        phases=np.asarray(needs.phases),
        longest=np.asarray(longest),
        kept=kept,
        collect=plan.collect,
        family=kind.family,
        updates=min(needs.phases - 1 - searches, 2),
        opens_with_search=searches,
        history=None if history is None else history * (not env.known.is_tabular),
    )
    settings = describe(env, kind.name, kind.fingerprint, prepared, plan.collect.sampler)
    settings |= {"oracles": list(agent.oracles), **plan.settings}
    work = size * max(1, needs.phases - 1) * plan.passes + plan.work
    reason, float64 = precision
    return Simulation(
        loop,
        reason,
        float64,
        size,
        work,
        plan.optimal_value,
        settings,
        smallest_batch=plan.smallest_batch,
    )


def _check_kinds(env: Any, agent: Any) -> None:
    if not isinstance(env, Environment) and not takes_a_key(env):
        raise ValueError(
            "the environment must come from jsparserl.envs, or be a function from a key to an MDP; "
            f"got {type(env).__name__}. To run your own reset and step, pass them to "
            "jsparserl.envs.from_functions."
        )
    if isinstance(agent, BanditAgent):
        raise ValueError(
            f"{agent!r} cannot run on an MDP or a family: bandit agents learn unknown rewards "
            "and do not plan over states. Use an MDP agent such as LassoFQI, or a bandit such "
            "as envs.gaussian_bandit()."
        )
    if not isinstance(agent, Agent):
        raise ValueError(f"{agent!r} cannot run on an MDP: it is not an instance of agents.Agent")


def takes_a_key(family: Any) -> bool:
    """Whether it can be a family, unlike a bare `step`."""
    try:
        inspect.signature(family).bind(None)
    except TypeError:
        return False
    return True


def _first_plan(agent: Agent, env: Any, oracles: dict[str, Any]) -> tuple[Any, ...]:
    """An agent's first state, policy and length, for their shapes."""
    state = agent.init(bits.as_key(0), env.known, oracles, jax.numpy.asarray(1))
    policy, asked = agent.plan(bits.as_key(0), state)
    return state, jax.tree.leaves(env.known.playable(policy)), asked


def _checked(needs: Needs, agent: str) -> Needs:
    if needs.phases > _MOST_PHASES:
        raise ValueError(
            f"{agent} would play {needs.phases:,} phases one by one, and the limit is "
            f"{_MOST_PHASES:,}. Use fewer episodes, or an agent that plays in long phases."
        )
    checks.count(f"{agent}'s phases", needs.phases)
    checks.count(f"{agent}'s unused_folds", needs.unused_folds, least=0, most=needs.folds)
    if needs.data not in ("counts", "episodes", None):
        raise ValueError(f"{agent} must need 'counts', 'episodes' or None, got {needs.data!r}")
    if needs.cumulative and (needs.data != "counts" or needs.folds != 1):
        raise ValueError(f"{agent} needs cumulative data, which are 'counts' in one fold")
    if np.ndim(needs.kept) and len(needs.kept) < needs.phases:
        raise ValueError(f"{agent}'s kept must be one number, or one for each phase")
    return needs
