"""A result's regret curve."""

import re
import weakref
from typing import Any

import numpy as np

from jsparserl.results import intervals, plots, statistics

# The agent behind each line that has a default label, which a later line may lengthen.
_agents: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_keys: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # to each axes' bands


def plot_result(
    result: Any, ax: Any, label: str | None, log: bool, simultaneous: bool, bands: bool, notes: bool
) -> Any:
    """The mean with its 95% band over seeds (dark) and the middle 90% of seeds (light)."""
    if ax is None:  # a title would crowd a figure that was sized for a paper
        [ax] = plots.panels()
        plots.set_title(ax, result.settings["environment"] * notes)
    episodes = result.checkpoints
    columns = result.curve.T  # one at a time, so that a million seeds are not copied
    band = _band(result.curve, simultaneous) if bands else ()
    line = plots.draw_curve(ax, len(ax.lines), label or "", episodes, columns.mean(axis=1), *band)
    if bands:
        spread = np.transpose([np.quantile(column, (0.05, 0.95)) for column in columns])
        ax.fill_between(episodes, *spread, color=line.get_color(), alpha=0.12, linewidth=0)
    if label is None:
        _agents[line] = result.settings["agent"]
        unnamed = [other for other in ax.lines if other in _agents]
        for other, short in zip(unnamed, short_labels([_agents[x] for x in unnamed]), strict=True):
            other.set_label(plots.literal(short))

    ax.set(xlabel="episodes", ylabel="cumulative regret")
    if log:
        ax.set(xscale="log", yscale="log" if result.mean > 0 else "linear")
    else:
        ax.locator_params(axis="x", nbins=4)
    if notes and bands:
        kind = "simultaneous" if simultaneous else "pointwise"
        _keys[ax] = f"dark: {kind} 95% interval; light: 5–95% of seeds"
        if statistics.is_doubt(statistics.interval(result.final, warn=False).caveat):
            plots.mark_doubt(line, -1)
    if ax.get_legend_handles_labels()[1]:
        plots.legend_below([ax], _keys.get(ax, "") * notes)
    return ax


def short_labels(agents: list[str]) -> list[str]:
    """From calls such as `LassoFQI(lam=0.1)`: each name, with what tells it from its namesakes."""
    calls = [agent.removesuffix(")").partition("(")[::2] for agent in agents]
    parts = [(name, re.split(r", (?=\w+=)", arguments)) for name, arguments in calls]
    labels = []
    for name, own in parts:
        namesakes = [arguments for other, arguments in parts if other == name]
        telling = [x for x in own if x and not all(x in arguments for arguments in namesakes)]
        labels.append(", ".join([name, *telling]))
    return labels


def _band(curve: np.ndarray, simultaneous: bool) -> tuple[Any, Any]:
    tail = intervals.simultaneous_tail(curve, 0.025) if simultaneous else 0.025
    low, high = np.transpose([intervals.mean_ends(column, tail) for column in curve.T])
    return intervals.not_below_zero(low, curve), high
