"""A result's curve."""

import re
import weakref
from typing import Any

import numpy as np

from jsparserl.runs.results import intervals, metrics, plots, statistics

# The agent behind each line that has a default label, which a later line may lengthen.
_agents: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_keys: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # to each axes' bands
_quantities: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # of each line


def plot_result(
    result: Any,
    ax: Any,
    label: str | None,
    log: bool,
    simultaneous: bool,
    bands: bool,
    notes: bool,
    per_episode: bool,
) -> Any:
    """The mean with its 95% band over seeds (shaded) and the middle 90% of seeds (thin lines)."""
    from matplotlib.collections import LineCollection

    settings, unit = result.settings, metrics.unit(result.settings)
    if ax is None:  # a title would crowd a figure that was sized for a paper
        [ax] = plots.panels()
        plots.set_title(ax, metrics.environment_title(settings["environment"], settings) * notes)
    quantity = f"{result.metric} per {unit}" if per_episode else f"cumulative {result.metric}"
    if others := {_quantities.get(line, quantity) for line in ax.lines} - {quantity}:
        raise ValueError(f"{quantity} cannot share its axes with {others.pop()}: plot them apart")
    episodes, curve = result.checkpoints, result.per_episode if per_episode else result.curve
    columns = curve.T  # one at a time, so that a million seeds are not copied
    rows = [columns.mean(axis=1)]
    if bands:
        rows += _band(curve, simultaneous, metrics.is_signed(result.settings))
        rows += list(np.transpose([np.quantile(column, (0.05, 0.95)) for column in columns]))
    if per_episode:
        episodes, *rows = plots.as_steps(episodes, *rows)
    line = plots.draw_curve(ax, len(ax.lines), label or "", episodes, *rows[:3])
    _quantities[line] = quantity
    if bands:  # as lines, since with few seeds the interval is the wider and would hide a shade
        edges = [np.column_stack([episodes, row]) for row in rows[3:]]
        ax.add_collection(LineCollection(edges, colors=line.get_color(), linewidths=0.5))
        ax.autoscale_view()
    if label is None:
        _agents[line] = result.settings["agent"]
        unnamed = [other for other in ax.lines if other in _agents]
        for other, short in zip(unnamed, short_labels([_agents[x] for x in unnamed]), strict=True):
            other.set_label(plots.literal(short))

    ax.set(xlabel=f"{unit}s", ylabel=quantity)
    if log:
        means = np.concatenate([other.get_xydata()[:, 1] for other in ax.lines])
        ax.set(xscale="log", yscale="log" if means.min() >= 0 < means.max() else "linear")
    else:
        ax.locator_params(axis="x", nbins=4)
    if notes and bands:
        kind = "simultaneous" if simultaneous else "pointwise"
        _keys[ax] = f"shade: {kind} 95% interval; thin: 5–95% of seeds"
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


def _band(curve: np.ndarray, simultaneous: bool, signed: bool) -> list[Any]:
    tail = intervals.simultaneous_tail(curve, 0.025) if simultaneous else 0.025
    low, high = np.transpose([intervals.mean_ends(column, tail) for column in curve.T])
    return [low if signed else intervals.not_below_zero(low, curve), high]
