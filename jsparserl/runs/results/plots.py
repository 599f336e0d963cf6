"""What all figures share: a style that is readable at column width and to colour-blind readers."""

import contextlib
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from jsparserl.common.files import PathLike, replacing
from jsparserl.runs.results.statistics import DOUBT_MARK, DOUBT_NOTE

# Okabe-Ito
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^vDPX<>"
_LETTER_WIDTH = 0.52  # on average, in units of the font's size


def literal(text: Any) -> str:
    """Text that matplotlib shows as written: no mathematics, and no label hidden for its `_`."""
    escaped = str(text).replace("$", r"\$")
    return " " + escaped if escaped.startswith("_") else escaped


def panels(rows: int = 1, columns: int = 1, size: Any = (5.2, 4), **options: Any) -> Any:
    """The axes of a new pyplot figure, in a flat array."""
    import matplotlib.pyplot as plt

    _, axes = plt.subplots(
        rows, columns, figsize=size, layout="constrained", squeeze=False, **options
    )
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25)
    return axes.ravel()


def draw_curve(ax: Any, number: int, label: str, x: Any, y: Any, *band: Any) -> Any:
    """A line, told from others by its colour and dashes, with a band if its ends are given."""
    style = {"color": _COLOURS[number % len(_COLOURS)], "linestyle": _DASHES[number % len(_DASHES)]}
    if band:
        ax.fill_between(x, *band, color=style["color"], alpha=0.3, linewidth=0)
    return ax.plot(x, y, label=literal(label), **style)[0]


def as_steps(checkpoints: Any, *rows: Any) -> tuple[Any, ...]:
    """The corners of lines on which each value holds from the checkpoint before it."""
    return np.r_[1, np.repeat(checkpoints, 2)[:-1]], *np.repeat(rows, 2, axis=1)


def draw_points(ax: Any, number: int, label: str, x: Any, y: Any, *bars: Any) -> Any:
    """A line with markers, and with bars if their ends are given."""
    line = draw_curve(ax, number, label, x, y)
    line.set(marker=_MARKERS[number % len(_MARKERS)], markersize=3.5)
    if bars:
        ax.vlines(x, *bars, color=line.get_color(), linewidth=1)
    return line


def mark_doubt(line: Any, point: int) -> None:
    """Marks a point whose interval is in doubt; the legend then explains the mark."""
    style = {"textcoords": "offset points", "color": line.get_color(), "fontsize": 8}
    line.axes.annotate(DOUBT_MARK, line.get_xydata()[point], (2, 2), **style)


def ticks_at(ax: Any, values: Any, scale: str = "log") -> None:
    """An x axis with ticks at a grid's values."""
    ax.set_xscale(scale)
    ax.set_xticks(values, [f"{value:,g}" for value in values])
    ax.set_xticks([], minor=True)  # hidden ones would still take most of the drawing time


def set_title(ax: Any, text: str) -> None:
    """A title that is no wider than its axes."""
    wrapped = literal(textwrap.fill(text, _letters(ax, 8)))
    ax.set_title(wrapped, fontsize=8, y=1)  # finding y is slow


def legend_below(axes: Sequence[Any], note: str) -> None:
    """One legend under all of the axes, where it covers no data, headed by the note."""
    from matplotlib.transforms import offset_copy

    ax, several = axes[0], len(axes) > 1
    entries = [entry for x in axes for entry in zip(*x.get_legend_handles_labels(), strict=True)]
    if several:  # a line that is in many panels is listed once
        entries = list({label: (line, label) for line, label in entries}.values())
    space = ax.figure if several else ax
    lines = note.splitlines()
    lines += [DOUBT_NOTE] * any(t.get_text() == DOUBT_MARK for x in axes for t in x.texts)
    longest = max(len(part) for _, label in entries for part in label.split("\n"))
    options: dict[str, Any] = {
        "title": "\n".join(textwrap.fill(line, _letters(space, 6.5)) for line in lines),
        "ncols": max(1, _letters(space, 6.5) // (longest + 7)),  # a handle is 7 letters wide
        "fontsize": 7,
        "title_fontsize": 6.5,
        "columnspacing": 1,
        "labelspacing": 0.3,
        "frameon": False,
    }
    if several:
        ax.figure.legend(*zip(*entries, strict=True), loc="outside lower center", **options)
        return
    figure = ax.get_figure(root=True)
    depth = 8 + 2.1 * ax.xaxis.label.get_fontsize()  # of the ticks and the label, in points
    below = offset_copy(ax.transAxes, figure, y=-depth, units="points")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, **options)
    if figure.get_layout_engine() is None and ax.get_subplotspec() is not None:
        with contextlib.suppress(RuntimeError):  # a colour bar can rule it out
            figure.set_layout_engine("tight")  # or the legend would fall off the page


def _letters(space: Any, font_size: float) -> int:
    """How many fit across axes or a figure."""
    points = 72 * space.bbox.width / space.figure.dpi
    return max(20, int(points / (_LETTER_WIDTH * font_size)))


def save_figure(path: PathLike, figure: Any) -> None:
    """Writes a figure in the format of the path's suffix, and closes it."""
    import matplotlib.pyplot as plt

    try:
        with replacing(path) as scratch, plt.rc_context({"pdf.fonttype": 42}):  # no Type 3 fonts
            figure.savefig(scratch, dpi=200, format=scratch.suffix[1:].replace("tmp", "png"))
        figure.set_layout_engine("none")  # another format need not lay it out again
    finally:
        plt.close(figure)
