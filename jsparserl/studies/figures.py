"""A study's figure: final regret or return against an axis, or curves."""

import contextlib
import itertools
import math
import textwrap
from typing import Any

import numpy as np

from jsparserl.runs.results import metrics, plots, statistics
from jsparserl.studies.cells import CURVES, OUTSIDE, Cells, Index
from jsparserl.studies.values import settings_text

_MOST_LINES, _MOST_PANELS, _MOST_COLUMNS, _MOST_TICKS = 8, 24, 4, 6
_PANEL_INCHES = 3.2, 2.4


class StudyPlot:
    """Draws lines along x, each in one style on whichever axes it appears."""

    def __init__(
        self,
        cells: Cells,
        x: str | None,
        fixed: dict[str, Any],
        log: Any,
        bands: bool,
        notes: bool,
        per_episode: bool | None,
    ) -> None:
        self._cells, self._log, self._bands, self._notes = cells, log, bands, notes
        self._per_episode = cells.per_episode(per_episode)
        self._fixed = {cells.column(name, "agent"): value for name, value in fixed.items()}
        free = [name for name in cells.axes if name not in self._fixed]
        first = min(free, key=lambda name: not cells.is_numeric(name), default=CURVES)
        self._x = first if x is None else cells.column(x, CURVES)
        self._apart = [name for name in free if name != cells.along(self._x)]
        self._numbers: dict[str, int] = {}

    def on_axes(self, ax: Any) -> Any:
        """One line for each agent and each value of the axes that are neither x nor fixed."""
        lines = self._cells.lines(self._x, self._fixed)
        ax = plots.panels(size=(5.2, 3.8 + 0.1 * len(lines)))[0] if ax is None else ax
        self._draw(ax, lines)
        if self._notes:
            plots.set_title(ax, self._title())
        self._finish([ax])
        return ax

    def as_panels(self) -> Any:
        """A panel for each value of the axes that all agents share, or that would crowd one."""
        cells = self._cells
        split = [name for name in self._apart if name in cells.layout["shared"]]
        for name in reversed(self._apart):
            if name not in split and len(cells.lines(self._x, self._fixed, split)) > _MOST_LINES:
                split.append(name)
        if not split:
            return self.on_axes(None).figure
        places = list(itertools.product(*(cells.dataset[name].values for name in split)))
        shown = np.unique(np.linspace(0, len(places) - 1, _MOST_PANELS).round().astype(int))
        found = {}
        for place in (dict(zip(split, places[i], strict=True)) for i in shown):
            with contextlib.suppress(ValueError):  # no cell has all of these values
                found[settings_text(place)] = cells.lines(self._x, self._fixed | place)
        rows = math.ceil(len(found) / _MOST_COLUMNS)
        last = cells.dataset.sizes[split[-1]]  # each row runs through this axis, if it can
        columns = last if 1 < last <= _MOST_COLUMNS < len(found) else math.ceil(len(found) / rows)
        rows = math.ceil(len(found) / columns)
        axes = plots.panels(
            rows, columns, (_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows + 1)
        )
        for ax in axes[len(found) :]:
            ax.remove()
        for ax, (title, lines) in zip(axes, found.items(), strict=False):
            self._draw(ax, lines)
            plots.set_title(ax, title)
            ax.yaxis.label.set_visible(ax.get_subplotspec().is_first_col())
        title = self._title() * self._notes
        if len(shown) < len(places):
            title += f"\n{len(found)} of {len(places):,} panels; fix an axis to see the others"
        axes[0].figure.suptitle(plots.literal(title), fontsize=9, wrap=True)
        self._finish(axes[: len(found)])
        return axes[0].figure

    def _title(self) -> str:
        title = self._cells.dataset.attrs["title"] or self._cells.environment
        return "; ".join(filter(None, (title, settings_text(self._fixed))))

    def _draw(self, ax: Any, lines: dict[str, list[Index]]) -> None:
        cells, x, earlier = self._cells, self._x, len(ax.lines)
        for label, indices in lines.items():
            number = earlier + self._numbers.setdefault(label, len(self._numbers))
            if x != CURVES and cells.is_numeric(x):
                indices = sorted(indices, key=lambda index: cells.point(index).get(x, 0))
            means = [cells.mean(index) for index in indices]
            if x == CURVES:
                xs, *ends = _curve(cells, indices[0], self._per_episode)
            else:
                xs, *ends = _finals(cells, x, indices, means, self._per_episode)
            draw = plots.draw_points if x in cells.point(indices[0]) else plots.draw_curve
            line = draw(ax, number, textwrap.fill(label, 48), xs, *ends[: 3 if self._bands else 1])
            if draw is plots.draw_points and not cells.is_numeric(x):
                line.set_linestyle("none")
            for point, mean in enumerate(means, -len(means)):
                if self._notes and self._bands and statistics.is_doubt(mean.caveat):
                    plots.mark_doubt(line, point)
        ax.set_xlabel(plots.literal(f"{cells.unit}s" if x in (CURVES, "episodes") else x))
        # "Final return" would read as the last policy's.
        total = "final" if x != CURVES and cells.metric == "regret" else "cumulative"
        rate = f"{cells.metric} per {cells.unit}" + ", over the run" * (x != CURVES)
        ax.set_ylabel(rate if self._per_episode else f"{total} {cells.metric}")

    def _finish(self, axes: Any) -> None:
        """Scales, which all panels share, and the legend."""
        cells, x, log = self._cells, self._x, self._log
        xs, choose = _drawn(axes, 0), log is None and x != CURVES
        log_x = cells.is_numeric(x) and xs[0] > 0 and (log or (choose and _is_geometric(xs)))
        wide = any(len(ys := _drawn([ax], 1)) and ys[-1] >= 30 * ys[0] for ax in axes)
        log_y = (_drawn(axes, 1) > 0).all() and (log or (choose and wide))
        for ax in axes:
            ax.set_yscale("log" if log_y else "linear")
            if log_x:
                ax.set_xscale("log")
            if x != CURVES and cells.is_numeric(x) and len(xs) <= _MOST_TICKS:
                plots.ticks_at(ax, xs, ax.get_xscale())
            for axis in (ax.xaxis, ax.yaxis) if len(axes) > 1 else ():
                low, high = axis.get_view_interval()
                if high > 100 * low:  # minor ticks have no labels then, and are slow to draw
                    axis.set_ticks([], minor=True)
        kind = cells.dataset.attrs["band"] if x == CURVES else "pointwise"
        units = dict.fromkeys(map(cells.units, (*cells, *cells.outside)))
        note = f"mean, {kind} 95% interval over " + " or ".join(f"{n:,} {x}" for n, x in units)
        plots.legend_below(axes, note * (self._notes and self._bands))


def _drawn(axes: Any, coordinate: int) -> np.ndarray:
    """The distinct values of x (0) or y (1) on the axes' lines, in order."""
    values = np.concatenate([line.get_xydata()[:, coordinate] for ax in axes for line in ax.lines])
    return np.unique(values[np.isfinite(values)])


def _is_geometric(values: np.ndarray) -> bool:
    """Whether sorted values are spread more evenly on a logarithmic axis than on a linear one."""
    if len(values) < 3:
        return values[-1] >= 8 * values[0]
    linear, logarithmic = (np.diff(x) / np.ptp(x) for x in (values, np.log(values)))
    return logarithmic.std() < linear.std()


def _curve(cells: Cells, index: Index, per_episode: bool) -> tuple[Any, ...]:
    """The episodes, and a cell's mean curve with the ends of its band."""
    episodes = cells.episodes(index)
    if OUTSIDE in index:
        runs = cells.outside_curves(index)
        curves = runs.mean(axis=1) if len(runs) > 1 else runs[0]
    else:
        curves = cells.value("curve", index)[:, : len(episodes)]
    curves = metrics.per_episode(curves, episodes) if per_episode else curves
    mean = curves.mean(axis=0)
    names = [("per_episode" if per_episode else "curve") + end for end in ("_low", "_high")]
    if len(curves) > 1 and np.isfinite(mean).all():
        simultaneous = cells.dataset.attrs["band"] == "simultaneous"
        band = cells.estimator(index)(curves, simultaneous=simultaneous, warn=False)
        ends = [band.low, band.high]
    elif len(curves) == 1 and OUTSIDE not in index and names[0] in cells.dataset:
        ends = [cells.value(name, index)[0, : len(episodes)] for name in names]
    else:
        ends = [mean * np.nan] * 2
    return plots.as_steps(episodes, mean, *ends) if per_episode else (episodes, mean, *ends)


def _finals(
    cells: Cells, x: str, indices: list[Index], means: list[Any], per_episode: bool
) -> tuple[Any, ...]:
    """The values of x, and the means with their ends. An agent without x gives a level line."""
    xs: list[Any] = [cells.point(index).get(x) for index in indices]
    ends = np.transpose([(mean.value, mean.low, mean.high) for mean in means])
    if per_episode:
        ends /= [cells.episodes(index)[-1] for index in indices]
    if x not in cells.point(indices[0]):
        if len(indices) == 1:
            everywhere = dict.fromkeys(cells.dataset[x].values.ravel().tolist())
            xs = [value for value in everywhere if value == value and value != ""]
            xs, ends = sorted(xs) if cells.is_numeric(x) else xs, np.repeat(ends, len(xs), axis=1)
        else:  # x moves together with an axis that the agent has
            xs = [cells.value(x, index) for index in indices]
    return [plots.literal(value) if isinstance(value, str) else value for value in xs], *ends
