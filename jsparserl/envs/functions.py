"""`from_functions`: a user's own simulator."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jsparserl.common import bits, checks, user_code
from jsparserl.common.functions import Function
from jsparserl.common.pytree import is_traced
from jsparserl.core.environment import Known
from jsparserl.core.simulator import Simulator
from jsparserl.features.functions import FunctionFeatures, PairFeatures, StateFeatures, same
from jsparserl.features.maps import FeatureMap

_SIGNATURES = {
    "reset": "reset(key) -> state",
    "step": "step(key, state, action) -> (next state, reward, terminated)",
    "features": "features(state, action) -> [d]",
    "state_features": "state_features(state) -> [p]",
    "available": "available(state) -> bool [A]",
    "optimal_q": "optimal_q(stage, state) -> Q*[A]",
    "exploratory": "exploratory(stage, state) -> probabilities [A]",
}
_TRACING_ADVICE = (
    "It runs under jax.jit, where its arguments have no values yet: use jax.numpy in place of "
    "NumPy and math, jax.random in place of random, and jnp.where in place of `if`."
)
_NUMBER = jax.ShapeDtypeStruct((), np.int32)


def from_functions(
    reset: Callable[..., Any],
    step: Callable[..., Any],
    features: Callable[..., Any] | None = None,
    *,
    num_actions: int,
    horizon: int,
    state_features: Callable[..., Any] | None = None,
    available: Callable[..., Any] | None = None,
    optimal_q: Callable[..., Any] | None = None,
    optimal_value: float | None = None,
    exploratory: Any = None,
    reward_range: tuple[float, float] | None = None,
    feature_names: Iterable[str] | None = None,
    check_optimum: bool = True,
    name: str = "custom simulator",
) -> Simulator:
    """A simulator from pure JAX functions of one state. Learners must estimate its rewards.

    A policy's probabilities are restricted to the available actions and scaled up again, and a
    policy that leaves them nothing is an error. A sparse fit computes only the features that it
    uses, if the feature function is made of elementwise operations, sums and concatenations.

    A wrong optimum would give wrong regrets, so a run first tests it on about 65,000 steps, or with
    large states on as many as one seed plays. Q* must satisfy Bellman's equation, V* must be no
    less than the exploratory policy earns, and each action's mean reward must lie in
    `reward_range`. A warning follows if the learner ends by beating V*. The test can refuse a
    correct Q* if a very rare reward matters. With Q* alone, `result.optimal_value` is an estimate
    from those steps.

    Args:
        reset: key -> state, which is any pytree of arrays.
        step: (key, state, action) -> (next state, reward, terminated). An episode that runs for
            `horizon` steps is cut off, so `terminated` needs no time limit.
        features: (state, action) -> φ[d]. With neither this nor `state_features`, the learner
            sees the numbers in the state, as its state features.
        num_actions: A. Actions are numbered from 0.
        horizon: H.
        state_features: in place of `features`, state -> [p], such as a map from
            `jsparserl.features`. Each action then has an unpenalised intercept and p weights.
        available: state -> bool [A], the legal actions. Every policy is restricted to them, and a
            state with none ends the episode.
        optimal_q: (stage from 0, state) -> Q*[A], if it is known. Regret is then a sum of gaps.
        optimal_value: V*, the best mean return, if it is known. Regret needs one of the two.
        exploratory: the policy that agents explore with; uniform by default.
        reward_range: bounds on the mean rewards. By default learners use the range they have seen.
        feature_names: one for each entry of the feature function; by default its `.names`.
        check_optimum: whether a run first tests the optimum and `reward_range` on rollouts.
        name: for results and plots.

    Returns:
        A `Simulator`, for `estimate_regret`, `estimate_return`, `reset`, `step` and `rollout`.
    """
    num_actions = checks.count("num_actions", num_actions, most=2**16)
    horizon = checks.count("horizon", horizon, most=10**6)
    if features is not None and state_features is not None:
        raise ValueError(
            f"give only one of {_SIGNATURES['features']} and {_SIGNATURES['state_features']}"
        )
    key = jax.eval_shape(lambda: bits.as_key(0))
    state = _traced("reset", reset, key)
    if not jax.tree.leaves(state):
        raise ValueError(f"reset must return a state of arrays, but gave {state!r}")
    _check_step(_traced("step", step, key, state, _NUMBER), state)

    is_raw = features is None and state_features is None
    if is_raw:
        state_features = jax.tree_util.Partial(numbers_in)
        feature_names = names_in(state, "state") if feature_names is None else feature_names
    actions = _features(features, state_features, reset, state, num_actions, feature_names)
    actions = actions.replace(view=None if is_raw else same)
    if available is not None:
        _check_shape("available", legal := _traced("available", available, state), (num_actions,))
        if legal.dtype != bool:
            raise ValueError(f"available must return booleans, but gave {_described(legal)}")
        actions = actions.replace(available=Function.of(available))
    if reward_range is not None:
        if np.shape(reward_range) != (2,):
            raise ValueError(f"reward_range must be (lowest, highest), got {reward_range!r}")
        lowest, highest = (checks.number("reward_range", end) for end in reward_range)
        checks.number("the end of reward_range", highest, least=lowest)
        actions = actions.replace(stated_range=np.array([lowest, highest]))
    if optimal_q is not None:
        _check_shape("optimal_q", _traced("optimal_q", optimal_q, _NUMBER, state), (num_actions,))
    if callable(exploratory):
        rule = _traced("exploratory", exploratory, _NUMBER, state)
        _check_shape("exploratory", rule, (num_actions,))
    if optimal_value is not None and not is_traced(optimal_value):
        optimal_value = np.asarray(checks.number("optimal_value", optimal_value))  # type: ignore[assignment]
    return Simulator(
        Known(actions, horizon),
        Function.of(reset),
        Function.of(step),
        actions.uniform()
        if exploratory is None
        else actions.checked(exploratory, horizon, "exploratory"),
        None if optimal_q is None else Function.of(optimal_q),
        optimal_value,  # type: ignore[arg-type]
        checks_optimum=checks.flag("check_optimum", check_optimum),
    ).named(str(name))


def numbers_in(tree: Any) -> jax.Array:
    """All the numbers of a state as one vector, in the order of its leaves. Keys are left out."""
    return jnp.concatenate([jnp.ravel(leaf).astype(float) for _, leaf in _numeric_leaves(tree)])


def names_in(tree: Any, whole: str) -> list[str]:
    """A name for each, such as "speed" or "board[2,3]". `whole` names what has no name."""
    names = []
    for path, leaf in _numeric_leaves(tree):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        name = name if name[:1].isalpha() or name[:1] == "_" else f"{whole}.{name}".rstrip(".")
        places = (f"[{','.join(map(str, place))}]" for place in np.ndindex(leaf.shape))
        names += [name + place for place in places] if leaf.shape else [name]
    return names


def _numeric_leaves(tree: Any) -> list[tuple[Any, Any]]:
    leaves = jax.tree.leaves_with_path(tree)
    return [x for x in leaves if not jnp.issubdtype(x[1].dtype, jax.dtypes.prng_key)]


def _features(
    of_pair: Any,
    of_state: Any,
    reset: Any,
    state: Any,
    num_actions: int,
    names: Iterable[str] | None,
) -> FunctionFeatures:
    role, function = ("state_features", of_state) if of_pair is None else ("features", of_pair)
    vector = _traced(role, function, *([state] if of_pair is None else [state, _NUMBER]))
    if len(getattr(vector, "shape", ())) != 1 or not vector.size:
        raise ValueError(f"{role} must return one vector, but gave {_described(vector)}")
    if names is None and isinstance(function, FeatureMap):
        names = function.names_at(state)
    names = tuple(map(str, (getattr(function, "names", None) or ()) if names is None else names))
    if names and len(names) != vector.size:
        raise ValueError(f"{role} has {vector.size} entries, but there are {len(names)} names")
    kind, width = (
        (StateFeatures, vector.size + 1) if of_pair is None else (PairFeatures, vector.size)
    )
    unstated = np.full(2, np.nan)
    return kind(Function.of(function), unstated, Function.of(reset), num_actions, width, names)


def _traced(role: str, function: Any, *arguments: Any) -> Any:
    """The shapes that a function returns, or one message that names it and its fault."""
    if not callable(function):
        raise ValueError(f"{role} must be a function, {_SIGNATURES[role]}; got {function!r}")
    try:
        with user_code.tracing(object()):
            (first, shapes), (second, _) = (
                jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*arguments)
                for _ in range(2)
            )
    except Exception as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            raise ValueError(f"{role} cannot be traced: {cause}. {_TRACING_ADVICE}") from error
        raise ValueError(
            f"{role} must work as {_SIGNATURES[role]}, but failed with "
            f"{type(error).__name__}: {cause}"
        ) from error
    if _numbers(first) != _numbers(second):
        raise ValueError(
            f"{role} computes with other numbers each time it is called, as it would with "
            "numpy.random. Compiling would freeze one draw for all steps and seeds: use jax.random "
            "with the key, and draw fixed numbers outside the function."
        )
    return shapes


def _numbers(closed: Any) -> list[bytes]:
    """The constants that Python or NumPy put into a traced function."""
    operands = itertools.chain(closed.jaxpr.outvars, *(x.invars for x in closed.jaxpr.eqns))
    values = [*closed.consts, *(x.val for x in operands if isinstance(x, Literal))]
    return [np.asarray(x).tobytes() for x in values if not isinstance(x, jax.Array)]


def _check_step(answer: Any, state: Any) -> None:
    if not isinstance(answer, tuple | list) or len(answer) != 3:
        several = isinstance(answer, tuple | list)
        found = f"{len(answer)} values" if several else _described(answer)
        raise ValueError(f"step must return (next state, reward, terminated), but gave {found}")
    following, reward, terminated = answer
    form: object = jax.tree.structure(following)
    if form != jax.tree.structure(state):
        raise ValueError(
            f"step changes the state's structure: reset gives {jax.tree.structure(state)}, and "
            f"step gives {form}"
        )
    for (path, old), new in zip(
        jax.tree.leaves_with_path(state), jax.tree.leaves(following), strict=True
    ):
        rounded = jnp.issubdtype(new.dtype, jnp.floating) > jnp.issubdtype(old.dtype, jnp.floating)
        narrow = old.dtype == bool or (
            jnp.issubdtype(old.dtype, jnp.integer) and old.dtype.itemsize < 4
        )
        if old.shape != new.shape or rounded or (narrow and new.dtype != old.dtype):
            raise ValueError(
                f"step changes the shape or type of state{jax.tree_util.keystr(path)}: reset gives "
                f"{_described(old)}, and step gives {_described(new)}"
            )
    _check_shape("step, as its reward,", reward, ())
    _check_shape("step, as terminated,", terminated, ())
    if reward.dtype == bool and terminated.dtype != bool:
        raise ValueError("step must return (next state, reward, terminated), in this order")


def _check_shape(role: str, value: Any, shape: tuple[int, ...]) -> None:
    if getattr(value, "shape", None) != shape:
        wanted = f"shape {list(shape)}, an entry for each action" if shape else "one number"
        raise ValueError(f"{role} must return {wanted}, but gave {_described(value)}")


def _described(value: Any) -> str:
    if hasattr(value, "shape"):
        return f"{value.dtype} of shape {list(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"
