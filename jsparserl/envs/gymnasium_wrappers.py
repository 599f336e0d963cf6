"""What the wrappers around a Gymnasium environment do to its transition table.

A wrapper is judged by which classes its `step` and `reset` come from, so a subclass that replaces
neither counts as its parent.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

# Their `step` and `reset` leave the states, actions and rewards as they are.
_NEUTRAL = {
    "Wrapper",
    "Autoreset",
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",  # read by `time_limit`
}
_RELABELLING = {"ObservationWrapper", "TimeAwareObservation"}

# For each state and action: (probability, next state, reward, terminated) of every outcome.
Table = list[list[list[tuple[float, int, float, bool]]]]


def layers(env: Any) -> list[Any]:
    """The bare environment, and then its wrappers from the innermost outwards."""
    return [env] if env is env.unwrapped else [*layers(env.env), env]


def holder(env: Any, attribute: str) -> Any:
    """The layer that the outermost value of an attribute comes from, or None."""
    having = [layer for layer in layers(env) if hasattr(layer, attribute)]
    return next(
        (x for x in having if getattr(x, attribute) is getattr(having[-1], attribute)), None
    )


def time_limit(env: Any) -> int | None:
    """The shortest of the time limits, which is the one that ends an episode."""
    limits = [getattr(layer, "_max_episode_steps", None) for layer in layers(env)[1:]]
    return min(filter(None, limits), default=getattr(env.unwrapped.spec, "max_episode_steps", None))


def apply_wrappers(env: Any, table: Table) -> tuple[Table, list[str]]:
    """The table that a learner meets through the wrappers, and the names of those that changed it.

    A wrapper that has a table of its own is trusted to describe itself.
    """
    source, beyond_source = holder(env, "P"), False
    observations: list[Any] = list(range(len(table)))
    applied = []
    for layer in layers(env):
        kinds = {_origin(layer.step), _origin(layer.reset)} - _NEUTRAL
        if layer is source:
            beyond_source = True
        elif layer is env.unwrapped or not kinds or (kinds <= _RELABELLING and not beyond_source):
            continue
        elif kinds <= _RELABELLING:
            observations = _relabelled(layer, observations)
        elif kinds == {"RewardWrapper"} and beyond_source and _transforms_rewards(layer):
            table = _with_rewards(layer, table)
            applied.append(type(layer).__name__)
        elif kinds == {"RewardWrapper"} and beyond_source:
            raise _refusal(layer, "may use more than the reward (if not, use TransformReward)")
        else:
            raise _refusal(layer, "can change the problem in a way that the table does not show")
    return table, applied


def replaced_methods(core: Any) -> list[str]:
    """Which of `step` and `reset` a subclass of one of Gymnasium's own tables has replaced."""
    if not any(".envs.toy_text." in parent.__module__ for parent in type(core).__mro__):
        return []
    return [name for name in ("step", "reset") if _origin(getattr(core, name)) is None]


def _origin(method: Callable[..., Any]) -> str | None:
    """The class of Gymnasium's that defines a method; None if it is anyone else's."""
    if str(getattr(method, "__module__", None)).split(".")[0] not in ("gymnasium", "gym"):
        return None
    return method.__qualname__.split(".")[0]


def _transforms_rewards(wrapper: Any) -> bool:
    """Other reward wrappers often read the last action or the time, which no check could see."""
    return _origin(wrapper.reward) == "TransformReward"


def _relabelled(wrapper: Any, observations: list[Any]) -> list[Any]:
    """New names for the states change nothing, as long as each state keeps one of its own."""
    try:
        first, second = ([wrapper.observation(x) for x in observations] for _ in range(2))
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise _refusal(wrapper, f"fails on a state outside an episode ({error})") from None
    names, again = (
        [repr(np.asarray(x, object).tolist()) for x in each] for each in (first, second)
    )
    if names != again or len(set(names)) < len(names):
        raise _refusal(wrapper, "does not show each state as one observation of its own")
    return first


def _with_rewards(wrapper: Any, table: Table) -> Table:
    """Applies `wrapper.reward`, which must depend on the reward alone.

    Shaping often looks at the environment's state, so each outcome is asked about in its own.
    """
    outcomes = [outcome for state in table for action in state for outcome in action]
    changed: dict[float, float] = {}
    with _restoring(wrapper.unwrapped) as core:
        for _, following, reward, _ in 2 * outcomes:
            core.s = following
            if changed.setdefault(reward, new := float(wrapper.reward(reward))) != new:
                raise _refusal(wrapper, "gives rewards that depend on more than the reward")
    return [[[(p, y, changed[r], end) for p, y, r, end in each] for each in row] for row in table]


@contextlib.contextmanager
def _restoring(core: Any) -> Iterator[Any]:
    before = dict(vars(core))
    try:
        yield core
    finally:
        vars(core).clear()
        vars(core).update(before)


def _refusal(wrapper: Any, reason: str) -> ValueError:
    return ValueError(
        f"the wrapper {type(wrapper).__name__} {reason}. Leave it out, or put its effect in the "
        "tables that you give to from_arrays"
    )
