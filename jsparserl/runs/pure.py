"""`regret_function`: one seed's run as a pure function, for a user's own transformations."""

import copy
import dataclasses
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import bits, checks, user_code
from jsparserl.common.compilation.stages import call_cached
from jsparserl.common.functions import in_callers_precision
from jsparserl.common.pytree import Array, attributes, has_parameters, is_traced
from jsparserl.core.model import MDP
from jsparserl.runs.evaluation.exact import survey
from jsparserl.runs.oracles import consult
from jsparserl.runs.phases import PhaseLoop, World
from jsparserl.runs.setup import simulate
from jsparserl.runs.simulation import Loop, Outcome, Request


def regret_function(
    env: Any,
    agent: Any,
    episodes: int = 20_000,
    *,
    checkpoints: Any = None,
    record: Any = (),
    sampler: str = "auto",
    rollouts: int | None = None,
) -> "RegretFunction":
    """One seed's whole run, as a function for your own `jit`, `vmap` and `shard_map`.

    The checks and the set-up happen here, on the host. The run is in the caller's precision: where
    `estimate_regret` would choose float64, it refuses to run without JAX's x64 mode. The arguments
    are those of `estimate_regret`, whose run i has the key `fold_in(jax.random.key(seed), i)`.

    `run.needs_float64` says if it needs x64. A value that is not traced gets the whole set-up
    again, with its checks and defaults. A traced number is not checked and has no say in the
    precision, so read `.unconverged`. One that the set-up depends on, such as `explore_episodes`,
    is refused. A traced MDP keeps the defaults that the first one settled, such as N1 and the
    sampler, and its curve is NaN where float32 cannot resolve its gaps. A traced bandit is refused.

    Returns:
        `run(key, env=None, **numbers)`, which gives `.final`, `.curve[C]` at `run.checkpoints`,
        `.unconverged` and `.records`. `env` is an MDP of the same shapes, and `numbers` replace
        the agent's own, such as `lam=0.1`. Both may be traced.
    """
    if is_traced(env, episodes, attributes(agent)):
        raise ValueError(
            "regret_function sets a run up on the host. Call it outside jit and vmap, and give "
            "what varies to the function that it returns: run(key, lam=...) or run(key, env=...)."
        )
    request = Request.checked(episodes, checkpoints, record, sampler, "auto", rollouts=rollouts)
    return RegretFunction(env, agent, request)


class RegretFunction:
    """What `regret_function` returns."""

    def __init__(self, env: Any, agent: Any, request: Request) -> None:
        self._env, self._agent, self._request = env, copy.copy(agent), request
        with jax.core.eval_context():
            self._simulation = simulate(env, agent, request)
        self.checkpoints = request.checkpoints
        self.needs_float64 = self._simulation.float64

    def __call__(self, key: Array, env: Any = None, **numbers: Any) -> Outcome:
        names = attributes(self._agent)
        numbers = {checks.choice("parameter", name, names): x for name, x in numbers.items()}
        traced = {name: value for name, value in numbers.items() if is_traced(value)}
        known = {name: value for name, value in numbers.items() if name not in traced}
        if known or (env is not None and not is_traced(env)):
            # What has a value gets the whole set-up, with its checks and its defaults.
            concrete, env = (self._env, env) if env is None or is_traced(env) else (env, None)
            again = RegretFunction(concrete, _changed(self._agent, known), self._request)
            return again(key, env, **traced)

        if self.needs_float64 and jnp.result_type(float) != np.float64:
            advice = ' or pass sampler="episodes",' * (
                "counts" in str(self._simulation.float64_reason)
            )
            raise ValueError(
                f"float32 would give wrong numbers for {self._simulation.float64_reason}. Call "
                f'jax.config.update("jax_enable_x64", True) first,{advice} or use estimate_regret.'
            )
        loop, sound = self._simulation.loop, jnp.bool_(True)
        for name, value in traced.items():
            self._check_is_data(name)
            loop = loop.replace(agent=_with_number(loop.agent, name, value))
            sound &= jnp.all(value >= (0 if name in ("lam", "l2") else -np.inf))  # and not NaN
        if env is not None:
            loop, resolved = self._on(loop, env)
            sound &= resolved
        loop = jax.tree.map(_refusing_derivatives, in_callers_precision(loop))
        with user_code.tracing(None if is_traced(loop) else loop.version()):
            outcome = call_cached(_run, loop, bits.key_bits(key), sound)
        # The agent's code may close over a number that is being differentiated.
        outcome = jax.tree.map(_refusing_derivatives, outcome)
        return outcome._replace(curve=outcome.curve[: len(self.checkpoints)])

    def _on(self, loop: Any, mdp: Any) -> tuple[Loop, Array]:
        """The loop on a traced MDP, and whether the precision resolves that MDP's gaps."""
        if not (isinstance(loop, PhaseLoop) and loop.world and type(mdp) is type(loop.world.mdp)):
            raise ValueError("a traced env must be an MDP, in place of regret_function's one MDP")
        if _sizes(mdp) != _sizes(loop.world.mdp):
            raise ValueError(f"env must have the sizes of {loop.world.mdp!r}, but is {mdp!r}")
        mdp = jax.tree.map(jnp.asarray, mdp)
        if not isinstance(mdp, MDP):  # a simulator has nothing to solve
            world = loop.world._replace(mdp=mdp, oracles=consult(mdp, self._agent.oracles))
            return loop.replace(world=world), jnp.bool_(True)
        solved = survey(mdp, float(self._request.episodes))
        evaluator = loop.world.evaluator.replace(gaps=solved.evaluator.gaps)
        world = World(mdp, evaluator, consult(mdp, self._agent.oracles))
        return loop.replace(world=world), solved.suits_float32 | (mdp.initial.dtype == np.float64)

    def _check_is_data(self, name: str) -> None:
        """A number cannot be traced if the set-up works other things out from it.

        So the set-up is tried with two values, and must give the same loop apart from the number.
        """

        def loop_with(value: float) -> Any:
            agent = _changed(self._agent, {name: value})
            loop = simulate(self._env, agent, self._request).loop
            return loop.replace(agent=_with_number(loop.agent, name, 0.0))

        try:
            with jax.core.eval_context(), warnings.catch_warnings(action="ignore"):
                first, second = (jax.tree.leaves(loop_with(value)) for value in (0.25, 0.5))
            is_data = len(first) == len(second) and all(
                x is y or np.array_equal(x, y, equal_nan=True)
                for x, y in zip(first, second, strict=True)
            )
        except (KeyError, ValueError):
            is_data = False
        if not is_data:
            raise ValueError(
                f"{name} of {type(self._agent).__name__} cannot be traced, because the set-up "
                "depends on it. Pass each value as a Python number."
            )


@jax.jit
def _run(loop: Loop, key: Array, sound: Array) -> Outcome:
    """Compiled code cannot raise an error, so a run that is not `sound` gives NaN."""
    outcome = loop(key)
    return outcome._replace(curve=jnp.where(sound, outcome.curve, jnp.nan))


def _refusing_derivatives(array: Any) -> Any:
    is_real = is_traced(array) and jnp.issubdtype(array.dtype, jnp.floating)
    return _identity(array) if is_real else array


@jax.custom_jvp
def _identity(array: Array) -> Array:
    return array


@_identity.defjvp
def _refuse(primals: Any, tangents: Any) -> Any:
    raise TypeError(
        "a run has no derivative that JAX can compute: it would leave out how the sampled data and "
        "the greedy choices change. Compare values under jax.vmap, or differentiate "
        "jsparserl.policy_value of a softmax of jsparserl.fitted_q, as the manual's concepts show."
    )


def _sizes(mdp: MDP) -> dict[str, Any]:
    return mdp.sizes() | {"features": mdp.dim}


def _changed(owner: Any, values: dict[str, Any]) -> Any:
    """A checked copy with other parameters, its own or its parts'."""
    changes = {name: value for name, value in values.items() if name in vars(owner)}
    rest = {name: value for name, value in values.items() if name not in changes}
    for name, part in vars(owner).items():
        if rest and has_parameters(part):
            changes[name] = _changed(part, rest)
    if dataclasses.is_dataclass(owner):
        return dataclasses.replace(owner, **changes)  # type: ignore[type-var]
    return owner._with(**changes)


def _with_number(agent: Any, name: str, value: Any) -> Any:
    """With a number replaced wherever it stands, or a KeyError if it is not one."""
    if not _is_number(attributes(agent)[name]):
        raise KeyError(name)
    parts = {
        key: x for key, x in vars(agent).items() if has_parameters(x) and name in attributes(x)
    }
    changes = {key: _with_number(part, name, value) for key, part in parts.items()}
    if _is_number(old := vars(agent).get(name)):
        changes[name] = jnp.broadcast_to(value, np.shape(old))
    return agent._with(**changes)


def _is_number(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray)
