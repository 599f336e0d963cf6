"""The result of a sweep."""

import dataclasses
import html
import itertools
import warnings
from pathlib import Path
from typing import Any

from jsparserl.common import checks
from jsparserl.common.files import PathLike
from jsparserl.runs.results import metrics, netcdf, statistics
from jsparserl.runs.results.plots import save_figure
from jsparserl.studies import tables, writing
from jsparserl.studies.cells import Cells
from jsparserl.studies.dataset import FORMAT
from jsparserl.studies.figures import StudyPlot
from jsparserl.studies.values import settings_text

_SPREADSHEET_ROWS = 1_048_575
_QUANTILES = (0.05, 0.5, 0.95)
_SHOWN_ROWS = 60
_ENDS = {"low": "95% low", "high": "95% high"}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Study:
    """A finished sweep. Intervals are over instances where it has several, and else over seeds.

    Attributes:
        dataset: an xarray Dataset with `regret[agent, *axes, instance, seed]`, each run's final
            regret, and `curve[agent, *axes, instance, checkpoint]`, the mean over seeds. Where the
            study's metric is "return", that word takes the place of "regret" throughout.
    """

    dataset: Any

    def table(self) -> Any:
        """A tidy pandas table, with one row for each run."""
        return tables.tidy(self._cells)

    def summary(self, level: float = 0.95, quantiles: Any = _QUANTILES) -> Any:
        """One row for each cell: mean final regret, its pointwise interval, quantiles of runs."""
        return _warned(tables.summary(self._cells, level, quantiles))

    def compare(self, baseline: str | None = None, level: float = 0.95) -> Any:
        """Mean final regret minus the baseline's, in pairs on common instances or seeds.

        Without a baseline's label, every agent is compared with each one listed before it.
        """
        cells = self._cells
        if baseline is not None and baseline not in cells.agents:
            baseline = checks.choice("baseline", baseline, cells.agents)
        return _warned(tables.comparison(cells, baseline, level))

    def exponent(
        self,
        x: str,
        *,
        window: tuple[float, float] | None = None,
        level: float = 0.95,
        **fixed: Any,
    ) -> statistics.Estimate:
        """The slope of log(mean final regret) on log(x), for the one line that `fixed` selects."""
        cells = self._cells
        x = cells.column(x)
        lines = list(cells.lines(x, fixed).items())
        if len(lines) > 1:
            raise ValueError(
                "an exponent needs one line; fix agent= and the other axes to choose from: "
                + "; ".join(label for label, _ in lines)
            )
        return cells.line_exponent(x, lines[0][1], level=level, window=window, warn=True)

    def exponents(
        self,
        x: str | None = None,
        *,
        window: tuple[float, float] | None = None,
        level: float = 0.95,
    ) -> Any:
        """`exponent` for every line, as a pandas table.

        Args:
            x: the axis along which lines run; by default each axis of numbers in turn.
            window: the smallest and largest x to fit.
            level: of the bootstrap intervals.
        """
        level = checks.number("level", level, least=0, most=1, strict=True)
        return _warned(self._exponents(x, window=window, level=level))

    @property
    def tuning(self) -> Any:
        """A table of the candidates that each cell tried, with their regret on tuning's seeds."""
        return tables.trials(self._cells)

    @property
    def failures(self) -> Any:
        """A table of the cells and instances that failed, with their messages."""
        return tables.failures(self._cells)

    def plot(
        self,
        x: str | None = None,
        ax: Any = None,
        *,
        log: bool | None = None,
        bands: bool = True,
        notes: bool = True,
        **fixed: Any,
    ) -> Any:
        """Draws final regret against the axis x, or curves for "episode", and returns the axes.

        Args:
            x: by default the first axis, or curves where there is none.
            ax: matplotlib axes to draw on; by default those of a new figure.
            log: logarithmic axes; by default for a geometric grid, and for widely spread regret.
            bands: the 95% intervals.
            notes: the title, the key to the intervals, and † on those with too few seeds.
            fixed: such as `dim=64` or `agent="Lasso"`. Other axes give a line for each value.
        """
        return StudyPlot(self._cells, x, fixed, log, bands, notes).on_axes(ax)

    def figure(
        self,
        x: str | None = None,
        *,
        log: bool | None = None,
        bands: bool = True,
        notes: bool = True,
        **fixed: Any,
    ) -> Any:
        """As `plot`, with the other axes as panels. Returns the matplotlib figure.

        `x` and `log` default to the study's key `plot`.
        """
        cells = self._cells
        wanted = cells.layout["plot"]
        log = wanted.get("log") if log is None else log
        x = wanted.get("x") if x is None and wanted.get("x") not in fixed else x
        return StudyPlot(cells, x, fixed, log, bands, notes).as_panels()

    def save(self, folder: PathLike, *, figure: bool = True) -> None:
        """Writes study.nc, the tables as CSV and LaTeX, and the `figure` as PNG and PDF."""
        folder, cells = Path(folder), self._cells
        netcdf.write(folder / "study.nc", self.dataset)
        summary = self._summary()
        estimates = {
            "summary": summary,
            "comparison": tables.comparison(cells, None, 0.95),
            "exponents": self._exponents(None) if cells.metric == "regret" else summary[:0],
        }
        runs = len(summary) * self.dataset.sizes["instance"] * self.dataset.sizes["seed"]
        contents = {
            **{f"{name}.csv": table for name, table in estimates.items()},
            **{f"{k}.tex": _brief(table).rename(columns=_ENDS) for k, table in estimates.items()},
            "tuning.csv": self.tuning,
            "failures.csv": self.failures,
            "runs.csv": self.table() if runs <= _SPREADSHEET_ROWS else summary[:0],
        }
        for name, table in contents.items():
            if table.empty:  # an earlier study's table must not pass for this one's
                (folder / name).unlink(missing_ok=True)
            else:
                writing.write_table(folder / name, table)
        if figure:
            drawn = self.figure()
            for metric, suffix in itertools.product(metrics.METRICS, (".png", ".pdf")):
                if metric == cells.metric:
                    save_figure(folder / (metric + suffix), drawn)
                else:
                    (folder / (metric + suffix)).unlink(missing_ok=True)

    @property
    def _cells(self) -> Cells:
        return Cells(self.dataset)

    def _summary(self) -> Any:
        return tables.summary(self._cells, 0.95, _QUANTILES)

    def _exponents(self, x: str | None, **options: Any) -> Any:
        cells = self._cells
        axes = list(filter(cells.is_numeric, cells.axes)) if x is None else [cells.column(x)]
        return tables.exponents(cells, axes, **options)

    def _notes(self, summary: Any) -> list[str]:
        cells, sizes = self._cells, self.dataset.sizes
        units = f"{sizes['seed']:,} seeds"
        if cells.over == "instances":
            units = f"{sizes['instance']:,} instances of {units} each"
        mean = "mean" + " cumulative return" * (cells.metric == "return")
        notes = [f"low, high: pointwise 95% interval of the {mean} over {units}; q: single runs."]
        if methods := sorted({metrics.method(cells.settings(index)) for index in cells} - {""}):
            notes.append(
                f"Evaluated by {' and by '.join(methods)}. evaluation_share: how much of the "
                f"variance over {cells.over} is their noise."
            )
        if "tuned" in self.dataset:
            budget = cells.layout["tuning"]
            where = f" on other instances ({budget['instances']:,})" * (sizes["instance"] > 1)
            notes.append(
                f"Each tuned agent had {sizes['trial']:,} trials of {budget['num_seeds']:,} other "
                f"seeds{where}."
            )
        oracles: dict[str, dict[str, None]] = {}
        for index in cells:
            for name in cells.settings(index).get("oracles", ()):
                oracles.setdefault(name, {})[cells.agents[index["agent"]]] = None
        notes += [f"Given the oracle {name}: {', '.join(who)}." for name, who in oracles.items()]
        if failed := (summary["caveat"] == "failed").sum():
            notes.append(f"{failed:,} of {len(summary):,} cells failed; see the failures table.")
        return notes + [doubt + "." for doubt in _doubts(summary)]

    def _heading(self) -> str:
        layout, episodes = self._cells.layout, self.dataset["episode"]
        length = settings_text({"episodes": int(episodes[-1])}) if episodes.ndim == 1 else ""
        return "; ".join(filter(None, (self.dataset.attrs["title"], layout["environment"], length)))

    def __repr__(self) -> str:
        summary = self._summary()
        table = writing.as_text(_brief(summary).drop(columns="over"), _SHOWN_ROWS)
        return "\n".join([self._heading(), table, *self._notes(summary)])

    def _repr_html_(self) -> str:
        summary = self._summary()
        heading, *notes = map(html.escape, [self._heading(), *self._notes(summary)])
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{heading}</b>'
            f"{writing.as_html(_brief(summary).drop(columns='over'), _SHOWN_ROWS)}"
            f"<small>{'<br>'.join(notes)}</small></div>"
        )


def load_study(path: PathLike) -> Study:
    """Reads a study from its folder or its study.nc."""
    file = Path(path) / "study.nc" if Path(path).is_dir() else path
    return Study(netcdf.read(file, FORMAT))


def _brief(table: Any) -> Any:
    """Without the columns that a reader needs only when something is wrong."""
    if table.empty:
        return table
    table = table.assign(caveat=[x if statistics.is_doubt(x) else "" for x in table["caveat"]])
    quiet = [name for name in ("unconverged", "caveat") if name in table and not any(table[name])]
    return table.drop(columns=["interval", *quiet])


def _doubts(table: Any) -> list[str]:
    doubts = list(filter(statistics.is_doubt, table.get("caveat", ())))
    share = f"{len(doubts):,} of {len(table):,} intervals are in doubt (see the caveat column)"
    return [f"{share}; in the first, {doubt}" for doubt in doubts[:1]]


def _warned(table: Any) -> Any:
    for doubt in _doubts(table):
        warnings.warn(doubt, statistics.FewSeedsWarning, stacklevel=3)
    return table
