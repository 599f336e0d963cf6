"""`check_agent`: one seed of a learner, phase by phase, with each answer examined."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jsparserl.agents.protocol import Agent, Needs, Until
from jsparserl.agents.round_protocol import BanditAgent
from jsparserl.common import bits, checks
from jsparserl.common.pytree import enable_x64
from jsparserl.envs.sparse import random_sparse
from jsparserl.evaluation.search import search
from jsparserl.mdp.model import MDP
from jsparserl.runs.job import Job
from jsparserl.runs.oracles import consult
from jsparserl.runs.simulation import Parameters

_MOST_PHASES = 1000
_TRACING_ADVICE = (
    "It runs under jax.jit, where the state, the data and the agent's float attributes have no "
    "values yet: use jax.numpy in place of NumPy, and jnp.where in place of `if`."
)


def check_agent(agent: Any, mdp: MDP | None = None, episodes: int = 200) -> None:
    """Plays an agent for one seed, and raises a ValueError that explains its first fault.

    It examines the shapes and values of what each method returns, in the first 1,000 phases. It
    does not judge how well the agent learns.

    Args:
        mdp: by default a small one in which S, A, H and d all differ, so swapped axes show.
        episodes: N.
    """
    if isinstance(agent, type):
        raise ValueError(f"check_agent needs an instance, such as {agent.__name__}(), not a class")
    if isinstance(agent, BanditAgent):
        raise ValueError("check_agent is for MDP agents. Try a bandit agent with estimate_regret.")
    if not isinstance(agent, Agent):
        raise ValueError(f"{type(agent).__name__} must be a subclass of jsparserl.agents.Agent")
    if mdp is None:
        mdp = random_sparse(states=4, actions=3, dim=6, sparsity=2, horizon=5)
    if not isinstance(mdp, MDP):
        raise ValueError(f"check_agent needs one MDP from jsparserl.envs, got {type(mdp).__name__}")
    episodes = checks.count("episodes", episodes)

    _check_opening(agent, mdp, episodes)
    simulation: Any = Job.create(mdp, agent, episodes, num_seeds=1).simulation
    with enable_x64(simulation.float64):
        _check_run(type(agent).__name__, simulation.program, jax.device_put(simulation.inputs))


@contextlib.contextmanager
def _blame(name: str, method: str) -> Iterator[None]:
    """Turns any failure into one message that says where it happened."""
    try:
        yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"{name}.{method}: {cause.rstrip('.')}. {_TRACING_ADVICE}") from error
    except Exception as error:
        kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
        raise ValueError(f"{name}.{method}: {kind}{error}") from error


def _check_opening(agent: Agent, mdp: MDP, episodes: int) -> None:
    """What must hold before a simulation can be set up."""
    name, key = type(agent).__name__, bits.as_key(0)
    with _blame(name, "oracles"):
        oracles = consult(mdp, agent.oracles)
    with _blame(name, "prepare"):
        agent = agent.prepare(mdp.known, oracles, episodes)
        if not isinstance(agent, Agent):
            raise ValueError(f"it must return an agent, such as self, but gave {_kind(agent)}")
    with _blame(name, "needs"):
        if not isinstance(needs := agent.needs(mdp.known, episodes), Needs):
            raise ValueError(f"it must return a Needs, but gave {_kind(needs)}")
    parameters = Parameters.of(agent)

    def init(parameters: Parameters, *arguments: Any) -> Any:
        return _arrays(parameters.agent().init(*arguments))

    with enable_x64(True):
        with _blame(name, "init"):
            state = jax.eval_shape(init, parameters, key, mdp.known, oracles, episodes)
        with _blame(name, "plan"):
            jax.eval_shape(_plan, parameters, key, state, mdp)


def _check_run(name: str, loop: Any, inputs: Any) -> None:
    (mdp, advantages, oracles), parameters = inputs.world, inputs.parameters
    phases, left = int(inputs.phases), int(inputs.episodes)
    init, update, report = (
        jax.jit(lambda p, *rest, method=method: _arrays(getattr(p.agent(), method)(*rest)))
        for method in ("init", "update", "report")
    )
    plan, collect, searched = jax.jit(_plan), jax.jit(loop.collect), jax.jit(search)
    with _blame(name, "init"):
        state = init(parameters, bits.as_key(0), mdp.known, oracles, inputs.episodes)

    for phase in range(min(phases, _MOST_PHASES)):
        planning, playing, learning = (bits.as_key(3 * phase + i) for i in (1, 2, 3))
        last = phase == phases - 1
        with _blame(name, f"plan, in phase {phase + 1}"):
            policy, asked = plan(parameters, planning, state, mdp)
            mdp.known.actions.checked(jax.device_get(policy), mdp.horizon)
            if last and isinstance(asked, Until):
                raise ValueError("the last phase runs until episode N, so it cannot be an Until")
            if last:
                break
            if isinstance(asked, Until):
                checks.count("an Until's state", asked.state, least=0, most=mdp.num_states - 1)
                data, gaps = searched(playing, mdp, advantages, policy, asked, np.asarray(left))
                if np.isnan(gaps).any():
                    raise ValueError("an opening of its Until is not an available action")
                length = int(data.episodes)
            else:
                length = min(checks.count("the phase's length", asked, least=0), left)
                if length > (longest := int(inputs.longest)):
                    raise ValueError(
                        f"it asks for {length:,} episodes, but needs() declares "
                        f"longest={longest:,}. Define needs, and give the true limit there."
                    )
                data = collect(playing, mdp, policy, np.asarray(length))
        left -= length
        with _blame(name, f"update, after phase {phase + 1}"):
            before, state = state, update(parameters, learning, state, data)
            if state is None and before is not None:
                raise ValueError("it must return the new state, but gave None")
            if loop.updates > 1 and phase >= loop.opens_with_search:
                _check_same_form(before, state)

    with _blame(name, "report"):
        if not isinstance(diagnostics := report(parameters, state), Mapping):
            raise ValueError(f"it must return a dict of arrays, but gave {_kind(diagnostics)}")


def _plan(parameters: Parameters, key: Any, state: Any, mdp: MDP) -> Any:
    answer = parameters.agent().plan(key, state)
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        raise ValueError(f"it must return a pair (policy, episodes), but gave {_kind(answer)}")
    policy, asked = answer
    if not isinstance(asked, Until) and (asked is None or np.shape(asked) != ()):
        raise ValueError(f"the phase's length must be one whole number, but is {_kind(asked)}")
    policy = jax.tree.map(jax.numpy.asarray, policy)
    mdp.known.actions.checked(policy, mdp.horizon)
    return policy, asked


def _arrays(tree: Any) -> Any:
    for path, leaf in jax.tree.leaves_with_path(tree):
        if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float):
            raise ValueError(
                f"it must return arrays, in tuples, dicts or NamedTuples, but its result"
                f"{jax.tree_util.keystr(path)} is {_kind(leaf)}"
            )
    return tree


def _check_same_form(before: Any, after: Any) -> None:
    advice = "With more than two phases, the state must keep the form that init gave it."
    forms: Any = jax.tree.structure(before), jax.tree.structure(after)
    if forms[0] != forms[1]:
        raise ValueError(f"it changed the state's fields or containers. {advice}")
    for (path, old), new in zip(
        jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True
    ):
        if old.shape != new.shape or (old.dtype != new.dtype and not old.weak_type):
            place = jax.tree_util.keystr(path)
            raise ValueError(f"it changed state{place} from {_kind(old)} to {_kind(new)}. {advice}")


def _kind(value: Any) -> str:
    if hasattr(value, "shape"):
        return f"an array of {value.dtype} with shape {list(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"
