"""Filling a study's Dataset, cell by cell."""

import json
import math
from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.runs.results import metrics
from jsparserl.runs.results.netcdf import FORMAT_VERSION
from jsparserl.runs.results.result import RECORD, Result, library_versions
from jsparserl.studies.grid import Grid
from jsparserl.studies.spec import Cell, StudySpec
from jsparserl.studies.values import describe, settings_text

FORMAT = "jsparserl study"


class DatasetBuilder:
    """Arrays over (agent, *dimensions). An agent without a dimension is repeated along it."""

    def __init__(self, spec: StudySpec, grid: Grid, trials: int) -> None:
        self._spec, self._grid = spec, grid
        self._coordinates = {"agent": [agent.label for agent in spec.agents], **grid.dimensions}
        self._positions = {
            name: {value: index for index, value in enumerate(values)}
            for name, values in self._coordinates.items()
        }
        self._checkpoints = {n: spec.checkpoints_of(n) for n in {x.episodes for x in grid.cells}}
        self._sizes = {name: len(values) for name, values in self._coordinates.items()}
        places = math.prod(self._sizes.values())
        length = max(map(len, self._checkpoints.values()))
        self._sizes |= {"instance": spec.instances, "seed": spec.num_seeds}
        self._sizes |= {"checkpoint": length, "trial": trials}
        numbers = spec.num_seeds * (1 + len(spec.options["record"])) + 5 * length + 128
        checks.fits_memory(
            "this study's Dataset",
            3 * 8 * places * (spec.instances * numbers + 16 * trials),  # saving makes two copies
            "Use fewer seeds or axes.",
        )
        self._plot = dict(spec.plot)
        if "x" in self._plot:
            axes = [*grid.dimensions, *grid.followers, "episode"]
            self._plot["x"] = checks.choice("plot.x", self._plot["x"], axes)
        if "log" in self._plot:
            checks.flag("plot.log", self._plot["log"])
        self._variables: dict[str, tuple[tuple[str, ...], np.ndarray]] = {}

    def add(self, cell: Cell, instance: int, result: Result) -> None:
        """Keeps each seed's final value, and of the curves their mean and its band."""
        simultaneous = self._spec.band == "simultaneous"

        band, steps = (
            metrics.mean_estimator(result.settings)(curve, simultaneous=simultaneous, warn=False)
            for curve in (result.curve, result.per_episode)
        )
        if arrays := [name for name, values in result.records.items() if values.ndim > 1]:
            raise ValueError(f"a study records one number for each seed, unlike {arrays[0]!r}")
        at = self._at(cell, instance)
        for name, values in result.records.items():
            self._array(RECORD + name, "instance", "seed")[at] = values
        self._array(self._spec.metric, "instance", "seed")[at] = result.final
        curves = {"curve": band.value, "curve_low": band.low, "curve_high": band.high}
        curves |= {"per_episode_low": steps.low, "per_episode_high": steps.high}
        for name, curve in curves.items():
            self._array(name, "instance", "checkpoint")[at] = self._padded(curve)
        self._array("optimal_value", "instance")[at] = result.optimal_value
        self._array("unconverged", "instance", fill=0)[at] = result.unconverged.sum()
        self._array("settings", "instance", fill="")[at] = json.dumps(result.settings)

    def add_failure(self, cell: Cell, instance: int, message: str) -> None:
        """The instance's numbers stay NaN."""
        self._array("failure", "instance", fill="")[self._at(cell, instance)] = message

    def add_tuning(
        self, cell: Cell, candidates: list[dict[str, Any]], means: np.ndarray, best: int | None
    ) -> None:
        """Every trial's mean, and the choice."""
        at, texts = self._at(cell), [settings_text(candidate) for candidate in candidates]
        self._array("candidate", "trial", fill="")[at] = np.array(texts, object)
        self._array(f"tuning_{self._spec.metric}", "trial")[at] = means
        self._array("tuned", fill="")[at] = "" if best is None else texts[best]
        if best is None:
            self._array("failure", "instance", fill="")[at] = "every trial of tuning failed"

    @property
    def is_empty(self) -> bool:
        """Whether no result has been added."""
        return self._spec.metric not in self._variables

    def dataset(self, batches: dict[str, int]) -> Any:
        """The Dataset, with what tables need among its attributes."""
        import xarray as xr

        spec, grid = self._spec, self._grid
        self._array("failure", "instance", fill="")
        for cell in grid.cells:
            first = tuple(0 if index == slice(None) else index for index in self._at(cell))
            self._array("is_cell", fill=False)[first] = True
        coordinates: dict[str, Any] = {k: _column(x) for k, x in self._coordinates.items()}
        coordinates |= {name: np.arange(self._sizes[name]) for name in ("instance", "seed")}
        coordinates |= {name: self._follower(name) for name in grid.followers}
        coordinates["episode"] = self._episodes()
        layout = {
            "columns": {cell.agent.label: list(cell.point) for cell in grid.cells},
            "shared": grid.shared,
            "plot": self._plot,
            "environment": settings_text(
                {k: x for k, x in spec.environment.items() if not isinstance(x, list)}
            ).removeprefix("name="),
            "tuning": {"num_seeds": spec.tuning_seeds, "instances": spec.tuning_instances},
        }
        attributes = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "title": spec.title,
            "metric": spec.metric,
            "band": spec.band,
            "layout": json.dumps(layout),
            "study": json.dumps(spec.given, default=describe),
            "versions": json.dumps(library_versions()),
            **{f"{kind}_batches": count for kind, count in batches.items()},
        }
        return xr.Dataset(self._variables, coordinates, attributes)

    def _array(self, name: str, *inner: str, fill: Any = np.nan) -> np.ndarray:
        if name not in self._variables:
            dimensions = (*self._coordinates, *inner)
            shape = [self._sizes[dimension] for dimension in dimensions]
            dtype = object if isinstance(fill, str) else None
            self._variables[name] = dimensions, np.full(shape, fill, dtype)
        return self._variables[name][1]

    def _at(self, cell: Cell, *inner: int) -> tuple[Any, ...]:
        point = {"agent": cell.agent.label, **cell.point}
        outer = (
            positions[describe(point[name])] if name in point else slice(None)
            for name, positions in self._positions.items()
        )
        return (*outer, *inner)

    def _padded(self, values: np.ndarray) -> np.ndarray:
        """Repeats the last checkpoint, where another cell has more."""
        return np.pad(values, (0, self._sizes["checkpoint"] - len(values)), mode="edge")

    def _follower(self, name: str) -> tuple[Any, np.ndarray]:
        leader = self._grid.followers[name]
        dimensions = (leader,) if name in self._grid.shared else ("agent", leader)
        values = np.full([self._sizes[dimension] for dimension in dimensions], None, object)
        for cell in self._grid.cells:
            if name in cell.point:
                at = dict(zip(self._positions, self._at(cell), strict=True))
                values[tuple(at[x] for x in dimensions)] = describe(cell.point[name])
        return dimensions, _column(values.ravel().tolist()).reshape(values.shape)

    def _episodes(self) -> tuple[Any, np.ndarray]:
        curves = {n: self._padded(points) for n, points in self._checkpoints.items()}
        if "episodes" not in self._grid.shared:
            return "checkpoint", next(iter(curves.values()))
        name = self._grid.followers.get("episodes", "episodes")
        lengths = {describe(cell.point[name]): cell.episodes for cell in self._grid.cells}
        return (name, "checkpoint"), np.array([curves[lengths[x]] for x in self._coordinates[name]])


def _column(values: list[Any]) -> np.ndarray:
    """Numbers, or text if any is text. None becomes NaN or empty."""
    if any(isinstance(value, str) for value in values):
        return np.array(["" if value is None else str(value) for value in values], object)
    return np.array([np.nan if value is None else value for value in values])
