"""Environments and agents by name, for the command line and for study files."""

import functools
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from jsparserl import agents, envs
from jsparserl.common import checks
from jsparserl.core.model import MDP
from jsparserl.core.simulator import Simulator

_ADDED = "irrelevant_features", "reward_noise", "distractors"  # parameters of any environment
IRRELEVANT, REWARD_NOISE, DISTRACTORS = _ADDED


def _is_environment(name: str) -> bool:
    return name[0].islower() and not name.startswith(("from_", "with_", "load", "save", "to_"))


def _dashed(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", name).lower()


ENVIRONMENTS = {_dashed(name): name for name in envs.__all__ if _is_environment(name)}  # type: ignore[attr-defined]
AGENTS = {
    _dashed(name): name
    for name in agents.__all__  # type: ignore[attr-defined]
    if name[0].isupper() and not name.endswith(("Agent", "Needs", "Stop", "Until"))
}


def environment_factory(name: str, folder: Path = Path()) -> Callable[..., Any]:
    """The constructor behind a built-in name, a file's path, a Gymnasium id or `module:name`."""
    if name.lower().endswith((".csv", ".parquet")):
        from jsparserl.studies.labelled import load_labelled  # pandas is slow to import

        return functools.partial(load_labelled, folder / name)
    if name.endswith(".py"):
        raise ValueError(f"name the function that builds the environment too, as in {name}:make")
    if name.lower().endswith((".npz", ".mat")) or (folder / name).is_file():
        return lambda horizon=None: envs.load(folder / name, horizon)
    if name.startswith("gymnax:"):
        return functools.partial(envs.from_gymnax, name.removeprefix("gymnax:"))
    gymnasium_id = re.fullmatch(r"gym(?:nasium)?:(.+)|([\w/.-]+-v\d+)", name)
    if gymnasium_id:
        return lambda **options: envs.from_gymnasium(gymnasium_id[1] or gymnasium_id[2], **options)
    if ":" in name:
        return _imported(name, folder)
    return getattr(envs, ENVIRONMENTS[checks.choice("environment", name, ENVIRONMENTS)])


def agent_factory(name: str, folder: Path = Path()) -> Callable[..., Any]:
    """The class behind a built-in name or `module:name`."""
    if ":" in name:
        return _imported(name, folder)
    return getattr(agents, AGENTS[checks.choice("agent", name, AGENTS)])


def parameters_of(factory: Callable[..., Any]) -> list[str] | None:
    """The names that a constructor takes, or None if it takes any."""
    parameters = inspect.signature(factory).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    return list(parameters)


def spelled(names: Iterable[str] | None, values: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """The values under the listed names; an unknown key suggests the nearest. None allows any."""
    found: dict[str, Any] = {}
    for key, value in values.items():
        name = key if names is None else checks.choice(kind, key, names)
        if name in found:
            raise ValueError(f"the {kind} {name!r} is given twice")
        found[name] = value
    return found


def build(factory: Callable[..., Any], values: Mapping[str, Any], owner: str) -> Any:
    """Calls a constructor with parameters that a user typed."""
    arguments = spelled(parameters_of(factory), values, f"parameter of {owner}")
    signature = inspect.signature(factory)
    for name, parameter in signature.parameters.items():
        is_count = type(parameter.default) is int or parameter.annotation in (int, "int")
        if is_count and isinstance(value := arguments.get(name), float) and value.is_integer():
            arguments[name] = int(value)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise ValueError(f"{owner}: {error}") from None
    return factory(**arguments)


def environment_parameters(factory: Callable[..., Any]) -> list[str] | None:
    """The names that `build_environment` takes, or None if it takes any."""
    names = parameters_of(factory)

    return None if names is None else list(dict.fromkeys([*names, *_ADDED, "seed"]))


def build_environment(factory: Callable[..., Any], values: Mapping[str, Any], owner: str) -> Any:
    """`build`, with two more parameters for any MDP, and one for any simulator.

    `irrelevant_features` adds so many, drawn from `seed`. `reward_noise` makes the rewards unknown.
    `distractors` adds so many drifting columns.
    """
    arguments = spelled(environment_parameters(factory), values, f"parameter of {owner}")
    own = parameters_of(factory) or []
    added = {x: arguments.pop(x) for x in _ADDED if x in arguments and x not in own}
    seed = arguments.get("seed", 0)
    if IRRELEVANT in added and "seed" not in own:
        arguments.pop("seed", None)
    env = build(factory, arguments, owner)
    if IRRELEVANT in added:
        count = checks.count(IRRELEVANT, added[IRRELEVANT], least=0)
        if not isinstance(env, MDP):
            advice = ". Use distractors, or features.irrelevant" * isinstance(env, Simulator)
            raise ValueError(f"{IRRELEVANT} needs a single MDP, which {owner} is not{advice}")
        env = envs.with_irrelevant_features(env, count, seed=seed) if count else env
    if REWARD_NOISE in added:
        if not isinstance(env, MDP) and not callable(env):
            raise ValueError(f"{REWARD_NOISE} needs an MDP or a family, which {owner} is not")
        noise = checks.number(REWARD_NOISE, added[REWARD_NOISE], least=0)
        env = envs.with_unknown_rewards(env, noise)
    if DISTRACTORS in added:
        env = envs.with_distractors(env, checks.count(DISTRACTORS, added[DISTRACTORS], least=0))
    return env


def constant(value: Any) -> Callable[..., Any]:
    """The constructor of something that is already built."""
    return lambda: value


def _imported(reference: str, folder: Path) -> Callable[..., Any]:
    """`module:name` or `path/to/module.py:name`, which may lie in `folder`."""
    path, _, name = reference.rpartition(":")
    file = folder.resolve() / f"{path.removesuffix('.py')}.py"
    module_name = file.stem
    if module_name.startswith("."):
        raise ValueError(f"{reference} must be module:name, as in my_agents:Greedy")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ValueError(f"cannot import {reference}: {error}") from None
    loaded = getattr(module, "__file__", None) or "Python itself"
    if file.is_file() and Path(loaded).resolve() != file.resolve():
        raise ValueError(
            f"cannot import {file}, since a module called {module_name} comes from {loaded}; "
            "rename the file"
        )
    if not hasattr(module, name):
        public = [item for item in vars(module) if not item.startswith("_")]
        name = checks.choice(f"name in {module_name}", name, public)
    found = getattr(module, name)
    takes = list(inspect.signature(found).parameters) if callable(found) else ["key"]
    if takes == ["key"] or takes[1:] == ["state", "action"]:
        return constant(found)  # no constructor: an environment, an agent, a family or a bare step
    return found
