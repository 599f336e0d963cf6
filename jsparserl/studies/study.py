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
from jsparserl.studies import edges, outside, tables, writing
from jsparserl.studies.cells import Cells
from jsparserl.studies.dataset import FORMAT
from jsparserl.studies.figures import StudyPlot
from jsparserl.studies.headline import Headline
from jsparserl.studies.rounding import Rounded

_SPREADSHEET_ROWS = 1_048_575
_QUANTILES = (0.05, 0.5, 0.95)
_SHOWN_ROWS = 60


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Study:
    """A finished sweep. Intervals are over instances where it has several, and else over seeds.

    Attributes:
        dataset: an xarray Dataset with `regret[agent, *axes, instance, seed]`, each run's final
            regret, and `curve[agent, *axes, instance, checkpoint]`, the mean over seeds. Where the
            study's metric is "return", that word takes the place of "regret" throughout.
            Beside `regret` lies each `record_NAME`, and beside `curve` its band, `curve_low` and
            `curve_high`, and that of its steps, `per_episode_low` and `per_episode_high`. The
            coordinate `episode` holds the checkpoints, and a shorter curve repeats its last point.
            For each instance there are `optimal_value`, `unconverged`, `failure` and `settings`,
            which is JSON with the parameters as the agent resolved them. `tuned` is the choice
            among each `candidate`, by its `tuning_regret`. Agents' axes of one name share a
            dimension, with NaN where an agent did not run. An agent without an axis is repeated
            along it, and `is_cell` is true once for each cell. `outside_0` and so on hold the
            totals of results made elsewhere, [instance, seed, episode].
    """

    dataset: Any

    def to_latex(self, x: str | None = None, *, per_episode: bool | None = None) -> str:
        """The table for a paper, as a tabular for booktabs with its notes under it.

        It has a row for each learner and a column for each value of x, or the reverse where that
        is much narrower. An entry is the mean ± the longer side of its 95% interval, rounded to two
        digits of that. The best is bold, and so are those that cannot be told apart from it.

        Args:
            x: by default the first axis that all agents share, or else the first axis.
            per_episode: divide the totals by N. That is the default for a return.
        """
        return Headline(self._cells, x, per_episode).latex()

    def to_markdown(self, x: str | None = None, *, per_episode: bool | None = None) -> str:
        """The table of `to_latex`, as Markdown."""
        return Headline(self._cells, x, per_episode).markdown()

    def with_outside(
        self,
        source: Any,
        label: str | None = None,
        *,
        cumulative: bool | None = None,
        decimal: str | None = None,
    ) -> "Study":
        """A copy whose tables and figures include results that were made elsewhere.

        Args:
            source: a CSV file, a Parquet file or a DataFrame, with the columns `seed`, `episode`
                and `value`, and one for each axis of the environment. `agent` and `instance` are
                optional. Every run needs the same episodes, with the study's N among them. They
                count from 1, or from 0 to N − 1; a row for 0 beside one for N is left out.
            label: the learner's name; by default its `agent`, or else the file's name.
            cumulative: True if a value is the total so far. False if it is one episode's, or the
                mean of the episodes since the row before. It must be given.
            decimal: "." or ","; by default what the first rows show.
        """
        found = outside.read(self._cells, source, label, cumulative, decimal)
        return Study(outside.attached(self.dataset, found))

    def table(self) -> Any:
        """A tidy pandas table, with one row for each run that the study made."""
        return tables.tidy(self._cells)

    def summary(self, level: float = 0.95, quantiles: Any = _QUANTILES) -> Any:
        """One row for each cell: mean final regret, its pointwise interval, quantiles of runs.

        For a tuned agent, `extend` says which way to extend a list whose end was chosen.
        """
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
        per_episode: bool | None = None,
        **fixed: Any,
    ) -> Any:
        """Draws final regret against the axis x, or curves for "episode", and returns the axes.

        Args:
            x: by default the first axis, or curves where there is none.
            ax: matplotlib axes to draw on; by default those of a new figure.
            log: logarithmic axes; by default for a geometric grid, and for regret that spans a
                factor of 30.
            bands: the 95% intervals.
            notes: the title, the key to the intervals, and † on those with too few seeds.
            per_episode: for curves, the mean of the episodes since the checkpoint before, and
                otherwise the total divided by N. That is the default for a return.
            fixed: such as `dim=64` or `agent="Lasso"`. Other axes give a line for each value.
        """
        return StudyPlot(self._cells, x, fixed, log, bands, notes, per_episode).on_axes(ax)

    def figure(
        self,
        x: str | None = None,
        *,
        log: bool | None = None,
        bands: bool = True,
        notes: bool = True,
        per_episode: bool | None = None,
        **fixed: Any,
    ) -> Any:
        """As `plot`, with the other axes as panels. Returns the matplotlib figure.

        `x` and `log` default to the study's key `plot`. Each value of the environment's other
        axes, and of N, gets a panel. So do an agent's own, where there would be more than 8 lines.
        Of more than 24 panels, 24 evenly spaced ones are drawn, and the title says so.
        """
        cells = self._cells
        wanted = cells.layout["plot"]
        log = wanted.get("log") if log is None else log
        x = wanted.get("x") if x is None and wanted.get("x") not in fixed else x
        return StudyPlot(cells, x, fixed, log, bands, notes, per_episode).as_panels()

    def save(self, folder: PathLike, *, figure: bool = True) -> None:
        """Writes study.nc, the tables, and the `figure` as PNG and PDF."""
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
            "comparison.tex": _rounded(estimates["comparison"], "difference"),
            "exponents.tex": _rounded(estimates["exponents"], "exponent"),
            "tuning.csv": self.tuning,
            "failures.csv": self.failures,
            "runs.csv": self.table() if runs <= _SPREADSHEET_ROWS else summary[:0],
        }
        for name, table in contents.items():
            if table.empty:  # an earlier study's table must not pass for this one's
                (folder / name).unlink(missing_ok=True)
            else:
                writing.write_table(folder / name, table)
        headline = Headline(cells)
        writing.write_text(folder / "summary.tex", headline.latex())
        writing.write_text(folder / "summary.md", headline.markdown())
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

    def _notes(self) -> list[str]:
        """What the author needs to know, beside what the table tells a reader."""
        cells, sizes, summary, notes = self._cells, self.dataset.sizes, self._summary(), []
        if methods := sorted({metrics.method(cells.settings(index)) for index in cells} - {""}):
            share = float(summary["evaluation_share"].max()) if "evaluation_share" in summary else 0
            noise = f", whose noise is up to {share:.0%} of the variance over {cells.over}"
            notes.append(f"Evaluated by {' and by '.join(methods)}{noise * (share > 0)}.")
        if "tuned" in self.dataset:
            budget = cells.layout["tuning"]
            where = f" on other instances ({budget['instances']:,})" * (sizes["instance"] > 1)
            notes.append(
                f"Each tuned agent had {sizes['trial']:,} trials of {budget['num_seeds']:,} other "
                f"seeds{where}; the tuning table has the choices."
            )
            notes += edges.advice(cells)
        oracles: dict[str, dict[str, None]] = {}
        for index in cells:
            for name in cells.settings(index).get("oracles", ()):
                oracles.setdefault(name, {})[cells.agents[index["agent"]]] = None
        notes += [f"Given the oracle {name}: {', '.join(who)}." for name, who in oracles.items()]
        if unconverged := summary["unconverged"].sum():
            notes.append(f"{unconverged:,} fits did not converge; the summary table says where.")
        if failed := (summary["caveat"] == "failed").sum():
            notes.append(f"{failed:,} of {len(summary):,} cells failed; see the failures table.")
        return notes + [doubt + "." for doubt in _doubts(summary)]

    def _heading(self) -> str:
        return "; ".join(filter(None, (self.dataset.attrs["title"], self._cells.environment)))

    def __repr__(self) -> str:
        table = Headline(self._cells)
        text = writing.as_text(table.frame, _SHOWN_ROWS)
        return "\n".join([self._heading(), text, *table.notes("*"), *self._notes()])

    def _repr_html_(self) -> str:
        table = Headline(self._cells)
        heading, *notes = map(html.escape, [self._heading(), *table.notes("Bold"), *self._notes()])
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{heading}</b>'
            f"{writing.as_html(table.frame, _SHOWN_ROWS)}<small>{'<br>'.join(notes)}</small></div>"
        )


def load_study(path: PathLike) -> Study:
    """Reads a study from its folder or its study.nc."""
    file = Path(path) / "study.nc" if Path(path).is_dir() else path
    return Study(netcdf.read(file, FORMAT))


def _rounded(table: Any, name: str) -> Any:
    """With one column for an estimate and its interval, and the caveats that a reader needs."""
    if table.empty:
        return table
    entries = [
        Rounded(value, low, high) if value == value else ""
        for value, low, high in table[[name, "low", "high"]].to_numpy(float)
    ]
    caveats = [x if statistics.is_doubt(x) else "" for x in table["caveat"]]
    brief = table.assign(**{name: entries, "caveat": caveats})
    quiet = ["low", "high", "over", "interval", *["caveat"] * (not any(caveats))]
    return brief.drop(columns=quiet).rename(columns={name: f"{name} ± 95% interval"})


def _doubts(table: Any) -> list[str]:
    doubts = list(filter(statistics.is_doubt, table.get("caveat", ())))
    share = f"{len(doubts):,} of {len(table):,} intervals are in doubt"
    return [f"{share}; in the first, {doubt}" for doubt in doubts[:1]]


def _warned(table: Any) -> Any:
    for doubt in _doubts(table):
        warnings.warn(doubt, statistics.FewSeedsWarning, stacklevel=3)
    return table
