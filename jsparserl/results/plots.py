"""Regret curves, in a style that is readable at column width and to colour-blind readers."""

import textwrap
from typing import Any

import numpy as np

from jsparserl.common.files import PathLike, replacing
from jsparserl.results import intervals, statistics

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")  # Okabe-Ito
DASHES = ("-", "--", "-.", ":")


def literal(text: Any) -> str:
    """Text that matplotlib shows as written: no mathematics, and no label hidden for its `_`."""
    escaped = str(text).replace("$", r"\$")
    return " " + escaped if escaped.startswith("_") else escaped


def line_style(index: int) -> dict[str, str]:
    """Lines differ in their dashes as well as their colour."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)]}


def new_axes() -> Any:
    """Axes of a new pyplot figure."""
    import matplotlib.pyplot as plt

    ax = plt.subplots(figsize=(5.2, 3.5), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    return ax


def plot_result(result: Any, ax: Any, *, label: str | None, log: bool, simultaneous: bool) -> Any:
    """The mean with its 95% band over seeds (dark) and the middle 90% of seeds (light)."""
    ax = new_axes() if ax is None else ax
    style, episodes = line_style(len(ax.lines)), result.checkpoints
    columns = result.curve.T  # one at a time, so that a million seeds are not copied
    spread = np.array([np.quantile(column, (0.05, 0.95)) for column in columns]).T
    if simultaneous:
        whole = statistics.interval(result.curve, simultaneous=True, warn=False)
        interval = np.array([whole.low, whole.high])
    else:
        interval = np.array([intervals.mean_ends(column, 0.025) for column in columns]).T
    for band, alpha in ((spread, 0.12), (interval, 0.35)):
        ax.fill_between(episodes, *band, color=style["color"], alpha=alpha, linewidth=0)
    label = textwrap.fill(result.settings["agent"] if label is None else label, 48)
    final = statistics.interval(result.final, warn=False)
    if final.caveat:
        label += f"\n({final.caveat.split(':')[0].split(';')[0]})"
    ax.plot(episodes, result.curve.mean(axis=0), label=literal(label), **style)

    ax.set(xlabel="episodes", ylabel="cumulative regret")
    if log:
        ax.set(xscale="log", yscale="log" if result.mean > 0 else "linear")
    else:
        ax.locator_params(axis="x", nbins=5)
    if len(ax.lines) == 1:
        ax.set_title(literal(textwrap.fill(result.settings["environment"], 64)), fontsize=9)
    kind = "simultaneous" if simultaneous else "pointwise"
    key = f"mean; dark: {kind} 95% interval over seeds\nlight: 5–95% of seeds"
    ax.legend(title=key, fontsize=8, title_fontsize=7, framealpha=0.85, alignment="left")
    return ax


def save_figure(path: PathLike, figure: Any) -> None:
    """Writes a figure in the format of the path's suffix, and closes it."""
    import matplotlib.pyplot as plt

    try:
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=200, format=scratch.suffix[1:].replace("tmp", "png"))
    finally:
        plt.close(figure)
