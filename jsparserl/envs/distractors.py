"""`with_distractors`: a simulator with more columns, which drift and on which nothing depends."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jsparserl.common import checks
from jsparserl.common.functions import Function
from jsparserl.common.pytree import Array
from jsparserl.common.tables import call_text
from jsparserl.core.simulator import Simulator
from jsparserl.features.functions import StateFeatures
from jsparserl.features.maps import MAX_FEATURES

_STREAM = 0xD157  # apart from the numbers that a simulator is likely to fold into its key


class Distracted(NamedTuple):
    """The state of a simulator with distractors."""

    inner: Any  # the simulator's own
    distractors: Array


def with_distractors(
    env: Simulator,
    count: int,
    persistence: float = 0.9,
    *,
    disguise: bool = False,
    seed: int = 0,
) -> Simulator:
    """Adds columns to a simulator's state features. Its rewards, endings and optimum stay the same.

    Each is standard normal, starts afresh in every episode, and drifts by itself.

    Args:
        env: a simulator with state features, or with none.
        count: how many. They come last, with the names "distractor 0", "distractor 1" and so on.
        persistence: the correlation of one step's value with the next, from 0 to 1.
        disguise: whether to shuffle all the columns, and give each a random origin and a unit
            from 0.001 to 1,000. They keep their names.
        seed: of that disguise.

    Returns:
        A `Simulator` whose states have `.inner` and `.distractors`.
    """
    if not isinstance(env, Simulator) or not isinstance(env.actions, StateFeatures):
        raise ValueError(
            f"distractors need a simulator with state features or with none, got {env!r}. A table "
            "takes with_irrelevant_features, and features of a state and an action can be joined "
            "with features.irrelevant."
        )
    count = checks.count("count", count, least=0, most=MAX_FEATURES)
    persistence = checks.number("persistence", persistence, least=0, most=1)
    inner, rng = env.actions, np.random.default_rng(checks.count("seed", seed, least=0))
    taken = sum(name.startswith("distractor ") for name in inner.column_names)
    names = [*inner.column_names, *(f"distractor {taken + i}" for i in range(count))]
    order, shown = np.arange(len(names)), Partial(_columns, inner)
    if checks.flag("disguise", disguise):
        order = rng.permutation(order)
        origins, units = rng.normal(size=len(order)), 10 ** rng.uniform(-3, 3, len(order))
        shown = Partial(_disguised, shown, order, origins, units)

    support = env.support
    if support is not None:
        support = np.pad(np.reshape(support, (env.num_actions, -1)), ((0, 0), (0, count)))
        support = support[:, np.append(0, 1 + order)].ravel()
    stream = np.uint32(_STREAM + taken + count)  # apart from that of any earlier distractors
    draw = Partial(_draw, np.asarray(stream), np.zeros(count))
    reset = Function(Partial(_reset, env.first_state, draw))
    actions = inner.replace(
        function=Function(shown),
        example=reset,
        width=1 + len(names),
        given_names=tuple(names[place] for place in order),
        available=_on_inner(inner.available),
        view=None,
    )
    added = {"count": count, "persistence": persistence, "disguise": disguise or None}
    return env.replace(
        known=env.known.replace(actions=actions),
        first_state=reset,
        transition=Function(Partial(_step, env.transition, draw, np.asarray(persistence))),
        exploratory=_on_inner(env.exploratory),
        optimal_q=_on_inner(env.optimal_q),
        support=support,
    ).named(f"{env.name} with {call_text('distractors', added)}")


def _draw(stream: Array, like: Array, key: Array) -> Array:
    return jax.random.normal(jax.random.fold_in(key, stream), like.shape)


def _reset(reset: Function, draw: Partial, key: Array) -> Distracted:
    return Distracted(reset(key), draw(key))


def _step(
    step: Function, draw: Partial, persistence: Array, key: Array, state: Distracted, action: Array
) -> Any:
    inner, reward, terminated = step(key, state.inner, action)
    drifted = persistence * state.distractors + jnp.sqrt(1 - persistence**2) * draw(key)
    return Distracted(inner, drifted), reward, terminated


def _columns(inner: StateFeatures, state: Distracted) -> Array:
    return jnp.concatenate([inner.columns(state.inner), state.distractors])


def _disguised(columns: Partial, order: Array, origins: Array, units: Array, state: Any) -> Array:
    return (columns(state)[order] + origins) * units


def _on_inner(function: Any) -> Any:
    """The same function, whose last argument is now a distracted state."""
    return function and Function(Partial(_of_inner, function))


def _of_inner(function: Any, *arguments: Any) -> Any:
    return function(*arguments[:-1], arguments[-1].inner)
