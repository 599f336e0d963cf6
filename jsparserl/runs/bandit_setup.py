"""From a bandit and an agent to a simulation: sampler, precision and size."""

from typing import Any

import jax
import numpy as np

from jsparserl.agents.bandits.protocol import BanditAgent
from jsparserl.agents.protocol import Agent
from jsparserl.agents.uniform import Uniform, UniformArms
from jsparserl.common import bits, checks
from jsparserl.common.pytree import enable_x64, total_bytes
from jsparserl.core.bandit.data import DataBandit
from jsparserl.core.bandit.model import Bandit, Contexts, FiniteContexts, GaussianContexts
from jsparserl.runs.evaluation.exact import float32_suits_arms
from jsparserl.runs.fingerprints import fingerprint
from jsparserl.runs.rounds import RoundLoop
from jsparserl.runs.simulation import HEAVY_BYTES, Request, Simulation, choose_precision, describe

_MOST_ROUNDS = 2**31 - 1


def simulate_bandit(bandit: Bandit, agent: Any, request: Request) -> Simulation:
    """Sets up the round loop."""
    learner = UniformArms() if type(agent) is Uniform else agent
    if isinstance(learner, Agent):
        raise ValueError(
            f"{agent!r} cannot run on a bandit: MDP agents know the rewards and learn the "
            "transitions, and a bandit has unknown rewards and no transitions. Use a bandit "
            "agent such as ESTC, SALasso or LinUCB, Uniform, or your own agents.BanditAgent."
        )
    if not isinstance(learner, BanditAgent):
        raise ValueError(
            f"{agent!r} cannot run on a bandit: it is not an instance of agents.BanditAgent"
        )
    name, bandit = bandit.name, jax.device_get(bandit)
    known, episodes = bandit.known, request.episodes
    gaussian = known if isinstance(known, GaussianContexts) else None
    finite = isinstance(known, FiniteContexts)
    prepared = learner.prepare(known, episodes)
    needs = prepared.needs(known, episodes)
    learns, commit_after = _schedule(needs.commit_after, episodes)
    counts = _samples_counts(agent, request, possible=finite and learns != "always")
    gaps = bandit.gaps() if finite else None
    resolved = gaps is None or float32_suits_arms(bandit, gaps, episodes)
    precision = choose_precision(
        request.precision,
        impossible={"sampled counts": counts},
        unreliable={
            f"{type(agent).__name__} with these settings": needs.float64,
            "gaps between arms this small beside their means": not resolved,
            "a table of rewards": isinstance(bandit, DataBandit),
        },
    )

    shared, stored = RoundLoop.shared_fields(prepared, request), 0 if finite else commit_after
    with enable_x64(True):
        state = jax.eval_shape(
            lambda agent, known: agent.init(bits.as_key(0), known), shared[0], known
        )
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, Contexts))
    own_state = total_bytes([part for part in parts if not isinstance(part, Contexts)])
    loop = RoundLoop(
        *shared,
        bandit=bandit,
        gaps=gaps,
        best_projection=np.asarray(gaussian.best_projection()) if gaussian else None,
        commit_after=np.asarray(commit_after),
        learns=learns,
        whole_round=needs.whole_round,
        counts=counts,
        stored_rounds=stored,
        heavy=learns == "always" and own_state > HEAVY_BYTES,
    )
    contexts = len(bandit.features) if finite else 1
    cells = (known.num_arms + 32) * (known.dim + contexts) + contexts * len(loop.checkpoints)
    size = 4 * own_state + 24 * stored * known.dim + 64 * cells
    digest = fingerprint((bandit, known.num_arms, known.dim, bandit.sparsity))
    settings = describe(bandit, name, digest, prepared, "counts" if counts else "episodes")
    work, value = size * (1 if counts else episodes), bandit.optimal_value()
    return Simulation(loop, *precision, size, work, value, settings | {"oracles": []})


def _schedule(commit_after: int | None, episodes: int) -> tuple[str, int]:
    """When the agent learns, and the rounds before its commit."""
    if commit_after is None:
        return "always", 0
    commit_after = checks.count("commit_after", commit_after, least=0)
    return ("once", commit_after) if 0 < commit_after < episodes else ("never", 0)


def _samples_counts(agent: Any, request: Request, possible: bool) -> bool:
    condition = "fixed arms or finitely many contexts, and an agent that commits, such as ESTC"
    if request.sampler == "counts" and not possible:
        raise ValueError(f"on a bandit, sampler='counts' needs {condition}")
    cheaper = request.sampler == "auto" and request.precision != "float32"
    counts = possible and (request.sampler == "counts" or cheaper)
    if not counts and request.episodes > _MOST_ROUNDS:
        raise ValueError(
            f"{agent!r} would play {request.episodes:,} rounds one by one, and the limit is "
            f"{_MOST_ROUNDS:,}. Longer runs sample counts in float64, which needs {condition}."
        )
    return counts
