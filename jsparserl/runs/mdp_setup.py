"""From an MDP and an agent to a simulation: oracles, sampler, precision and size."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jsparserl.agents.protocol import Agent, Needs, Until
from jsparserl.common import bits, checks
from jsparserl.common.parameters import Parameters
from jsparserl.common.pytree import Array, enable_x64, in_float64, total_bytes
from jsparserl.core.model import MDP, Known
from jsparserl.core.planning import exactly
from jsparserl.core.sampling import cells
from jsparserl.features.structured.sets import StructuredFeatures
from jsparserl.runs.collect import Collector, choose_collector
from jsparserl.runs.evaluation.exact import in_float32_range, survey
from jsparserl.runs.fingerprints import fingerprint
from jsparserl.runs.oracles import consult
from jsparserl.runs.phases import PhaseLoop, World
from jsparserl.runs.simulation import HEAVY_BYTES, Request, Simulation, choose_precision, describe

_MOST_PHASES = 2**31 - 1
_MANY_PHASES = 200
_STEP_WORK = 32  # a simulated step takes about as long as touching so many bytes


def simulate_mdp(env: MDP | Callable[[Array], MDP], agent: Agent, request: Request) -> Simulation:
    """Sets up the phase loop for an MDP, or for a family that draws one from each seed's key."""
    family, episodes = None if isinstance(env, MDP) else env, request.episodes
    mdp = jax.tree.map(np.asarray, env).named(env.name) if isinstance(env, MDP) else _member(env)
    steps = checks.count("episodes × horizon", episodes * mdp.horizon, most=2**62)
    oracles = consult(mdp, agent.oracles)
    prepared, needs = prepared_with_needs(agent, mdp.known, {} if family else oracles, episodes)

    shared = PhaseLoop.shared_fields(prepared, request, family)
    with enable_x64(True):
        state, policy, asked = jax.eval_shape(first_plan, shared[0], mdp, oracles)
    stationary = mdp.known.actions.is_stationary(policy)
    collect = choose_collector(
        mdp, needs, episodes, request.sampler, stationary=stationary, shared=family is None
    )
    policy_bytes = total_bytes(policy) * (mdp.horizon if stationary else 1)
    checks.fits_memory("planning over this horizon", 4 * policy_bytes)
    solved = exactly(survey, mdp, np.asarray(float(episodes)))
    precision = choose_precision(
        request.precision,
        impossible={
            "sampled counts": collect.sampler == "counts",
            "2³¹ steps or more": steps >= 2**31,
            "a family of MDPs, each solved as it is drawn": family is not None,
        },
        unreliable={
            f"{type(agent).__name__} with these settings": needs.float64,
            "gaps between actions this small beside the values": not solved.suits_float32,
            "features of this size": not in_float32_range(mdp.known.actions.feature_sizes()),
        },
    )

    longest = min(needs.longest or episodes, episodes) if collect.drawn_folds else episodes
    searches = isinstance(asked, Until) and needs.phases > 1
    own_state = max(0, total_bytes(state) - total_bytes(mdp.known))
    loop = PhaseLoop(
        *shared,
        heavy=is_heavy(needs, own_state),
        world=None if family else World(mdp, solved.evaluator, oracles),
        phases=np.asarray(needs.phases),
        longest=np.asarray(longest),
        collect=collect,
        family=family,
        updates=min(needs.phases - 1 - searches, 2),
        opens_with_search=searches,
    )
    size = _data_bytes(mdp, collect) + 3 * own_state + 4 * policy_bytes + 256 * mdp.dim
    size += needs.memory + (3 * total_bytes(mdp) if family else 0)
    played = min(longest * (needs.phases - 1), episodes) * (collect.sampler == "episodes")
    work = size * max(1, needs.phases - 1) + _STEP_WORK * played * mdp.horizon
    name = mdp.name if family is None else f"family of {mdp.name.split('(')[0]}"
    digest = fingerprint((mdp, mdp.horizon, family is None))
    settings = describe(mdp, name, digest, prepared, collect.sampler)
    settings["oracles"] = list(agent.oracles)
    return Simulation(loop, *precision, size, work, float(solved.optimal_value), settings)


def _data_bytes(mdp: MDP, collect: Collector) -> int:
    """Roughly what one seed's dataset takes while it is drawn and fitted."""
    steps = collect.drawn_folds * collect.width * mdp.horizon
    if isinstance(actions := mdp.known.actions, StructuredFeatures):
        # Each transition is a row of its own: its action, its draws and a working set's columns.
        return steps * (256 + 12 * actions.layout.width + 16 * math.isqrt(mdp.dim))
    per_cell = 24 if mdp.known.rewards_known else 56
    return 40 * steps + collect.tallies * per_cell * collect.drawn_folds * cells(mdp)


def _member(family: Any) -> MDP:
    """One member on the host, so that its values can be checked and its shapes read."""
    mdp, name = in_float64(
        lambda: ((member := family(bits.as_key(0))), getattr(member, "name", ""))
    )
    if not isinstance(mdp, MDP):
        raise ValueError(
            f"a family must map a key to a finite MDP, but this one gave {type(mdp).__name__}. "
            "To run functions such as reset and step, pass them to jsparserl.envs.from_functions."
        )
    return mdp.named(name)


def prepared_with_needs(
    agent: Agent, known: Known, oracles: dict[str, Any], episodes: int
) -> tuple[Agent, Needs]:
    """The agent with its defaults worked out, and what it asks of the loop."""
    prepared = agent.prepare(known, oracles, episodes)
    needs = prepared.needs(known, episodes)
    _check_needs(needs, type(agent).__name__)
    return prepared, needs


def is_heavy(needs: Needs, state_bytes: int) -> bool:
    """Whether a state too large for a CPU's cache is updated many times."""
    return needs.phases > _MANY_PHASES and state_bytes > HEAVY_BYTES


def first_plan(parameters: Parameters, mdp: Any, oracles: dict[str, Any]) -> tuple[Any, ...]:
    """An agent's first state, policy and length, for their shapes."""
    agent, key = parameters.build(), bits.as_key(0)
    state = agent.init(key, mdp.known, oracles, jax.numpy.asarray(1))
    policy, asked = agent.plan(key, state)
    return state, mdp.known.playable(policy), asked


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
