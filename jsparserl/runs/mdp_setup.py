"""From an MDP and an agent to a simulation: oracles, sampler, precision and size."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jsparserl.agents.protocol import Agent, Needs, Until
from jsparserl.common import bits, checks
from jsparserl.common.pytree import Array, enable_x64, in_float64, total_bytes
from jsparserl.evaluation.cumulative import padded
from jsparserl.mdp.model import MDP
from jsparserl.mdp.planning import exact_optimum
from jsparserl.runs.collect import Collector
from jsparserl.runs.fingerprints import fingerprint, plain_values
from jsparserl.runs.oracles import consult
from jsparserl.runs.phases import Inputs, PhaseLoop, World
from jsparserl.runs.recorders import as_recorders
from jsparserl.runs.simulation import Parameters, Request, Simulation, choose_float64

_MOST_PHASES = 2**31 - 1
_FLOAT32_OFFSET = 8  # the rewards' size over their range

# Jitted once, so that equal collectors share a trace.
_collected = jax.jit(Collector.__call__, static_argnums=0)


def simulate_mdp(env: MDP | Callable[[Array], MDP], agent: Agent, request: Request) -> Simulation:
    """Sets up the phase loop for an MDP, or for a family that draws one from each seed's key."""
    if not isinstance(agent, Agent):
        raise ValueError(f"{agent!r} cannot run on an MDP: it is not an instance of agents.Agent")
    family, episodes = None if isinstance(env, MDP) else env, request.episodes
    mdp = jax.device_get(env).named(env.name) if isinstance(env, MDP) else _member(env)
    oracles = consult(mdp, agent.oracles)
    prepared = agent.prepare(mdp.known, {} if family else oracles, episodes)
    needs = prepared.needs(mdp.known, episodes)
    _check_needs(needs, type(agent).__name__)

    parameters = Parameters.of(prepared)
    with enable_x64(True):
        state, policy, asked = jax.eval_shape(_first_plan, parameters, mdp, oracles)
    stationary = mdp.known.actions.is_stationary(policy)
    collect = Collector.choose(
        mdp, needs, episodes, request.sampler, stationary=stationary, shared=family is None
    )
    float64 = choose_float64(
        request.precision,
        {
            "sampled counts": collect.sampler == "counts",
            "2³¹ steps or more": episodes * mdp.horizon >= 2**31,
            "a family of MDPs, each solved as it is drawn": family is not None,
        },
    ) or (request.precision == "auto" and (needs.float64 or _rewards_are_fine_grained(mdp)))
    checks.count("episodes × horizon", episodes * mdp.horizon, most=2**62)
    policy_bytes = total_bytes(policy) * (mdp.horizon if stationary else 1)
    checks.fits_memory("planning over this horizon", 4 * policy_bytes)

    solved = exact_optimum(mdp)
    inputs = Inputs(
        None if family else World(mdp, solved.advantages, oracles),
        parameters,
        np.asarray(episodes),
        np.asarray(needs.phases),
        np.asarray(min(needs.longest or episodes, episodes) if collect.form else episodes),
        padded(request.checkpoints),
    )
    with enable_x64(True):
        data = _collected.eval_shape(collect, bits.as_key(0), mdp, policy, inputs.episodes)
    own_state = max(0, total_bytes(state) - total_bytes(mdp.known))
    doubles = 2 * total_bytes(data) + 3 * own_state + 4 * policy_bytes + 256 * mdp.dim
    if not mdp.known.is_tabular:
        # Each transition is a row of its own: its words, its draws and a working set's columns.
        rows = collect.drawn_folds * collect.width * mdp.horizon
        doubles += total_bytes(data) + rows * (192 + 16 * math.isqrt(mdp.dim))
    settings = {
        "environment": mdp.name if family is None else f"family of {mdp.name.split('(')[0]}",
        "fingerprint": fingerprint((mdp, mdp.horizon, family is None)),
        "sizes": mdp.sizes(),
        "parameters": plain_values(vars(prepared)),
        "oracles": list(agent.oracles),
        "sampler": collect.sampler,
    }
    searches = isinstance(asked, Until) and needs.phases > 1
    updates = min(needs.phases - 1 - searches, 2)
    return Simulation(
        PhaseLoop(collect, updates, as_recorders(request.record), family, searches),
        inputs,
        float64,
        doubles // (2 - float64) + needs.memory + (3 * total_bytes(mdp) if family else 0),
        float(solved.value),
        settings,
    )


def _rewards_are_fine_grained(mdp: MDP) -> bool:
    """Whether the rewards' differences are so small beside their size that float32 blurs them."""
    if not mdp.known.is_tabular:
        return False
    rewards = mdp.rewards[mdp.available]
    return bool(0 < _FLOAT32_OFFSET * np.ptp(rewards) < np.abs(rewards).max())


def _member(family: Any) -> MDP:
    """One member on the host, so that its values can be checked and its shapes read."""
    mdp, name = in_float64(
        lambda: ((member := family(bits.as_key(0))), getattr(member, "name", ""))
    )
    if not isinstance(mdp, MDP):
        raise ValueError(
            f"a family must map a key to an MDP, but this one gave {type(mdp).__name__}"
        )
    return mdp.named(name)


def _first_plan(parameters: Parameters, mdp: MDP, oracles: dict[str, Any]) -> tuple[Any, ...]:
    agent, key = parameters.agent(), bits.as_key(0)
    state = agent.init(key, mdp.known, oracles, jax.numpy.asarray(1))
    policy, asked = agent.plan(key, state)
    policy = jax.tree.map(jax.numpy.asarray, policy)
    return state, mdp.known.actions.checked(policy, mdp.horizon), asked


def _check_needs(needs: Needs, agent: str) -> None:
    if needs.phases > _MOST_PHASES:
        raise ValueError(
            f"{agent} would play {needs.phases:,} phases one by one, and the limit is "
            f"{_MOST_PHASES:,}. Use fewer episodes, or an agent that plays in long phases."
        )
    checks.count(f"{agent}'s phases", needs.phases)
    checks.count(f"{agent}'s unused_folds", needs.unused_folds, least=0, most=needs.folds)
    if needs.data not in ("counts", "episodes", None):
        raise ValueError(f"{agent} must need 'counts', 'episodes' or None, got {needs.data!r}")
