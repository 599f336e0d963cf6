"""`from_gymnax`: a gymnax environment as a simulator."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks
from jsparserl.common.tables import call_text
from jsparserl.core.simulator import Simulator
from jsparserl.envs.functions import from_functions
from jsparserl.features.maps import join


class GymnaxState(NamedTuple):
    """The state of a simulator that came from gymnax."""

    observation: Any  # all that features see
    hidden: Any  # gymnax's own state


def from_gymnax(
    env: Any,
    *,
    state_features: Callable[[Any], Any] | None = None,
    features: Callable[[Any, Any], Any] | None = None,
    available: Callable[[Any], Any] | None = None,
    horizon: int | None = None,
    params: Any = None,
    starts: Mapping[str, Any] | Callable[[Any, Any], Any] | None = None,
    exploratory: Any = None,
    optimal_value: float | None = None,
    reward_range: tuple[float, float] | None = None,
) -> Simulator:
    """A gymnax environment with discrete actions, as a simulator.

    Only gymnax's `terminated` terminates an episode. Its time limit becomes the horizon, so a
    learner still values the state in which an episode was cut off.

    Args:
        env: an id such as "CartPole-v1", or an environment without wrappers.
        state_features: observation -> [p]. By default, the numbers of the observation.
        features: in place of that, (observation, action) -> [d].
        available: observation -> bool [A], the legal actions.
        horizon: H. By default gymnax's time limit, which a longer horizon replaces.
        params: gymnax's parameters, or a dictionary of those that differ from its defaults.
        starts: other first states, as for exploring starts. Either ranges from which fields of
            gymnax's state are drawn uniformly, such as {"velocity": (-0.07, 0.07)}, or a function
            (key, the usual first state) -> state. Returns are then measured from them too.
        exploratory: (stage, observation) -> probabilities [A], or those. By default uniform.
        optimal_value: V*, if it is known.
        reward_range: as for `from_functions`.

    Returns:
        A `Simulator`, whose states have `.observation`, and gymnax's own state in `.hidden`.
    """
    gymnax = checks.optional("gymnax", "gymnax")
    if isinstance(env, str):
        env = gymnax.make(checks.choice("gymnax environment", env, gymnax.registered_envs))[0]
    if not isinstance(env, gymnax.environments.environment.Environment):
        raise ValueError(
            f"env must be a gymnax id or an environment without wrappers, got "
            f"{type(env).__name__}. Of what gymnax.make returns, pass the first as env and the "
            "second as params."
        )
    shown = {"horizon": horizon, "params": params, "starts": getattr(starts, "__name__", starts)}
    name = call_text(env.name, shown).removesuffix("()")
    if isinstance(params, Mapping | None):
        params = _replaced(env.default_params, params or {}, f"parameter of {env.name}")
    if not hasattr(params, "max_steps_in_episode"):
        raise ValueError(f"params must be gymnax's parameters or a dictionary, got {params!r}")
    space, limit = env.action_space(params), int(params.max_steps_in_episode)
    if not isinstance(space, gymnax.environments.spaces.Discrete):
        raise ValueError(f"{env.name} has continuous actions, and a simulator needs finitely many")
    horizon = checks.count("horizon", limit if horizon is None else horizon)
    if horizon > limit:
        params = params.replace(max_steps_in_episode=horizon)
    restart = None if starts is None else starts if callable(starts) else _uniform_starts(starts)

    def reset(key: jax.Array) -> GymnaxState:
        if restart is None:
            return GymnaxState(*env.reset_env(key, params))
        usual, moving, observing = jax.random.split(key, 3)
        hidden = restart(moving, env.reset_env(usual, params)[1])
        return GymnaxState(env.observe(observing, hidden, None, params), hidden)

    def step(key: jax.Array, state: GymnaxState, action: jax.Array) -> tuple[Any, Any, Any]:
        # Unlike `step`, `step_env` neither resets nor applies the time limit.
        seen, hidden, reward, terminated, _ = env.step_env(key, state.hidden, action, params)
        return GymnaxState(seen, hidden), jnp.reshape(reward, ()), jnp.reshape(terminated, ())

    is_raw = state_features is None and features is None
    if state_features is not None or features is None:
        state_features = join(state_features or observation, of=lambda state: state.observation)
    simulator = from_functions(
        reset,
        step,
        features and (lambda state, action: features(state.observation, action)),
        num_actions=space.n,
        horizon=horizon,
        state_features=state_features,
        available=available and (lambda state: available(state.observation)),
        optimal_value=optimal_value,
        exploratory=(lambda stage, state: exploratory(stage, state.observation))
        if callable(exploratory)
        else exploratory,
        reward_range=reward_range,
        feature_names=getattr(features, "names", None),
    )
    actions = simulator.actions.replace(view=None if is_raw else _observed)
    return simulator.replace(known=simulator.known.replace(actions=actions)).named(name)


def _observed(observation: Any) -> GymnaxState:
    return GymnaxState(observation, None)


def observation(seen: Any) -> jax.Array:
    """The default features, which take their names from this function."""
    return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(seen)])


def _replaced(record: Any, changes: Mapping[str, Any], kind: str) -> Any:
    names = [field.name for field in dataclasses.fields(record)]
    return record.replace(**{checks.choice(kind, name, names): x for name, x in changes.items()})


def _uniform_starts(ranges: Any) -> Callable[[Any, Any], Any]:
    if not isinstance(ranges, Mapping) or any(np.shape(x) != (2,) for x in ranges.values()):
        raise ValueError(f"starts must be a function, or {{field: (low, high)}}; got {ranges!r}")
    ranges = dict(ranges)
    for name, (low, high) in ranges.items():
        checks.number(f"the end of {name}'s range", high, least=checks.number(name, low))

    def restart(key: jax.Array, state: Any) -> Any:
        names, drawn = [field.name for field in dataclasses.fields(state)], {}
        for given, own in zip(ranges, jax.random.split(key, len(ranges)), strict=True):
            name = checks.choice("field in starts", given, names)
            old = jnp.asarray(getattr(state, name))
            if not jnp.issubdtype(old.dtype, jnp.floating):
                raise ValueError(f"{name} is not a real number, so starts must be a function")
            drawn[name] = jax.random.uniform(own, old.shape, old.dtype, *ranges[given])
        return state.replace(**drawn)

    return restart
