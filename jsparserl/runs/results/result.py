"""The result of a run."""

import dataclasses
import functools
import json
import pkgutil
import platform
from importlib import metadata
from typing import Any

import numpy as np

import jsparserl
from jsparserl.common.files import PathLike
from jsparserl.common.tables import html_table, text_table
from jsparserl.runs.results import curves, metrics, netcdf, statistics

FORMAT = "jsparserl result"
RECORD = "record_"  # before the name of a record, in files


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Each seed's cumulative regret or return, in the units of the rewards.

    Attributes:
        checkpoints: episode numbers [C], ending at N.
        curve: cumulative regret or return [seeds, C], in float64.
        unconverged: the number of failed fits in each seed.
        optimal_value: V*; for a family, its mean over the seeds. NaN if it is unknown.
        records: what `record=` asked for, with a first axis of seeds.
        settings: the environment, agent, seed, oracles, sampler, precision and batch size.
        versions: of the libraries that produced it.
    """

    checkpoints: np.ndarray
    curve: np.ndarray
    unconverged: np.ndarray
    optimal_value: float
    records: dict[str, np.ndarray]
    settings: dict[str, Any]
    versions: dict[str, str]
    feature_function: Any = None  # for `policy`; no file holds it

    @property
    def metric(self) -> str:
        """What `curve` holds: "regret" or "return"."""
        return metrics.metric(self.settings)

    @property
    def final(self) -> np.ndarray:
        """Each seed's total after N episodes."""
        return self.curve[:, -1]

    @property
    def per_episode(self) -> np.ndarray:
        """The learning curve [seeds, C]: the mean of the episodes since the checkpoint before."""
        return metrics.per_episode(self.curve, self.checkpoints)

    @property
    def evaluation_share(self) -> float:
        """The share of `final`'s variance that is the noise of rollouts, from 0 to 1.

        The interval holds that noise already. Near 1, more `rollouts` would narrow it; near 0, only
        more seeds would. It is 0 where evaluation is exact, and otherwise NaN for a single seed.
        """
        variances = self.records.get("evaluation_variance")
        return 0.0 if variances is None else metrics.evaluation_share(self.final, variances)

    @property
    def mean(self) -> float:
        """The mean of `final`."""
        return float(self.final.mean())

    @property
    def num_seeds(self) -> int:
        """The number of runs."""
        return len(self.curve)

    @property
    def episodes(self) -> int:
        """N."""
        return int(self.checkpoints[-1])

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """A confidence interval for `mean`, over seeds. It warns if they are too few for it."""
        estimate = metrics.mean_estimator(self.settings)(self.final, level)
        return estimate.low, estimate.high

    def difference(self, other: "Result", level: float = 0.95) -> statistics.Estimate:
        """This mean minus `other`'s, paired seed by seed on the same instances."""
        if self.metric != other.metric:
            raise ValueError(
                f"a {self.metric} and a {other.metric} cannot be compared: run both agents with "
                "estimate_regret, or both with estimate_return"
            )
        mine, theirs = ({**r.settings, "num_seeds": r.num_seeds} for r in (self, other))
        for name in ("fingerprint", "episodes", "seed", "first_seed", "num_seeds"):
            if mine[name] != theirs[name]:
                what = "environments" if name == "fingerprint" else f"values of {name}"
                raise ValueError(f"these results cannot be paired: they have different {what}")
        return statistics.paired_difference(self.final, other.final, level)

    def quantiles(self, q: Any = (0.05, 0.5, 0.95)) -> Any:
        """Quantiles of `final`: how single runs spread."""
        return np.quantile(self.final, q)

    def policy(self, run: int = 0, features: Any = None) -> Any:
        """A run's last policy on a simulator, as an `offline.Fit`. It needs `record="policy"`.

        It works for `SparseQ` and the FQI learners. For `LSVIUCB` and `RLSVI` it is greedy for
        their weights, without their exploration. Where the simulator has no features, or has
        distractors, the policy takes arrays [n, p] in the order of its `names`, or a DataFrame.
        Otherwise it takes what your feature function takes: one state, or many along a first axis.
        If the simulator has `available`, `act` needs it too, as booleans [n, A].

        Args:
            run: its place in this result, from 0.
            features: the simulator's own feature function, if it has one and this result was
                loaded from a file.
        """
        return pkgutil.resolve_name("jsparserl.offline.from_runs:policy_of")(self, run, features)

    def summary(self) -> dict[str, Any]:
        """The headline numbers and the settings, as JSON values."""
        levels = (0.05, 0.25, 0.5, 0.75, 0.95)
        estimate = metrics.mean_estimator(self.settings)(self.final, warn=False)
        return {
            "metric": self.metric,
            "mean": self.mean,
            "interval": [_known(estimate.low), _known(estimate.high)],
            "interval_kind": estimate.kind,
            "interval_caveat": estimate.caveat,
            "quantiles": dict(zip(map(str, levels), self.quantiles(levels).tolist(), strict=True)),
            "num_seeds": self.num_seeds,
            "optimal_value": _known(self.optimal_value),
            "unconverged": int(self.unconverged.sum()),
            "evaluation": "exact",
            "evaluation_share": _known(self.evaluation_share),
            **self.settings,
        }

    def plot(
        self,
        ax: Any = None,
        *,
        label: str | None = None,
        log: bool = False,
        simultaneous: bool = False,
        bands: bool = True,
        notes: bool = True,
        per_episode: bool | None = None,
    ) -> Any:
        """Draws the mean curve with its bands, above a legend.

        A figure of your own that has no layout engine gets the tight one, to make room for that.

        Args:
            ax: matplotlib axes to draw on; by default those of a new figure.
            label: drawn letter for letter, without mathematics. By default it is the agent's
                name, with the parameters that tell it from other curves of that name.
            log: logarithmic axes.
            simultaneous: a 95% band for all checkpoints at once, rather than for each.
            bands: the 95% interval of the mean (shaded) and the middle 90% of seeds (thin lines).
            notes: the key to the bands, † on a curve with too few seeds, and a new figure's title.
            per_episode: draw `per_episode` as steps, in place of the cumulative curve. That is
                the default for a return, whose total hides the learning.

        Returns:
            The axes.
        """
        per_episode = self.metric == "return" if per_episode is None else per_episode
        return curves.plot_result(self, ax, label, log, simultaneous, bands, notes, per_episode)

    def to_xarray(self) -> Any:
        """The Dataset that `save` writes."""
        import xarray as xr

        variables: dict[str, Any] = {self.metric: (("seed", "episode"), self.curve)}
        variables["unconverged"] = ("seed",), self.unconverged
        for name, values in self.records.items():
            axes = (f"{name}_axis{k}" for k in range(1, values.ndim))
            variables[RECORD + name] = ("seed", *axes), values
        seeds = self.settings["first_seed"] + np.arange(self.num_seeds)
        attributes = {  # netCDF takes only text and numbers
            "format": FORMAT,
            "format_version": netcdf.FORMAT_VERSION,
            "optimal_value": self.optimal_value,
            "settings": json.dumps(self.settings),
            "versions": json.dumps(self.versions),
        }
        return xr.Dataset(variables, {"seed": seeds, "episode": self.checkpoints}, attributes)

    def save(self, path: PathLike) -> None:
        """Writes a netCDF file, which `jsparserl.load_result` and xarray read.

        An old file is replaced only once the new one is whole. The file holds:

        - `regret[seed, episode]`, or `return`: the totals at the checkpoints.
        - `unconverged[seed]`, `optimal_value`, and `record_NAME[seed, …]` for each record.
        - `settings` and `versions`: JSON, with the agent's resolved parameters and a digest of the
          environment.
        - `format` and `format_version`: "jsparserl result" and 1. A newer version is refused.
        """
        netcdf.write(path, self.to_xarray())

    def _rows(self) -> dict[str, str]:
        settings = self.settings
        estimate = metrics.mean_estimator(settings)(self.final, warn=False)
        ends = f"{_figure(estimate.low)} to {_figure(estimate.high)}, over seeds"
        evaluation, last = metrics.method(settings), self.episodes - [0, *self.checkpoints][-2]
        if evaluation and self.num_seeds > 1:
            evaluation += f"; their noise is {self.evaluation_share:.0%} of the variance over seeds"
        ending = f"{_figure(self.per_episode[:, -1].mean())}, over the last {last:,}"
        rows = {
            "environment": settings["environment"],
            "agent": settings["agent"],
            "oracles": ", ".join(settings["oracles"]) or "none",
            "episodes": f"{self.episodes:,}",
            "seeds": f"{self.num_seeds:,}",
            "optimal value": _figure(self.optimal_value) if np.isfinite(self.optimal_value) else "",
            f"mean {self.metric}": _figure(self.mean),
            "95% interval of the mean": ends if self.num_seeds > 1 else "needs two seeds",
            "caveat": (estimate.caveat or "") * (self.num_seeds > 1),
            "5%, 50%, 95% of seeds": " / ".join(map(_figure, self.quantiles())),
            "return per episode": ending * (self.metric == "return"),
            "evaluated by": evaluation,
            "unconverged fits": f"{int(self.unconverged.sum()):,}",
            "sampler, precision": f"{settings['sampler']}, {settings['precision']}",
        }
        return {name: text for name, text in rows.items() if text}

    def __repr__(self) -> str:
        return text_table(self._rows())

    def _repr_html_(self) -> str:
        return html_table(self._rows())


def from_xarray(dataset: Any) -> Result:
    """The inverse of `Result.to_xarray`."""
    settings = json.loads(dataset.attrs["settings"])
    curve = dataset[metrics.metric(settings)]
    if curve.dims != ("seed", "episode"):
        raise ValueError("the axes have been rearranged")
    recorded = [name for name in dataset.data_vars if name.startswith(RECORD)]
    return Result(
        checkpoints=dataset["episode"].values,
        curve=curve.values,
        unconverged=dataset["unconverged"].values,
        optimal_value=float(dataset.attrs["optimal_value"]),
        records={name.removeprefix(RECORD): dataset[name].values for name in recorded},
        settings=settings,
        versions=json.loads(dataset.attrs["versions"]),
    )


def load_result(path: PathLike) -> Result:
    """Reads what `Result.save` wrote."""
    dataset = netcdf.read(path, FORMAT)
    try:
        return from_xarray(dataset)
    except (KeyError, ValueError):
        raise ValueError(f"{path}: parts of this result have been removed or changed") from None


def _known(value: float) -> float | None:
    """JSON has no NaN."""
    return value if np.isfinite(value) else None


def _figure(value: float) -> str:
    return f"{value:,.6g}"


_installed_version = functools.cache(metadata.version)


def library_versions() -> dict[str, str]:
    """The versions that a result records."""
    libraries = {name: _installed_version(name) for name in ("jax", "jaxlib", "numpy")}
    return {"jsparserl": jsparserl.__version__, "python": platform.python_version(), **libraries}
