"""The result of a run."""

import dataclasses
import functools
import json
import platform
from importlib import metadata
from typing import Any

import numpy as np

import jsparserl
from jsparserl.common.files import PathLike
from jsparserl.common.tables import html_table, text_table
from jsparserl.results import curves, netcdf, statistics

FORMAT = "jsparserl result"
RECORD = "record_"  # before the name of a record, in files


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Each seed's cumulative regret, in the units of the rewards.

    Attributes:
        checkpoints: episode numbers [C], ending at N.
        curve: cumulative regret [seeds, C], in float64.
        unconverged: the number of failed fits in each seed.
        optimal_value: V*; for a family, its mean over the seeds.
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

    @property
    def final(self) -> np.ndarray:
        """Each seed's regret after N episodes."""
        return self.curve[:, -1]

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
        estimate = statistics.mean_regret(self.final, level)
        return estimate.low, estimate.high

    def difference(self, other: "Result", level: float = 0.95) -> statistics.Estimate:
        """This mean minus `other`'s, paired seed by seed on the same instances."""
        mine, theirs = ({**r.settings, "num_seeds": r.num_seeds} for r in (self, other))
        for name in ("fingerprint", "episodes", "seed", "first_seed", "num_seeds"):
            if mine[name] != theirs[name]:
                what = "environments" if name == "fingerprint" else f"values of {name}"
                raise ValueError(f"these results cannot be paired: they have different {what}")
        return statistics.paired_difference(self.final, other.final, level)

    def quantiles(self, q: Any = (0.05, 0.5, 0.95)) -> Any:
        """Quantiles of `final`: how single runs spread."""
        return np.quantile(self.final, q)

    def summary(self) -> dict[str, Any]:
        """The headline numbers and the settings, as JSON values."""
        levels = (0.05, 0.25, 0.5, 0.75, 0.95)
        estimate = statistics.mean_regret(self.final, warn=False)
        return {
            "mean": self.mean,
            "interval": [x if np.isfinite(x) else None for x in (estimate.low, estimate.high)],
            "interval_kind": estimate.kind,
            "interval_caveat": estimate.caveat,
            "quantiles": dict(zip(map(str, levels), self.quantiles(levels).tolist(), strict=True)),
            "num_seeds": self.num_seeds,
            "optimal_value": self.optimal_value,
            "unconverged": int(self.unconverged.sum()),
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
    ) -> Any:
        """Draws the mean curve with its bands, above a legend.

        Args:
            ax: matplotlib axes to draw on; by default those of a new figure.
            label: drawn as given. By default it is the agent's name, with the parameters that
                tell it from other curves of that name.
            log: logarithmic axes.
            simultaneous: a 95% band for all checkpoints at once, rather than for each.
            bands: the 95% interval of the mean (dark) and the middle 90% of seeds (light).
            notes: the key to the bands, † on a curve with too few seeds, and a new figure's title.

        Returns:
            The axes.
        """
        return curves.plot_result(self, ax, label, log, simultaneous, bands, notes)

    def to_xarray(self) -> Any:
        """The Dataset that `save` writes."""
        import xarray as xr

        variables: dict[str, Any] = {"regret": (("seed", "episode"), self.curve)}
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
        """Writes a netCDF file, which `jsparserl.load_result` and xarray read."""
        netcdf.write(path, self.to_xarray())

    def _rows(self) -> dict[str, str]:
        settings, estimate = self.settings, statistics.mean_regret(self.final, warn=False)
        ends = f"{_figure(estimate.low)} to {_figure(estimate.high)}, over seeds"
        return {
            "environment": settings["environment"],
            "agent": settings["agent"],
            "oracles": ", ".join(settings["oracles"]) or "none",
            "episodes": f"{self.episodes:,}",
            "seeds": f"{self.num_seeds:,}",
            "optimal value": _figure(self.optimal_value),
            "mean regret": _figure(self.mean),
            "95% interval of the mean": ends if self.num_seeds > 1 else "needs two seeds",
            **({"caveat": estimate.caveat} if estimate.caveat and self.num_seeds > 1 else {}),
            "5%, 50%, 95% of seeds": " / ".join(map(_figure, self.quantiles())),
            "unconverged fits": f"{int(self.unconverged.sum()):,}",
            "sampler, precision": f"{settings['sampler']}, {settings['precision']}",
        }

    def __repr__(self) -> str:
        return text_table(self._rows())

    def _repr_html_(self) -> str:
        return html_table(self._rows())


def from_xarray(dataset: Any) -> Result:
    """The inverse of `Result.to_xarray`."""
    if dataset["regret"].dims != ("seed", "episode"):
        raise ValueError("the axes have been rearranged")
    recorded = [name for name in dataset.data_vars if name.startswith(RECORD)]
    return Result(
        checkpoints=dataset["episode"].values,
        curve=dataset["regret"].values,
        unconverged=dataset["unconverged"].values,
        optimal_value=float(dataset.attrs["optimal_value"]),
        records={name.removeprefix(RECORD): dataset[name].values for name in recorded},
        settings=json.loads(dataset.attrs["settings"]),
        versions=json.loads(dataset.attrs["versions"]),
    )


def load_result(path: PathLike) -> Result:
    """Reads what `Result.save` wrote."""
    dataset = netcdf.read(path, FORMAT)
    try:
        return from_xarray(dataset)
    except (KeyError, ValueError):
        raise ValueError(f"{path}: parts of this result have been removed or changed") from None


def _figure(value: float) -> str:
    return f"{value:,.6g}"


_installed_version = functools.cache(metadata.version)


def library_versions() -> dict[str, str]:
    """The versions that a result records."""
    libraries = {name: _installed_version(name) for name in ("jax", "jaxlib", "numpy")}
    return {"jsparserl": jsparserl.__version__, "python": platform.python_version(), **libraries}
