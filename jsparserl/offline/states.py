"""New rows in the features that a fit or a log already has, whatever their columns' order."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from jsparserl.common import checks
from jsparserl.offline.columns import MISSING, Feature, Table
from jsparserl.offline.log import state_rows, unnamed
from jsparserl.offline.reading.sources import plain_columns, read_table


def encode(rows: Any, features: Sequence[Feature], needed: np.ndarray) -> np.ndarray:
    """The `needed` features of an array [n, p] or of named columns, as [n, len(needed)]."""
    wanted = [features[place] for place in needed]
    if isinstance(rows, tuple) and hasattr(rows, "_asdict"):  # its fields are columns, not rows
        rows = rows._asdict()
    if isinstance(rows, Mapping):
        rows = _as_frame(rows, {feature.column for feature in features})
    if isinstance(rows, pd.Series) and rows.index.dtype.kind == "O":  # one row of a frame
        rows = rows.to_frame().T.infer_objects()
    if isinstance(rows, str | Path):
        labels = [feature.column for feature in features if feature.category]
        table = read_table(rows, [feature.column for feature in features], labels)
        _refuse_shifted(features, table.frame.columns)
    elif isinstance(rows, pd.DataFrame) and not _never_named(features, rows.columns):
        table = Table(plain_columns(rows, [feature.column for feature in features]))
    else:
        one_row = np.ndim(rows) == 1 < len(features)
        states = state_rows("states", np.asarray(rows)[None] if one_row else rows)
        if states.shape[1] != len(features):
            raise ValueError(f"states must be [n, {len(features)}], got {list(states.shape)}")
        checks.finite("states", states)
        return states[:, needed]

    # A log's own frame has a column for each indicator.
    wanted = [Feature(x.name) if x.category and x.name in table.frame else x for x in wanted]
    wanted = [feature._replace(column=table.find(feature.column)) for feature in wanted]
    for column in {x.column for x in wanted} - {x.column for x in wanted if not x.category}:
        known = [feature.category for feature in wanted if feature.column == column]
        if (new := ~table.text(column, MISSING).isin(known)).any():
            table.refuse(column, new, f"{{}} is not among the log's categories: {', '.join(known)}")
    for column in {x.column for x in wanted if not x.category and x.fill is None}:
        if (blank := table.missing(column)).any():
            table.refuse(column, blank, "the value is missing, and the log had none missing there")
    return table.matrix(wanted, np.arange(len(table.frame)))


def _as_frame(columns: Mapping[Any, Any], names: set[str]) -> pd.DataFrame:
    """From a value or n values for each name. A simulator's vector `x` is `x[0]`, `x[1]`, …"""
    arrays: dict[Any, np.ndarray] = {}
    for name, values in columns.items():
        array = np.atleast_1d(np.asarray(values))
        if f"{name}[0]" in names and name not in names:
            arrays |= {f"{name}[{place}]": x for place, x in enumerate(np.atleast_2d(array).T)}
        else:
            arrays[name] = array
    if len({x.shape for x in arrays.values()}) != 1 or any(x.ndim > 1 for x in arrays.values()):
        shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in arrays.items())
        raise ValueError(f"states need one value or n for each of the fit's `names`, got {shapes}")
    return pd.DataFrame(arrays)


def for_many(function: Any, settings: dict[str, Any]) -> Any:
    """A simulator's feature function, which takes one state, for a batch of them or for one."""
    if "state_axes" not in settings:
        return function
    actions = settings.get("paired_actions")

    def of_state(state: Any) -> Any:
        if actions is None:
            return function(state)
        return jax.vmap(function, (None, 0))(state, np.arange(actions, dtype=np.int32))

    compiled = jax.jit(jax.vmap(of_state))

    def of_states(states: Any) -> Any:
        states = np.asarray(states) if isinstance(states, list) else states
        if np.ndim(jax.tree.leaves(states)[0]) == settings["state_axes"]:
            states = jax.tree.map(lambda leaf: np.asarray(leaf)[None], states)
        return compiled(states)

    return of_states


def realign(
    states: np.ndarray, given: Sequence[Feature], features: Sequence[Feature], needed: np.ndarray
) -> np.ndarray:
    """As `encode`, for the states [n, len(given)] of another log."""
    from_array = given == unnamed(len(given)) and not set(features) <= set(given)
    if given == features or from_array or _never_named(features, [x.column for x in given]):
        if len(given) != len(features):
            raise ValueError(f"the fit has {len(features)} features, and the log {len(given)}")
        return states[:, needed]

    # A log that was read from its own frame has a column of numbers for each indicator.
    split = {x.name: x for x in (*features, *given) if x.category}
    given, features = ([split.get(x.name, x) for x in some] for some in (given, features))
    columns = [x.column for x in given]
    spelled = {checks.plain(name): name for name in columns} | {name: name for name in columns}

    def key(feature: Feature) -> tuple[str, str]:
        column = spelled.get(feature.column) or spelled.get(checks.plain(feature.column))
        return column or feature.column, feature.category

    places = {feature[:2]: place for place, feature in enumerate(given)}
    wanted = [key(features[place]) for place in needed]
    labelled = {name for name, category in wanted if category}
    for (name, category), place in places.items():
        matters = name in labelled or (category == MISSING and (name, "") in wanted)
        if category and matters and (name, category) not in wanted:
            raise ValueError(f"the fit never saw the category {given[place].name}")
    aligned = np.zeros((len(states), len(wanted)), states.dtype)  # a category may not occur here
    for column, (name, category) in enumerate(wanted):
        feature = features[needed[column]]
        if (name, category) in places:
            aligned[:, column] = states[:, places[name, category]]
            if feature.fill is not None and (name, MISSING) in places:  # each log has its own
                aligned[states[:, places[name, MISSING]] == 1, column] = feature.fill
        elif not category or not any(x == name and (y or category == MISSING) for x, y in places):
            advice = ". If its column is there, list that in `categories`" * bool(category)
            raise ValueError(f"the log lacks {feature.name!r}{advice}")
    return aligned


def _never_named(features: Sequence[Feature], columns: Iterable[Any]) -> bool:
    """Whether they have an array's default names, and no column does. Then only order can match."""
    _refuse_shifted(features, columns)
    given = {checks.plain(str(name)) for name in columns}
    return features == unnamed(len(features)) and given.isdisjoint(x.name for x in features)


def _refuse_shifted(features: Sequence[Feature], columns: Iterable[Any]) -> None:
    """Columns X1 to Xp would match an array's default names, each one place off."""
    given, dim = {checks.plain(str(name)) for name in columns}, len(features)
    if features == unnamed(dim) and "x0" not in given and f"x{dim}" in given:
        raise ValueError(
            f"these columns count from 1, and the features are x0 to x{dim - 1}. Pass an array, or "
            "give `from_arrays` the columns' `names`"
        )
