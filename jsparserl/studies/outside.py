"""Results that were made elsewhere, such as by a rival in another library, read into a study."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jsparserl.common import checks
from jsparserl.offline.columns import Table
from jsparserl.offline.reading.sources import read_table
from jsparserl.studies.cells import OUTSIDE, Cells
from jsparserl.studies.values import settings_text

Place = tuple[dict[str, Any], np.ndarray]  # values on the shared axes, and the checkpoints there

_NEEDED = ("seed", "episode", "value")
_SYNONYMS = {"round": "episode", "learner": "agent"}  # as the study's tables and figures say


class Outside(NamedTuple):
    """One learner's runs at one point of the grid."""

    label: str
    point: dict[str, Any]
    episodes: np.ndarray
    totals: np.ndarray  # [instance, seed, episode]


def read(
    cells: Cells, source: Any, label: str | None, cumulative: bool | None, decimal: str | None
) -> list[Outside]:
    """A file's results at those of a study's places that it has. See `Study.with_outside`."""
    is_file, shared = isinstance(source, str | Path), cells.layout["shared"]
    axes = [name for name in cells.dimensions if name in shared]
    places = [
        ({k: x for k, x in cells.point(index).items() if k in shared}, cells.episodes(index))
        for index in cells
    ]
    with checks.about(source if is_file else "the table"):
        if not isinstance(cumulative, bool):  # noise can make either kind look like the other
            raise ValueError(
                "say what its values are: set `cumulative` to true if each is the total so far, "
                "or to false if each is one episode's"
            )
        rows = _rows(read_table(source, [*_NEEDED, *axes], decimal=decimal), places, axes)
        if label is not None and "agent" in rows and rows["agent"].nunique() > 1:
            raise ValueError("its column 'agent' names several learners, so leave `label` out")
        if label is not None or "agent" not in rows:
            rows["agent"] = str(label or (Path(source).stem if is_file else "outside"))
        if clash := set(rows["agent"]).intersection(cells.agents):
            raise ValueError(f"two agents are called {min(clash)!r}; give each its own label")
        return list(_results(rows, places, axes, cumulative))


def attached(dataset: Any, results: Sequence[Outside]) -> Any:
    """A copy of a study's Dataset that holds them. Each has its own seeds and checkpoints."""
    if not results:
        return dataset
    layout, dataset = json.loads(dataset.attrs["layout"]), dataset.copy()
    entries = layout.setdefault(OUTSIDE, [])
    for result in results:
        name = f"{OUTSIDE}_{len(entries)}"
        dataset[name] = [f"{name}_{x}" for x in ("instance", "seed", "episode")], result.totals
        dataset.coords[f"{name}_episode"] = result.episodes
        entries.append({"label": result.label, "point": result.point})
    return dataset.assign_attrs(layout=json.dumps(layout))


def _rows(table: Table, places: Sequence[Place], axes: Sequence[str]) -> pd.DataFrame:
    """The columns that matter, under their own names and with the study's own values on axes."""
    plain = {checks.plain(name): name for name in table.frame}
    names = {_SYNONYMS[k]: plain[k] for k in _SYNONYMS if k in plain} | plain
    seed, episode, value = (names.get(name) or table.find(name) for name in _NEEDED)
    episodes = table.numbers(episode)
    if (odd := (episodes % 1 != 0) | (episodes < 0)).any():
        table.refuse(episode, odd, "{} is not the number of an episode")
    rows = pd.DataFrame({"seed": table.text(seed), "episode": episodes.astype(np.int64)})
    rows["value"] = table.numbers(value)
    rows["instance"] = table.text(names["instance"]) if "instance" in names else ""
    if "agent" in names:
        rows["agent"] = table.categories(names["agent"], blank=None)
    for axis in axes:
        known = {point[axis] for point, _ in places}
        if column := names.get(checks.plain(axis)):
            is_text = any(isinstance(x, str) for x in known)
            rows[axis] = table.text(column) if is_text else table.numbers(column)
            if (stray := ~rows[axis].isin(known)).any():
                table.refuse(column, stray, "the study does not have the value {} on this axis")
        elif len(known) > 1 and axis != "episodes":  # a long run's start stands for a short one
            raise ValueError(f"the study varies {axis}, so a column of that name is needed")
    run = rows.columns.drop("value")
    if (twice := rows.duplicated(run)).any():
        table.refuse(episode, twice, "this seed has had episode {} already")
    return rows


def _results(
    rows: pd.DataFrame, places: Sequence[Place], axes: Sequence[str], cumulative: bool
) -> Iterator[Outside]:
    distinct = {settings_text(point): (point, checkpoints) for point, checkpoints in places}
    given = [axis for axis in axes if axis in rows]
    lengths = {checkpoints[-1] for _, checkpoints in places}
    for label, own in rows.groupby("agent", sort=False):
        for text, (point, checkpoints) in distinct.items():
            runs = own[(own[given] == [point[axis] for axis in given]).all(axis=1)]
            if not runs.empty:
                with checks.about(str(label) + f" at {text}" * bool(text)):
                    episodes, totals = _totals(runs, checkpoints, lengths, cumulative)
                yield Outside(str(label), point, episodes, totals)


def _totals(
    runs: pd.DataFrame, checkpoints: np.ndarray, lengths: set[int], cumulative: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The episodes that are kept, and the totals there, [instance, seed, episode]."""
    counts = runs.groupby(["instance", "seed"], sort=False).size()
    episodes, last = np.unique(runs["episode"]), checkpoints[-1]
    if counts.min() < len(episodes):
        instance, seed = counts.idxmin()
        had = runs.loc[(runs["instance"] == instance) & (runs["seed"] == seed), "episode"]
        name = f"seed {seed}" + f" of instance {instance}" * bool(instance)
        raise ValueError(
            f"{name} lacks episode {np.setdiff1d(episodes, had)[0]:,}, which others have"
        )
    seeds = counts.groupby("instance").size()
    if seeds.nunique() > 1:
        raise ValueError("every instance needs the same number of seeds")
    values = runs.sort_values(["instance", "seed", "episode"])["value"].to_numpy()
    values = values.reshape(len(seeds), -1, len(episodes))
    if episodes[0] == 0 and len(episodes) == episodes[-1] + 1 and episodes[-1] not in lengths:
        episodes = episodes + 1  # they were counted from 0
    elif episodes[0] == 0:  # a row from before any play
        episodes, values = episodes[1:], values[..., 1:]
    if last not in episodes:
        raise ValueError(f"there is no row for episode {last:,}, at which the study ends")
    totals = values if cumulative else np.cumsum(values * np.diff(episodes, prepend=0), axis=-1)
    kept = np.isin(episodes, checkpoints)
    if kept.sum() < len(checkpoints):  # it has checkpoints of its own
        kept = episodes <= last
    return episodes[kept], totals[..., kept]
