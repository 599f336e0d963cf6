"""From a study file or a dictionary to a checked spec."""

import contextlib
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jsparserl.common import checks
from jsparserl.runs.job import MAX_SEEDS
from jsparserl.runs.results.metrics import METRICS
from jsparserl.runs.simulation import PRECISIONS, SAMPLERS
from jsparserl.studies import catalog
from jsparserl.studies.spec import AgentSpec, StudySpec
from jsparserl.studies.values import MAX_JOBS, as_list, is_list

_KEYS: dict[str, Any] = {
    "title": "",
    "environment": None,
    "agents": None,
    "metric": "regret",
    "episodes": 20_000,
    "num_seeds": 256,
    "instances": 1,
    "seed": 0,
    "together": [],
    "tuning": {},
    "checkpoints": None,
    "record": None,
    "band": "pointwise",
    "plot": {},
    "outside": [],
    "sampler": "auto",
    "precision": "auto",
    "batch_size": None,
    "rollouts": None,
}


def read_spec(study: Any, /, **overrides: Any) -> StudySpec:
    """From a TOML file's path, a mapping or None, with some keys replaced."""
    folder = Path()
    if isinstance(study, str | os.PathLike):
        study, folder = _read(Path(study)), Path(study).parent
    if not isinstance(study, Mapping | None):
        raise ValueError(
            "a study is a TOML file's path or a dictionary; pass an environment as environment="
        )
    given = catalog.spelled(_KEYS, study or {}, "key") | catalog.spelled(_KEYS, overrides, "key")
    keys: dict[str, Any] = _KEYS | given
    environments, environment = _environment(keys["environment"], folder)
    episodes = _each(lambda value: checks.count("episodes", value), keys["episodes"])
    num_seeds = checks.count("num_seeds", keys["num_seeds"], most=MAX_SEEDS)
    instances = checks.count("instances", keys["instances"], most=MAX_JOBS)
    if instances > 1:
        _check_instances(environments, environment)

    budget = {"trials": None, "num_seeds": min(num_seeds, 64), "instances": instances}
    budget |= catalog.spelled(budget, _table("tuning", keys["tuning"]), "key of tuning")
    trials = budget["trials"]
    tuning_instances = checks.count("tuning.instances", budget["instances"], most=MAX_JOBS)
    if instances == 1 < tuning_instances:
        raise ValueError("tuning.instances must be 1 where instances is 1")
    agents = _agents(keys["agents"], folder)
    if keys["tuning"] and not any(agent.tune for agent in agents):
        raise ValueError("tuning is given, but no agent has a tune table of candidates")
    groups = as_list(keys["together"])
    return StudySpec(
        title=_text("title", keys["title"]),
        environments=environments,
        environment=environment,
        agents=agents,
        episodes=episodes,
        num_seeds=num_seeds,
        instances=instances,
        seed=checks.count("seed", keys["seed"], least=0, most=2**32 - 1),
        together=[as_list(group) for group in groups] if all(map(is_list, groups)) else [groups],
        trials=None if trials is None else checks.count("tuning.trials", trials, most=MAX_JOBS),
        tuning_seeds=checks.count("tuning.num_seeds", budget["num_seeds"], most=MAX_SEEDS),
        tuning_instances=tuning_instances,
        checkpoints=_checkpoints(keys["checkpoints"], max(as_list(episodes), default=1)),
        band=checks.choice("band", keys["band"], ("pointwise", "simultaneous")),
        plot=catalog.spelled(("x", "log"), _table("plot", keys["plot"]), "key of plot"),
        outside=[_outside(entry, folder) for entry in as_list(keys["outside"])],
        options={
            "record": [] if keys["record"] is None else as_list(keys["record"]),
            "sampler": checks.choice("sampler", keys["sampler"], SAMPLERS),
            "precision": checks.choice("precision", keys["precision"], PRECISIONS),
            "metric": checks.choice("metric", keys["metric"], METRICS),
            **{
                k: checks.count(k, keys[k])
                for k in ("batch_size", "rollouts")
                if keys[k] is not None
            },
        },
        given=given,
    )


def _each(function: Callable[[Any], Any], value: Any) -> Any:
    return [function(item) for item in as_list(value)] if is_list(value) else function(value)


def _read(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path}: a study file is TOML text, saved as UTF-8") from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # The line's repr shows what an editor hides, such as a no-break space.
        place = re.search(r"at line (\d+)", str(error))
        line = ": " + repr(text.split("\n")[int(place[1]) - 1][:100]) if place else ""
        raise ValueError(f"{path}: it is not valid TOML: {error}{line}") from None


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{key} must be text in quotes, got {value!r}")
    return value


def _table(key: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{key} must be a table, got {value!r}")
    return value


def _outside(entry: Any, folder: Path) -> dict[str, Any]:
    keys = dict.fromkeys(("file", "label", "cumulative", "decimal"))
    table = entry if isinstance(entry, Mapping) else {"file": entry}
    keys |= catalog.spelled(keys, table, "key of outside")
    if not isinstance(file := keys.pop("file"), str | os.PathLike):
        raise ValueError(f'outside needs file = "...", got {file!r}')
    return {"source": folder / file, **keys}


def _checkpoints(value: Any, longest: int) -> Any:
    if value is None:
        return None
    return _each(lambda point: checks.count("checkpoints", point, most=longest), value)


def _split(key: str, table: Mapping[str, Any], own: list[str]) -> tuple[dict, dict]:
    """A table's own keys, in any spelling, and the rest: a constructor's parameters."""
    ours = {name: value for name, value in table.items() if checks.plain(name) in own}
    found = catalog.spelled(own, ours, f"key of {key}")
    if "name" not in found:
        raise ValueError(f'{key} needs name = "..."; it has only {", ".join(table) or "nothing"}')
    return found, {name: value for name, value in table.items() if name not in ours}


def _parameters(
    factory: Any, names: list[str] | None, values: Mapping[str, Any], owner: str
) -> dict[str, Any]:
    known = {checks.plain(name) for name in names or ()}
    for key in values:
        if key in _KEYS and checks.plain(key) not in known and (names is not None or key != "seed"):
            raise ValueError(
                f"{key} is a key of the study, not a parameter of {owner}: move it above the "
                "first [table]"
            )
    spelled = catalog.spelled(names, values, f"parameter of {owner}")
    # Only our own constructors are known to take no text that looks like a number.
    ours = names is not None and getattr(factory, "__module__", "").startswith("jsparserl.")
    read = _unquoted if ours else lambda value: value
    return {name: _each(read, value) for name, value in spelled.items()}


def _unquoted(value: Any) -> Any:
    for kind in (int, float) if isinstance(value, str) else ():
        with contextlib.suppress(ValueError):
            return kind(value)
    return value


def _environment(entry: Any, folder: Path) -> tuple[dict[str, Callable[..., Any]], dict[str, Any]]:
    """The constructors by name, and the table of "name" and parameters."""
    if entry is None:
        raise ValueError('the key environment is missing, as in environment = "random-sparse"')
    in_table = isinstance(entry, Mapping)
    own, values = _split("environment", entry if in_table else {"name": entry}, ["name"])
    factories: dict[str, Callable[..., Any]] = {}
    items: dict[str, Any] = {}

    def register(item: Any) -> str:
        if isinstance(item, int | float | Mapping | list):
            raise ValueError(f"the environment's name must be text in quotes, got {item!r}")
        if isinstance(item, str | os.PathLike):
            name = item = os.fspath(item)
            factory = catalog.environment_factory(name, folder)
        else:
            name = getattr(item, "name", None) or _name(item)
            # As a table's name a function is a constructor, and by itself a family.
            factory = item if in_table and callable(item) else catalog.constant(item)
        if items.setdefault(name, item) is not item and items[name] != item:
            raise ValueError(
                f"two environments are called {name!r}; give each its own name, as with "
                "mdp.named(...)"
            )
        factories[name] = factory
        return name

    names, parameters = _each(register, own["name"]), {}
    for name, factory in factories.items():
        parameters = _parameters(factory, catalog.environment_parameters(factory), values, name)
    return factories, {"name": names, **parameters}


def _name(item: Any) -> str:
    return getattr(item, "__name__", type(item).__name__)


def _check_instances(factories: Mapping[str, Any], environment: Mapping[str, Any]) -> None:
    if isinstance(environment.get("seed"), list):
        raise ValueError("instances differ in the environment's seed, so it cannot be a list too")
    for name, factory in factories.items():
        takes_seed = "seed" in (catalog.parameters_of(factory) or environment)
        if not takes_seed and catalog.IRRELEVANT not in environment:
            raise ValueError(f"instances must be 1, since {name} has no seed to tell them apart")


def _agents(entries: Any, folder: Path) -> list[AgentSpec]:
    if entries is None or not as_list(entries):
        raise ValueError('the key agents is missing or empty; try agents = ["lasso-fqi"]')
    agents = [_agent(entry, folder) for entry in as_list(entries)]
    labels = [agent.label for agent in agents]
    for label in labels:
        if labels.count(label) > 1:
            raise ValueError(f"two agents are called {label!r}; give each its own label")
    return agents


def _agent(entry: Any, folder: Path) -> AgentSpec:
    table = entry if isinstance(entry, Mapping) else {"name": entry}
    own, values = _split("an agent", table, ["name", "label", "tune"])
    item = own["name"]
    if isinstance(item, str):
        factory = catalog.agent_factory(item, folder)
        label = item.rpartition(":")[2] if ":" in item else factory.__name__
    elif callable(item):
        factory, label = item, _name(item)
    elif hasattr(item, "init"):
        factory, label = catalog.constant(item), repr(item).removesuffix("()")
    else:
        raise ValueError(f"an agent's name must be text in quotes, got {item!r}")
    label = _text("label", own.get("label", "")) or label
    names = catalog.parameters_of(factory)
    parameters = _parameters(factory, names and [*names, "label", "tune"], values, label)
    tune = _parameters(factory, names, _table(f"tune of {label}", own.get("tune", {})), label)
    if both := parameters.keys() & tune.keys():
        raise ValueError(f"{label} has {min(both)} both as a parameter and in tune; keep one")
    return AgentSpec(label, factory, parameters, {name: as_list(x) for name, x in tune.items()})
