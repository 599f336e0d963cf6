"""New rows in the features that a fit or a log already has, whatever their columns' order."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jsparserl.common import checks
from jsparserl.offline.columns import Feature, Table
from jsparserl.offline.log import state_rows, unnamed
from jsparserl.offline.reading import read_table


def encode(rows: Any, features: Sequence[Feature], needed: np.ndarray) -> np.ndarray:
    """The `needed` features of an array [n, p], a DataFrame or a file, as [n, len(needed)]."""
    wanted = [features[place] for place in needed]
    if isinstance(rows, pd.Series) and rows.index.dtype.kind == "O":  # one row of a frame
        rows = rows.to_frame().T.infer_objects()
    if isinstance(rows, str | Path):
        labels = [feature.column for feature in features if feature.category]
        table = read_table(rows, [feature.column for feature in features], labels)
        _refuse_shifted(features, table.frame.columns)
    elif isinstance(rows, pd.DataFrame) and not _never_named(features, rows.columns):
        table = Table(rows.rename(columns=lambda name: str(name).strip()))
    else:
        one_row = np.ndim(rows) == 1 < len(features)
        states = state_rows("states", np.asarray(rows)[None] if one_row else rows)
        if states.shape[1] != len(features):
            raise ValueError(f"states must be [n, {len(features)}], got {list(states.shape)}")
        checks.finite("states", states)
        return states[:, needed]

    wanted = [Feature(table.find(column), category) for column, category in wanted]
    for column in {feature.column for feature in wanted if feature.category}:
        known = [feature.category for feature in wanted if feature.column == column]
        if (new := ~table.text(column).isin(known)).any():
            table.refuse(column, new, f"{{}} is not among the log's categories: {', '.join(known)}")
    return table.matrix(wanted, np.arange(len(table.frame)))


def realign(
    states: np.ndarray, given: Sequence[Feature], features: Sequence[Feature], needed: np.ndarray
) -> np.ndarray:
    """As `encode`, for the states [n, len(given)] of another log."""
    from_array = given == unnamed(len(given)) and not set(features) <= set(given)
    if given == features or from_array or _never_named(features, [x.column for x in given]):
        if len(given) != len(features):
            raise ValueError(f"the fit has {len(features)} features, and the log {len(given)}")
        return states[:, needed]

    spelled = {checks.plain(x.column): x.column for x in given} | {
        x.column: x.column for x in given
    }

    def key(feature: Feature) -> Feature:
        column = spelled.get(feature.column) or spelled.get(checks.plain(feature.column))
        return feature._replace(column=column or feature.column)

    places = {feature: place for place, feature in enumerate(given)}
    wanted = [key(features[place]) for place in needed]
    shared = {x.column for x in wanted if x.category} & {x.column for x in places if x.category}
    for feature, place in places.items():
        if feature.column in shared and feature not in wanted:
            raise ValueError(f"the fit never saw the category {given[place].name}")
    aligned = np.zeros((len(states), len(wanted)), states.dtype)  # a category may not occur here
    for column, feature in enumerate(wanted):
        if feature in places:
            aligned[:, column] = states[:, places[feature]]
        elif feature.column not in shared:
            advice = ". If its column is there, list that in `categories`" * bool(feature.category)
            raise ValueError(f"the log lacks {features[needed[column]].name!r}{advice}")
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
