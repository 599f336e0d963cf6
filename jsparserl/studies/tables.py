"""A study's Dataset as pandas tables."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jsparserl.runs.results.result import RECORD
from jsparserl.runs.results.statistics import Estimate
from jsparserl.studies.cells import EVALUATION_VARIANCE, OUTSIDE, Cells, Index
from jsparserl.studies.edges import edges


def _frame(rows: Iterable[dict[str, Any]], cells: Cells) -> Any:
    """Axes of whole numbers stay whole where some agents lack them."""
    table = pd.DataFrame(rows)
    for name in table:
        if name.removeprefix("baseline_") in cells.columns and table[name].dtype.kind == "f":
            present = table[name].dropna()
            if ((present % 1 == 0) & (present.abs() < 2**53)).all():
                table[name] = table[name].astype("Int64")
    return table


def tidy(cells: Cells) -> Any:
    """One row for each run."""
    dataset, indices = cells.dataset, list(cells)
    instance, seed = np.indices((dataset.sizes["instance"], dataset.sizes["seed"])).reshape(2, -1)
    table = _frame(map(cells.row, indices), cells)
    table = table.loc[table.index.repeat(len(seed))].reset_index(drop=True)
    table["instance"], table["seed"] = np.tile(instance, len(indices)), np.tile(seed, len(indices))
    for name in (cells.metric, *(name for name in dataset.data_vars if name.startswith(RECORD))):
        table[name] = np.concatenate([cells.value(name, index).ravel() for index in indices])
    return table


def columns(estimate: Estimate, name: str = "mean", **between: Any) -> dict[str, Any]:
    """An estimate as a table holds it, with other columns between its numbers and its words."""
    numbers = {name: estimate.value, "low": estimate.low, "high": estimate.high}
    return numbers | between | {"interval": estimate.kind, "caveat": estimate.caveat or ""}


def summary(cells: Cells, level: float, quantiles: Any) -> Any:
    """One row for each cell."""
    rows = []
    for index in (*cells, *cells.outside):
        row, finals, own = cells.row(index), cells.finals(index), OUTSIDE not in index
        if "tuned" in cells.dataset:
            row["tuned"] = cells.value("tuned", index) if own else ""
            row["extend"] = ", ".join(f"{way} {name}" for name, way in edges(cells, index).items())
        row |= columns(cells.mean(index, level), over=cells.units(index)[1])
        row |= {f"q{100 * q:g}": np.quantile(finals, q) for q in np.atleast_1d(quantiles)}
        if EVALUATION_VARIANCE in cells.dataset:
            row["evaluation_share"] = cells.evaluation_share(index) if own else np.nan
        row["unconverged"] = int(cells.value("unconverged", index).sum()) if own else 0
        row["caveat"] = row.pop("caveat")  # the longest column goes last
        rows.append(row)
    return _frame(rows, cells)


def comparison(cells: Cells, baseline: str | None, level: float) -> Any:
    """One row for each two cells of different agents that agree on every axis that both have."""
    every = [*cells, *cells.outside]
    indices = [[x for x in every if x["agent"] == agent] for agent in range(len(cells.agents))]
    pairs: Any = [(a, b) for b, a in itertools.combinations(range(len(indices)), 2)]
    if baseline is not None:
        base = cells.agents.index(baseline)
        pairs = [(agent, base) for agent in range(len(indices)) if agent != base]
    theirs = {
        name: f"baseline_{name}"
        for _, second in pairs
        for name in cells.layout["columns"][cells.agents[second]]
        if name not in cells.layout["shared"]
    }
    rows = []
    for first, second in pairs:
        own, other = (cells.layout["columns"][cells.agents[agent]] for agent in (first, second))
        common = [name for name in cells.dimensions if name in own and name in other]

        def place(index: Index, names: list[str] = common) -> tuple[Any, ...]:
            return tuple(map(cells.point(index).get, names))

        partners: dict[Any, list[Index]] = {}
        for index in indices[second]:
            partners.setdefault(place(index), []).append(index)
        for index in indices[first]:
            for partner in partners.get(place(index), ()):
                estimate = cells.contrast(index, partner, level)
                names = {"agent": cells.agents[first], "baseline": cells.agents[second]}
                point = dict.fromkeys([*cells.columns, *theirs.values()]) | cells.point(index)
                point |= {theirs[k]: x for k, x in cells.point(partner).items() if k in theirs}
                over = "unpaired" if OUTSIDE in index | partner else cells.over
                rows.append(names | point | columns(estimate, "difference", over=over))
    return _frame(rows, cells)


def exponents(cells: Cells, axes: list[str], **options: Any) -> Any:
    """One row for each line along each axis. The caveat says why a line has no exponent."""
    rows = []
    for x in axes:
        moving = [name for name in cells.columns if cells.along(name) == cells.along(x)]
        for line in cells.lines(x, {}).values():
            if x not in cells.point(line[0]) or len(line) == 1 or OUTSIDE in line[0]:
                continue
            try:
                slope = cells.line_exponent(x, line, **options)
            except ValueError as error:
                slope = Estimate(np.nan, np.nan, np.nan, "", "", str(error))
            place = {"along": x, "window": slope.quantity.removeprefix("exponent over ")}
            found = place | columns(slope, "exponent", over=cells.over)
            point = cells.row(line[0]) | dict.fromkeys(moving)
            rows.append({"fixed_" * (k in found) + k: value for k, value in point.items()} | found)
    table = _frame(rows, cells)
    return table.drop(columns=[x for x in cells.columns if x in table and table[x].isna().all()])


def trials(cells: Cells) -> Any:
    """One row for each candidate that tuning tried in each cell."""
    rows = [
        cells.row(index)
        | {"candidate": text, "mean": mean, "chosen": text == cells.value("tuned", index)}
        for index in (cells if "tuned" in cells.dataset else ())
        for text, mean in zip(
            cells.value("candidate", index),
            cells.value(f"tuning_{cells.metric}", index),
            strict=True,
        )
        if text
    ]
    return _frame(rows, cells)


def failures(cells: Cells) -> Any:
    """One row for each instance of a cell that failed."""
    rows = [
        cells.row(index) | {"instance": instance, "failure": message}
        for index in cells
        for instance, message in enumerate(cells.value("failure", index))
        if message
    ]
    return _frame(rows, cells)
