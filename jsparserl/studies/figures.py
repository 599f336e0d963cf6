"""A study's figure: final regret against an axis, or regret curves."""

import contextlib
import textwrap
from typing import Any

import numpy as np

from jsparserl.results import statistics
from jsparserl.results.plots import line_style, literal, new_axes
from jsparserl.studies.cells import CURVES, Cells, Index
from jsparserl.studies.values import settings_text

_MOST_LINES = 8
_MARKERS = "os^vDPX<>"


def marker(number: int) -> str:
    """Lines with points differ in these too."""
    return _MARKERS[number % len(_MARKERS)]


def plot_study(
    cells: Cells, x: str | None, ax: Any, log: bool | None, fixed: dict[str, Any]
) -> Any:
    """One line for each agent and each value of the axes that are neither x nor fixed."""
    x = _default_x(cells, fixed) if x is None else cells.column(x, CURVES)
    chosen = cells.lines(x, fixed)
    crowded = ax is None and len(chosen) > 4
    ax = new_axes() if ax is None else ax
    curves = x == CURVES
    numeric = curves or cells.dataset[x].dtype.kind in "if"
    for label, indices in chosen.items():
        number = len(ax.get_legend_handles_labels()[1])
        style, label = line_style(number), literal(textwrap.fill(label, 36))
        xs, (mean, low, high) = _curve(cells, indices[0]) if curves else _finals(cells, indices, x)
        if curves or x not in cells.point(indices[0]):
            ax.plot(xs, mean, label=label, **style)
            ax.fill_between(xs, low, high, color=style["color"], alpha=0.25, linewidth=0)
        else:
            style |= {} if numeric else {"linestyle": "none"}
            ax.plot(xs, mean, label=label, marker=marker(number), markersize=4, **style)
            ax.vlines(xs, low, high, color=style["color"], linewidth=1)

    for axis, column, applies in ((ax.set_xscale, 0, numeric), (ax.set_yscale, 1, True)):
        values = np.concatenate([line.get_xydata()[:, column] for line in ax.lines])
        values = values[np.isfinite(values)]
        if applies and len(values) and values.min() > 0:
            wide = not curves and values.max() >= (8, 30)[column] * values.min()
            axis("log" if log or (log is None and wide) else "linear")
    ax.set_xlabel(literal("episodes" if curves else x))
    ax.set_ylabel("cumulative regret" if curves else "final regret")
    title = cells.dataset.attrs["title"] or cells.layout["environment"]
    title = "; ".join(filter(None, (title, settings_text(fixed))))
    ax.set_title(literal(textwrap.fill(title, 64)), fontsize=9)
    kind = cells.dataset.attrs["band"] if curves else "pointwise"
    count = cells.dataset.sizes[cells.over.removesuffix("s")]
    key = f"mean, {kind} 95% interval over {count:,} {cells.over}"
    below = {"loc": "upper left", "bbox_to_anchor": (-0.1, -0.2), "ncols": 2} if crowded else {}
    if crowded:
        ax.figure.set_figheight(ax.figure.get_figheight() + 0.11 * len(chosen))
    ax.legend(title=key, fontsize=8, title_fontsize=7, frameon=False, alignment="left", **below)
    return ax


def overview(cells: Cells) -> Any:
    """The study's own figure. Axes are fixed at their first value until few lines are left."""
    x = cells.layout["plot"].get("x") or _default_x(cells, {})
    fixed: dict[str, Any] = {}
    for name in reversed(cells.dimensions[1:]):
        if name != cells.along(x) and len(cells.lines(x, fixed)) > _MOST_LINES:
            narrower = fixed | {name: cells.value(name, {name: 0})}
            with contextlib.suppress(ValueError):  # no cell has all of these values
                left = {line[0]["agent"] for line in cells.lines(x, narrower).values()}
                fixed = narrower if len(left) == len(cells.agents) else fixed
    return plot_study(cells, x, None, cells.layout["plot"].get("log"), fixed).figure


def _default_x(cells: Cells, fixed: dict[str, Any]) -> str:
    """The first axis of numbers, or else of names, that has several values."""
    free = [x for x in cells.dimensions[1:] if x not in fixed and cells.dataset.sizes[x] > 1]
    return min(free, key=lambda x: cells.dataset[x].dtype.kind not in "if", default=CURVES)


def _interval(cells: Cells, samples: np.ndarray, simultaneous: bool = False) -> Any:
    found = statistics.interval(samples, over=cells.over, simultaneous=simultaneous, warn=False)
    return found.value, found.low, found.high


def _curve(cells: Cells, index: Index) -> tuple[Any, Any]:
    episodes, curves = cells.value(CURVES, index), cells.value("curve", index)
    if cells.over == "seeds" or np.isnan(curves).any():
        names = ("curve", "curve_low", "curve_high")
        return episodes, [cells.value(name, index).mean(axis=0) for name in names]
    return episodes, _interval(cells, curves[:, None], cells.dataset.attrs["band"] != "pointwise")


def _finals(cells: Cells, indices: list[Index], x: str) -> tuple[Any, Any]:
    """An agent without the axis gives a level line."""
    if x not in cells.point(indices[0]) and len(indices) == 1:
        everywhere = dict.fromkeys(cells.dataset[x].values.ravel().tolist())
        places = [(value, indices[0]) for value in everywhere if value == value and value != ""]
    else:
        places = [(cells.value(x, index), index) for index in indices]
    if cells.dataset[x].dtype.kind in "if":
        places.sort(key=lambda place: place[0])
    means = [cells.interval(cells.value("regret", index)) for _, index in places]
    ends = [(mean.value, mean.low, mean.high) for mean in means]
    xs = [literal(value) if isinstance(value, str) else value for value, _ in places]
    return xs, np.transpose(ends)
