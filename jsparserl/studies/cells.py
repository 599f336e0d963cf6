"""Finding cells in a study's Dataset."""

import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.runs.results import metrics, statistics
from jsparserl.runs.results.result import RECORD
from jsparserl.studies.values import describe, settings_text

Index = dict[str, int]
CURVES = "episode"  # in place of an axis of the grid
EVALUATION_VARIANCE = RECORD + "evaluation_variance"


class Cells:
    """A view that meets each cell once, though the Dataset repeats an agent along axes it lacks."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.layout = dataset, json.loads(dataset.attrs["layout"])
        self.dimensions: tuple[str, ...] = dataset["is_cell"].dims
        self.axes = [name for name in self.dimensions[1:] if dataset.sizes[name] > 1]
        self.agents = [str(label) for label in dataset["agent"].values]
        self.columns = list(dict.fromkeys(itertools.chain(*self.layout["columns"].values())))
        self.over = "instances" if dataset.sizes["instance"] > 1 else "seeds"
        self.metric = metrics.metric(dataset.attrs)

    def __iter__(self) -> Iterator[Index]:
        for place in np.argwhere(self.dataset["is_cell"].values):
            yield dict(zip(self.dimensions, place.tolist(), strict=True))

    def value(self, name: str, index: Index) -> Any:
        """A variable or coordinate at a cell."""
        variable = self.dataset.variables[name]
        found = variable.values[tuple(index.get(x, slice(None)) for x in variable.dims)]
        return found.item() if isinstance(found, np.generic) else found

    def finals(self, index: Index) -> np.ndarray:
        """Each run's total regret or return, [instance, seed]."""
        return self.value(self.metric, index)

    def settings(self, index: Index) -> dict[str, Any]:
        """Those of the cell's first instance; none if it failed."""
        return json.loads(self.value("settings", index)[0] or "{}")

    def estimator(self, index: Index) -> Any:
        """The interval for a mean of this cell's numbers."""
        return metrics.mean_estimator(metrics.is_signed(self.settings(index)))

    def mean(self, index: Index, level: float = 0.95) -> statistics.Estimate:
        """The mean of `finals`."""
        return self._estimate(self.estimator(index), level, self.finals(index))

    def evaluation_share(self, index: Index) -> float:
        """The share of the variance behind `mean`'s interval that is the noise of rollouts."""
        finals, variances = self.finals(index), self.value(EVALUATION_VARIANCE, index)
        if self.over == "seeds":
            return metrics.evaluation_share(finals[0], variances)
        return metrics.evaluation_share(finals.mean(axis=1), variances / finals.shape[1])

    def point(self, index: Index) -> dict[str, Any]:
        """The cell's values on the axes that its agent has."""
        own = self.layout["columns"][self.agents[index["agent"]]]
        return {name: self.value(name, index) for name in own}

    def row(self, index: Index) -> dict[str, Any]:
        """The columns that say which cell this is."""
        agent = self.agents[index["agent"]]
        return {"agent": agent, **dict.fromkeys(self.columns), **self.point(index)}

    def samples(self, regret: Any) -> np.ndarray:
        """An array [instance, seed, ...] as `statistics` takes it for `self.over`."""
        return np.asarray(regret) if self.over == "instances" else np.asarray(regret)[0]

    def interval(self, regret: Any, level: float = 0.95) -> statistics.Estimate:
        """The mean of an array of exact regrets [instance, seed]."""
        return self._estimate(statistics.mean_regret, level, regret)

    def difference(self, first: Any, second: Any, level: float = 0.95) -> statistics.Estimate:
        """The paired difference of two arrays [instance, seed]."""
        return self._estimate(statistics.paired_difference, level, first, second)

    def exponent(
        self, x: Any, regret: Any, warn: bool = False, **options: Any
    ) -> statistics.Estimate:
        """The exponent of an array [instance, seed, x]."""
        return statistics.exponent(x, self.samples(regret), over=self.over, warn=warn, **options)

    def line_exponent(self, x: str, line: list[Index], **options: Any) -> statistics.Estimate:
        """The exponent of one of `lines`."""
        if not self.is_numeric(x):
            raise ValueError(f"an exponent needs an axis of numbers, and {x} has text on it")
        regret = np.stack([self.finals(index) for index in line], axis=-1)
        if np.isnan(regret).any():
            raise ValueError("an exponent needs every cell of its line, and one failed")
        return self.exponent([self.value(x, index) for index in line], regret, **options)

    def _estimate(self, method: Any, level: float, *regrets: Any) -> statistics.Estimate:
        if not np.isfinite(regrets).all():  # a mean of the instances that survived would be biased
            return statistics.Estimate(np.nan, np.nan, np.nan, "", "", "failed")
        return method(*map(self.samples, regrets), level, over=self.over, warn=False)

    def column(self, name: str, *more: str) -> str:
        """The axis that a user's name spells."""
        return checks.choice("axis", name, [*self.columns, *more])

    def is_numeric(self, x: str) -> bool:
        """Whether an axis has only numbers on it."""
        return self.dataset[x].dtype.kind in "if"

    def along(self, x: str) -> str:
        """The dimension that x moves with."""
        return x if x == CURVES else self.dataset[x].dims[-1]

    def lines(self, x: str, fixed: Mapping[str, Any], merged: Any = ()) -> dict[str, list[Index]]:
        """By label, the cells that have the fixed values (or lack those axes).

        Those of a line differ only in x and in the merged axes.
        """
        wanted = {self.column(name, "agent"): _text(value) for name, value in fixed.items()}
        apart = [name for name in self.axes if name not in (self.along(x), *wanted, *merged)]
        found: dict[str, list[Index]] = {}
        for index in self:
            point = {"agent": self.agents[index["agent"]], **self.point(index)}
            if all(_text(point.get(name, value)) == value for name, value in wanted.items()):
                rest = settings_text({name: point[name] for name in apart if name in point})
                found.setdefault(point["agent"] + f", {rest}" * bool(rest), []).append(index)
        # An agent that lacks an axis matches any value, and must not answer for a mistyped one.
        if not found or not all(self._has(name, value) for name, value in wanted.items()):
            raise ValueError(f"no cell has {settings_text(fixed)}")
        return found

    def _has(self, name: str, value: str) -> bool:
        return value in map(_text, self.dataset[name].values.ravel())


def _text(value: Any) -> str:
    return str(describe(value))
