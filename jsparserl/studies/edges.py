"""Tuned choices at the edge of their grid, beyond which a better candidate may lie."""

import collections
import contextlib
import re

import numpy as np

from jsparserl.studies.cells import OUTSIDE, Cells, Index

EDGE_MARK = "‡"
EDGE_NOTE = f"{EDGE_MARK} tuned to the edge of its grid"


def edges(cells: Cells, index: Index) -> dict[str, str]:
    """For each parameter that was chosen at an end, "smaller" or "larger": what to try next.

    A choice of 0 is no edge, and nor is one that only tied with another value.
    """
    if OUTSIDE in index or "tuned" not in cells.dataset or not cells.value("tuned", index):
        return {}
    texts = list(cells.value("candidate", index))
    tried, best = list(map(_numbers, texts)), texts.index(cells.value("tuned", index))
    scores, found = cells.value(f"tuning_{cells.metric}", index), {}
    for name, chosen in tried[best].items():
        values = np.array([candidate.get(name, chosen) for candidate in tried])
        others = values != chosen
        if chosen != 0 and others.any() and not (scores[others] == scores[best]).any():
            if chosen == values.min():
                found[name] = "smaller"
            elif chosen == values.max():
                found[name] = "larger"
    return found


def advice(cells: Cells) -> list[str]:
    """A sentence for each list that should be extended."""
    found: collections.Counter[tuple[int, str, str, float]] = collections.Counter()
    for index in cells:
        for name, way in edges(cells, index).items():
            found[index["agent"], name, way, _numbers(cells.value("tuned", index))[name]] += 1
    totals = collections.Counter(index["agent"] for index in cells)
    return [
        f"{EDGE_MARK} {cells.agents[agent]} chose {name}={value:g}"
        + f" in {count:,} of {totals[agent]:,} cells" * (totals[agent] > 1)
        + f": add {way} values."
        for (agent, name, way, value), count in found.items()
    ]


def _numbers(candidate: str) -> dict[str, float]:
    """The parameters that are numbers, from a candidate as the Dataset holds it: `a=1, b=x`."""
    found = {}
    for setting in re.split(r", (?=\w+=)", candidate):
        name, _, value = setting.partition("=")
        with contextlib.suppress(ValueError):
            found[name] = float(value)
    return found
