"""A study's main table, as papers print it: learners by the swept variable."""

import math
from typing import Any

import numpy as np
import pandas as pd

from jsparserl.runs.results.statistics import DOUBT_MARK, DOUBT_NOTE, is_doubt
from jsparserl.studies import writing
from jsparserl.studies.cells import Cells, Index
from jsparserl.studies.edges import EDGE_MARK, EDGE_NOTE, edges
from jsparserl.studies.rounding import Rounded
from jsparserl.studies.values import describe, settings_text

_MOST_COLUMNS = 5  # of entries, that fit across a page


class Headline:
    """Lays out the cells. Entries compete where they share x and the environment's other axes.

    Attributes:
        frame: a pandas table of labels and `Rounded` entries.
        groups: the rows at which another value of those other axes starts.
    """

    def __init__(self, cells: Cells, x: str | None = None, per_episode: bool | None = None) -> None:
        self._cells, self._per_episode = cells, cells.per_episode(per_episode)
        shared = [name for name in cells.axes if name in cells.layout["shared"]]
        x = next(iter(shared + cells.axes), None) if x is None else cells.along(cells.column(x))
        others = [name for name in shared if name != x]
        self._x, values = x, [None] if x is None else cells.dataset[x].values.tolist()

        # By the other shared axes, then by the value of x, then by learner.
        blocks: dict[tuple[Any, ...], dict[Any, dict[str, Index]]] = {}
        for index in (*cells, *cells.outside):
            point = cells.point(index)
            own = {k: v for k, v in point.items() if k in cells.axes and k not in (x, *shared)}
            label = ", ".join(filter(None, [cells.agents[index["agent"]], settings_text(own)]))
            block = blocks.setdefault(tuple(point[k] for k in others), {v: {} for v in values})
            for value in [point[x]] if x in point else values:
                block[value][label] = index

        rows: list[list[Any]] = []
        labels = list(dict.fromkeys(k for b in blocks.values() for xs in b.values() for k in xs))
        turned = len(values) > max(_MOST_COLUMNS, len(labels))
        self.groups: list[int] = []
        for place, block in blocks.items():
            self.groups.append(len(rows))
            entries = {value: self._entries(rivals) for value, rivals in block.items()}
            lines = [[k, *(entries[value].get(k, "") for value in values)] for k in labels]
            if turned:
                lines = [[_text(v), *(entries[v].get(k, "") for k in labels)] for v in values]
            rows += [[*map(_text, place), *line] for line in lines if any(line[1:])]
        heads = [cells.metric if x is None else f"{self._name(x)} = {_text(v)}" for v in values]
        names = [self._name(str(x)), *labels] if turned else ["learner", *heads]
        self.frame = pd.DataFrame(rows, columns=[*map(self._name, others), *names], dtype=object)

    def latex(self) -> str:
        """With its notes."""
        return writing.as_latex(self.frame, self.notes("Bold"), self.groups)

    def markdown(self) -> str:
        """With its notes."""
        return writing.as_markdown(self.frame, self.notes("Bold"))

    def notes(self, bold: str) -> list[str]:
        """What a reader needs to know of the table. `bold` is how the best are shown."""
        cells, entries = self._cells, [x for x in self.frame.values.flat if isinstance(x, Rounded)]
        lengths = {int(cells.episodes(index)[-1]) for index in cells}
        length = f"{min(lengths):,} {cells.unit}s" if len(lengths) == 1 else "the run"
        quantity = f"total {cells.metric}"
        if self._per_episode:
            quantity = f"{cells.metric} per {cells.unit}"
        notes = [
            f"Mean {quantity} in {length} ± 95% interval over {self._units(next(iter(cells)))}."
        ]
        sources: dict[str, dict[str, None]] = {}
        for index in cells.outside:
            sources.setdefault(cells.agents[index["agent"]], {})[self._units(index)] = None
        notes += [f"{k} was run elsewhere, with {' or '.join(x)}." for k, x in sources.items()]
        if any(entry.bold for entry in entries):
            where = f" at each value of {self._name(self._x)}" if self._x else ""
            notes.append(f"{bold}: the best{where}, and those not told apart from it.")
        marks = "".join(entry.marks for entry in entries)
        return notes + [note + "." for note in (DOUBT_NOTE, EDGE_NOTE) if note[0] in marks]

    def _entries(self, rivals: dict[str, Index]) -> dict[str, Any]:
        cells = self._cells
        entries: dict[str, Any] = dict.fromkeys(rivals, "failed")
        means = {k: x for k in rivals if math.isfinite((x := cells.mean(rivals[k])).value)}
        choose = max if cells.metric == "return" else min
        best = choose(means, key=lambda label: means[label].value, default="")
        for label, mean in means.items():
            index, bold = rivals[label], False
            if len(means) > 1 and math.isfinite(means[best].low):
                # Any of the others could beat the truly best by luck, so they share the 5%.
                gap = cells.contrast(index, rivals[best], 1 - 0.05 / (len(means) - 1))
                bold = not (gap.low > 0 or gap.high < 0)
            marks = DOUBT_MARK * is_doubt(mean.caveat) + EDGE_MARK * bool(edges(cells, index))
            scale = cells.episodes(index)[-1] if self._per_episode else 1
            entries[label] = Rounded(
                mean.value / scale, mean.low / scale, mean.high / scale, bold, marks
            )
        return entries

    def _name(self, axis: str) -> str:
        return f"{self._cells.unit}s" if axis == "episodes" else axis

    def _units(self, index: Index) -> str:
        instances, seeds = self._cells.finals(index).shape
        text = f"{seeds:,} seed{'s' * (seeds > 1)}"
        return f"{instances:,} instances of {text} each" if instances > 1 else text


def _text(value: Any) -> str:
    value = describe(value)
    if isinstance(value, str):
        return value
    if abs(value) < 1e7:
        return f"{value:,.10g}"
    return np.format_float_scientific(value, trim="-", exp_digits=1).replace("+", "")
