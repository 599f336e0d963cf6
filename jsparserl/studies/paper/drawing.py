"""What the six figures and their paragraphs share."""

import html
import re
from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from jsparserl.results.plots import line_style, literal
from jsparserl.results.statistics import Estimate
from jsparserl.studies.figures import marker
from jsparserl.studies.paper.experiment import Experiment

# Drawn at the width of a journal's column, so that text is read at the size it is set in.
COLUMN_INCHES = 3.4
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "legend.title_fontsize": 7,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # journals refuse Type 3
}
REFERENCE: Any = {"color": "black", "linewidth": 0.8}


def panels(count: int, inches: float, **options: Any) -> Any:
    """A column of axes, with this height in all."""
    size = (COLUMN_INCHES, inches)
    _, axes = plt.subplots(count, figsize=size, layout="constrained", squeeze=False, **options)
    return axes[:, 0]


def draw(ax: Any, number: int, label: str, x: Any, value: Any, low: Any, high: Any) -> None:
    """A line with its intervals, told from the others by colour, dashes and marker."""
    style = line_style(number)
    ax.plot(x, value, label=literal(label), marker=marker(number), **style)
    ax.vlines(x, low, high, color=style["color"], linewidth=1)


def doubling_axis(ax: Any, values: Any, label: str) -> None:
    """A logarithmic x axis with ticks at the values."""
    ax.set(xscale="log", xlabel=label)
    ax.set_xticks(values, [f"{value:,}" for value in values])
    ax.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)


def legend_below(ax: Any, title: str, columns: int = 1) -> None:
    """One axes' key, where it covers no data."""
    handles, labels = ax.get_legend_handles_labels()
    ax.figure.legend(handles, labels, loc="outside lower center", title=title, ncols=columns)


def shown(estimate: Estimate, digits: int = 0) -> str:
    """`value [low, high]`, marked if there are too few seeds for the interval."""
    value, low, high = (f"{x:,.{digits}f}" for x in (estimate.value, estimate.low, estimate.high))
    return f"{value} [{low}, {high}]" + "†" * _in_doubt(estimate.caveat)


def doubts(caveats: Iterable[str | None]) -> str:
    """What to say of intervals that rest on few failures, or on none."""
    found = [caveat for caveat in caveats if caveat]
    few = sum(map(_in_doubt, found))
    sentences = [
        f"Intervals with too few seeds for their skewness († in the text): {few}." * (few > 0),
        f"Intervals in which all seeds agree, and a rare failure could hide: {len(found) - few}."
        * (len(found) > few),
    ]
    return " ".join(filter(None, sentences))


def comparison(first: str, second: str, difference: Estimate) -> str:
    """A paired difference in words."""
    verdict = "cannot be told from"
    if np.sign(difference.low) == np.sign(difference.high) != 0:
        verdict = "has less regret than" if difference.value < 0 else "has more regret than"
    return (
        f"{named(first)} {verdict} {named(second)}: the paired difference is {shown(difference)}."
    )


def tuning(experiment: Experiment) -> str:
    """The budget, and the choices that a longer list of candidates might have bettered."""
    trials = experiment.dataset["tuning_regret"].dropna("agent", how="all")
    count, best = trials.sizes["trial"], trials.argmin("trial")
    ends = int(best.isin([0, count - 1]).sum())
    return (
        f"Each tuned agent had {count} trials on other seeds than those shown, and {ends} of the "
        f"{best.size} choices fell on the first or last candidate."
    )


def named(label: str) -> str:
    """An agent's label in bold, as text whatever it holds."""
    return "**" + re.sub(r"([\\`*_$\[\]|~])", r"\\\1", html.escape(label, quote=False)) + "**"


def _in_doubt(caveat: str | None) -> bool:
    return caveat is not None and not caveat.startswith("all ")
