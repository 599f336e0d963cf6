"""`check_agent`: one seed of a learner, phase by phase, with each answer examined."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from jsparserl.agents.bandits.protocol import BanditAgent, BanditNeeds
from jsparserl.agents.protocol import Agent, Needs, Until
from jsparserl.common import bits, checks, user_code
from jsparserl.common.arrays import distribution, shaped
from jsparserl.common.compilation.stages import inline
from jsparserl.common.functions import in_callers_precision
from jsparserl.common.pytree import enable_x64
from jsparserl.core.bandit.model import Bandit, Pull
from jsparserl.core.model import MDP
from jsparserl.core.simulator import Simulator, play_episode
from jsparserl.envs.bandits import contextual_bandit
from jsparserl.envs.sparse import random_sparse
from jsparserl.regressors.solvers.design import Matrix, Regression
from jsparserl.runs.evaluation.search import search
from jsparserl.runs.oracles import consult
from jsparserl.runs.setup import simulate
from jsparserl.runs.simulation import Request

_MOST_PHASES = 1000
_TRACING_ADVICE = (
    "It runs under jax.jit, where the state, the data and the agent's float attributes have no "
    "values yet: use jax.numpy in place of NumPy, and jnp.where in place of `if`."
)


def check_agent(agent: Any, mdp: Any = None, episodes: int = 200) -> None:
    """Plays an agent for one seed, and raises a ValueError that explains its first fault.

    It examines the shapes and values of what each method returns, in the first 1,000 phases or
    rounds. It does not judge how well the agent learns.

    Args:
        agent: an `agents.Agent` or an `agents.BanditAgent`.
        mdp: an MDP, a simulator or a bandit. By default a small MDP whose sizes differ, so that
            swapped axes show.
        episodes: N.
    """
    if isinstance(agent, type):
        raise ValueError(f"check_agent needs an instance, such as {agent.__name__}(), not a class")
    if not isinstance(agent, Agent | BanditAgent):
        raise ValueError(
            f"{type(agent).__name__} must be a subclass of jsparserl.agents.Agent or BanditAgent"
        )
    on_bandit = isinstance(agent, BanditAgent)
    if mdp is None:
        mdp = (
            contextual_bandit(4, arms=3, dim=6, sparsity=2)
            if on_bandit
            else random_sparse(4, 3, 6, 2, 5)
        )
    if not isinstance(mdp, Bandit if on_bandit else MDP | Simulator):
        kind = "bandit" if on_bandit else "MDP"
        raise ValueError(f"check_agent needs one {kind} from jsparserl.envs, got {_kind(mdp)}")
    metric = "return" if isinstance(mdp, Simulator) else "regret"  # it may have no optimum
    request = Request.checked(episodes, None, (), "auto", "auto", metric=metric)

    with user_code.tracing(version := user_code.version_of(agent, mdp)):
        _check_opening(agent, in_callers_precision(mdp), request.episodes)
    simulation = simulate(mdp, agent, request)
    with enable_x64(simulation.float64), user_code.tracing(version):
        name, loop = type(agent).__name__, jax.device_put(simulation.loop)
        state = (_check_rounds if on_bandit else _check_phases)(name, loop)
        with _blame(name, "report"):
            if not isinstance(diagnostics := _method(loop, "report")(state), Mapping):
                raise ValueError(f"it must return a dict of arrays, but gave {_kind(diagnostics)}")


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


def _check_opening(agent: Any, env: Any, episodes: int) -> None:
    """What must hold before a simulation can be set up."""
    name, key, on_mdp = type(agent).__name__, bits.as_key(0), not isinstance(env, Bandit)
    with _blame(name, "oracles"):
        told = (consult(env, agent.oracles),) if on_mdp else ()
    with _blame(name, "prepare"):
        agent = agent.prepare(env.known, *told, episodes)
        if not isinstance(agent, Agent | BanditAgent):
            raise ValueError(f"it must return an agent, such as self, but gave {_kind(agent)}")
    with _blame(name, "needs"):
        kind = Needs if on_mdp else BanditNeeds
        if not isinstance(needs := agent.needs(env.known, episodes), kind):
            raise ValueError(f"it must return a {kind.__name__}, but gave {_kind(needs)}")

    def init(agent: Any, *arguments: Any) -> Any:
        return _arrays(agent.init(*arguments))

    with enable_x64(True):
        with _blame(name, "init"):
            state = jax.eval_shape(init, agent, key, env.known, *told, *[episodes] * on_mdp)
        if on_mdp:
            with _blame(name, "plan"):
                jax.eval_shape(_plan, agent, key, state, env)


def _method(loop: Any, name: str) -> Callable[..., Any]:
    """One of the agent's methods, compiled as the loop would compile it."""
    jitted = jax.jit(lambda agent, *rest: _arrays(getattr(agent, name)(*rest)))
    return partial(jitted, loop.agent)


def _check_rounds(name: str, loop: Any) -> Any:
    """Returns the last state."""
    bandit, key, random = loop.bandit, bits.as_key(0), np.random.default_rng(0)
    act, update, draw = _method(loop, "act"), _method(loop, "update"), jax.jit(bandit.known.draw)
    view = _method(loop, "view")
    with _blame(name, "init"):
        state = _method(loop, "init")(key, bandit.known)
    theta, rows, rewards = bandit.draw_theta(key), [], []
    rounds = min(int(loop.checkpoints[-1]), _MOST_PHASES)
    for time in range(rounds):
        drawing, acting, learning = (bits.as_key(3 * time + i) for i in (1, 2, 3))
        context = draw(drawing)
        with _blame(name, "view"):
            shown = view(context)
        with _blame(name, f"act, in round {time + 1}"):
            choice = shaped("its result", act(acting, state, shown), "[K]", (bandit.num_arms,))
            if (choice * ~np.asarray(context.available)).any():
                raise ValueError("it gives weight to an arm that context.available rules out")
            arm = random.choice(bandit.num_arms, p=distribution("its result", choice))
        reward = bandit.means(context, theta)[arm] + bandit.added_noise * random.normal()
        pull = Pull(np.asarray(time), shown, np.asarray(arm), choice[arm], reward)
        rows.append(np.asarray(pull.features))
        rewards.append(float(reward))
        if loop.learns == "always":
            with _blame(name, f"update, after round {time + 1}"):
                played = pull if loop.whole_round else pull.features
                before, state = state, update(learning, state, played, reward)
                _check_same_form(before, state)
        elif loop.learns == "once" and time + 1 == min(int(loop.commit_after), rounds - 1):
            shares = np.full(len(rows), 1 / len(rows))
            data = Regression(Matrix(np.transpose(rows)), shares, shares * rewards)
            with _blame(name, "commit"):
                state = _method(loop, "commit")(learning, state, data)
    return state


def _check_phases(name: str, loop: Any) -> Any:
    """Returns the last state."""
    mdp, evaluator, oracles = loop.world
    phases, left, update = int(loop.phases), int(loop.checkpoints[-1]), _method(loop, "update")
    searched = jax.jit(search)
    history = None if loop.history is None else loop.collect.history(mdp, loop.history)

    # A simulator's policy may be a closure, which cannot leave the trace that made it.
    @jax.jit
    def plan(agent: Any, key: Any, state: Any, mdp: Any) -> Any:
        policy, asked = _plan(agent, key, state, mdp)
        return play_episode(key, mdp, policy)[1] if isinstance(mdp, Simulator) else policy, asked

    @jax.jit
    def collect(planned: tuple[Any, ...], key: Any, length: Any) -> Any:
        return loop.collect(inline, key, planned[-1], _plan(*planned)[0], length)

    with _blame(name, "init"):
        state = _method(loop, "init")(bits.as_key(0), mdp.known, oracles, loop.checkpoints[-1])

    for phase in range(min(phases, _MOST_PHASES)):
        planning, playing, learning = (bits.as_key(3 * phase + i) for i in (1, 2, 3))
        last = phase == phases - 1
        with _blame(name, f"plan, in phase {phase + 1}"):
            policy, asked = plan(loop.agent, planning, state, mdp)
            if not isinstance(mdp, Simulator):
                mdp.checked_policy(jax.device_get(policy))
            elif not policy.all():
                raise ValueError(f"its policy is not a distribution at stage {policy.argmin()}")
            if last and isinstance(asked, Until):
                raise ValueError("the last phase runs until episode N, so it cannot be an Until")
            if last:
                break
            if isinstance(asked, Until):
                checks.count("an Until's state", asked.state, least=0, most=mdp.num_states - 1)
                data, gaps = searched(playing, mdp, evaluator, policy, asked, np.asarray(left))
                if np.isnan(gaps).any():
                    raise ValueError("an opening of its Until is not an available action")
                length = int(data.episodes)
            else:
                length = min(checks.count("the phase's length", asked, least=0), left)
                if length > (longest := int(loop.longest)):
                    raise ValueError(
                        f"it asks for {length:,} episodes, but needs() declares "
                        f"longest={longest:,}. Define needs, and give the true limit there."
                    )
                data = collect((loop.agent, planning, state, mdp), playing, np.asarray(length))
                if history is not None:
                    history = history.extended(
                        data, np.asarray(length), loop.kept, np.asarray(phase)
                    )
                    data = history.data
        left -= length
        with _blame(name, f"update, after phase {phase + 1}"):
            before, state = state, update(learning, state, data)
            if state is None and before is not None:
                raise ValueError("it must return the new state, but gave None")
            if loop.updates > 1 and phase >= loop.opens_with_search:
                _check_same_form(before, state)
    return state


def _plan(agent: Any, key: Any, state: Any, mdp: MDP) -> Any:
    answer = agent.plan(key, state)
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        raise ValueError(f"it must return a pair (policy, episodes), but gave {_kind(answer)}")
    policy, asked = answer
    if not isinstance(asked, Until) and (asked is None or np.shape(asked) != ()):
        raise ValueError(f"the phase's length must be one whole number, but is {_kind(asked)}")
    return mdp.checked_policy(mdp.known.playable(policy)), asked


def _arrays(tree: Any) -> Any:
    for path, leaf in jax.tree.leaves_with_path(tree):
        if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float):
            raise ValueError(
                f"it must return arrays, in tuples, dicts or NamedTuples, but its result"
                f"{jax.tree_util.keystr(path)} is {_kind(leaf)}"
            )
    return tree


def _check_same_form(before: Any, after: Any) -> None:
    advice = (
        "With more than two phases, or on a bandit, the state must keep the form that init gave it."
    )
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
