"""From a bandit and an agent to a simulation: sampler, precision and size."""

from typing import Any

import jax
import numpy as np

from jsparserl.agents.protocol import Agent
from jsparserl.agents.round_protocol import BanditAgent
from jsparserl.agents.uniform import Uniform, UniformArms
from jsparserl.bandit.model import Bandit, GaussianContexts
from jsparserl.common import bits, checks
from jsparserl.common.pytree import enable_x64, total_bytes
from jsparserl.evaluation.cumulative import padded
from jsparserl.runs.fingerprints import fingerprint, plain_values
from jsparserl.runs.rounds import Inputs, RoundLoop
from jsparserl.runs.simulation import (
    Parameters,
    Request,
    Simulation,
    choose_float64,
    record_items,
)

_MOST_ROUNDS = 2**31 - 1
_HEAVY_BYTES = 16_000


def simulate_bandit(bandit: Bandit, agent: Any, request: Request) -> Simulation:
    """Sets up the round loop."""
    learner = UniformArms() if type(agent) is Uniform else agent
    if isinstance(learner, Agent):
        raise ValueError(
            f"{agent!r} cannot run on a bandit: MDP agents know the rewards and learn the "
            "transitions, and a bandit has unknown rewards and no transitions. Use ESTC, "
            "ThresholdedLasso, LinUCB, Uniform or your own agents.BanditAgent."
        )
    if not isinstance(learner, BanditAgent):
        raise ValueError(
            f"{agent!r} cannot run on a bandit: it is not an instance of agents.BanditAgent"
        )
    name, bandit = bandit.name, jax.device_get(bandit)
    known, episodes = bandit.known, request.episodes
    gaussian = known if isinstance(known, GaussianContexts) else None
    prepared = learner.prepare(known, episodes)
    needs = prepared.needs(known, episodes)
    learns, commit_after = _schedule(needs.commit_after, episodes)
    counts = _samples_counts(agent, request, possible=gaussian is None and learns != "always")
    float64 = choose_float64(request.precision, {"sampled counts": counts}) or (
        needs.float64 and request.precision == "auto"
    )

    parameters, stored = Parameters.of(prepared), commit_after if gaussian else 0
    with enable_x64(True):
        state = jax.eval_shape(
            lambda numbers, known: numbers.agent().init(bits.as_key(0), known),
            parameters,
            known,
        )
    own_state = max(0, total_bytes(state) - total_bytes(known))
    checkpoints = padded(request.checkpoints)
    contexts = 1 if gaussian else len(bandit.features)
    cells = (known.num_arms + 32) * (known.dim + contexts) + contexts * len(checkpoints)
    doubles = 4 * own_state + 24 * stored * known.dim + 64 * cells
    inputs = Inputs(
        bandit,
        None if gaussian else bandit.gaps(),
        np.asarray(gaussian.best_projection()) if gaussian else None,
        parameters,
        np.asarray(commit_after),
        checkpoints,
    )
    settings = {
        "environment": name,
        "fingerprint": fingerprint((bandit, known.num_arms, known.dim, bandit.sparsity)),
        "sizes": bandit.sizes(),
        "parameters": plain_values(vars(prepared)),
        "oracles": [],
        "sampler": "counts" if counts else "episodes",
    }
    heavy = learns == "always" and own_state > _HEAVY_BYTES
    return Simulation(
        RoundLoop(learns, counts, stored, heavy, _names(request.record)),
        inputs,
        float64,
        doubles // (2 - float64),
        bandit.optimal_value(),
        settings,
    )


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


def _names(record: Any) -> tuple[str, ...]:
    names = record_items(record)
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"on a bandit, record takes names such as 'weights', got {record!r}")
    return names
