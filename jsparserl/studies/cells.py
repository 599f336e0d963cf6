"""Finding cells in a study's Dataset."""

import functools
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
OUTSIDE = "outside"  # in an index, the number of a result made elsewhere
CURVES = "episode"  # in place of an axis of the grid
EVALUATION_VARIANCE = RECORD + "evaluation_variance"


class Cells:
    """A view that meets each cell once, though the Dataset repeats an agent along axes it lacks.

    Iterating gives the cells that were run. Those of results made elsewhere are in `outside`.
    """

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.layout = dataset, json.loads(dataset.attrs["layout"])
        self.dimensions: tuple[str, ...] = dataset["is_cell"].dims
        self.axes = [name for name in self.dimensions[1:] if dataset.sizes[name] > 1]
        self.agents = [str(label) for label in dataset["agent"].values]
        self.columns = list(dict.fromkeys(itertools.chain(*self.layout["columns"].values())))
        self.over = "instances" if dataset.sizes["instance"] > 1 else "seeds"
        self.metric = metrics.metric(dataset.attrs)
        self._entries = self.layout.get("outside", [])
        self.agents += list(dict.fromkeys(entry["label"] for entry in self._entries))
        self.layout["columns"] |= {entry["label"]: list(entry["point"]) for entry in self._entries}
        self.outside = [
            {"agent": self.agents.index(entry["label"]), OUTSIDE: number}
            for number, entry in enumerate(self._entries)
        ]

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
        if OUTSIDE in index:
            return self.outside_curves(index)[..., -1]
        return self.value(self.metric, index)

    def outside_curves(self, index: Index) -> np.ndarray:
        """The totals of a result made elsewhere, [instance, seed, checkpoint]."""
        return self.dataset[f"{OUTSIDE}_{index[OUTSIDE]}"].values

    def episodes(self, index: Index) -> np.ndarray:
        """The cell's checkpoints, without the repeats that pad a shorter curve."""
        name = f"{OUTSIDE}_{index[OUTSIDE]}_episode" if OUTSIDE in index else CURVES
        return np.unique(self.value(name, index))

    def units(self, index: Index) -> tuple[int, str]:
        """How many independent units the cell's interval is over, and what they are."""
        instances, seeds = self.finals(index).shape
        return (instances, "instances") if instances > 1 else (seeds, "seeds")

    @functools.cached_property
    def unit(self) -> str:
        """What runs count, in the singular."""
        units = {metrics.unit(settings) for index in self if (settings := self.settings(index))}
        return "round" if units == {"round"} else "episode"

    @property
    def environment(self) -> str:
        """The environment with its fixed parameters, as a title."""
        settings = next(filter(None, map(self.settings, self)), {})
        return metrics.environment_title(self.layout["environment"], settings)

    def per_episode(self, wanted: bool | None) -> bool:
        """Whether to divide totals by their episodes, as is the default for a return."""
        return self.metric == "return" if wanted is None else wanted

    def settings(self, index: Index) -> dict[str, Any]:
        """Those of the cell's first instance; none if it failed or was made elsewhere."""
        if OUTSIDE in index:
            return {}
        return json.loads(self.value("settings", index)[0] or "{}")

    def estimator(self, index: Index) -> Any:
        """The interval for a mean of this cell's numbers."""
        return metrics.mean_estimator(self.settings(index) | {"metric": self.metric})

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
        if OUTSIDE in index:
            return dict(self._entries[index[OUTSIDE]]["point"])
        own = self.layout["columns"][self.agents[index["agent"]]]
        return {name: self.value(name, index) for name in own}

    def row(self, index: Index) -> dict[str, Any]:
        """The columns that say which cell this is."""
        agent = self.agents[index["agent"]]
        return {"agent": agent, **dict.fromkeys(self.columns), **self.point(index)}

    def interval(self, regret: Any, level: float = 0.95) -> statistics.Estimate:
        """The mean of an array of exact regrets [instance, seed]."""
        return self._estimate(statistics.mean_regret, level, regret)

    def difference(self, first: Any, second: Any, level: float = 0.95) -> statistics.Estimate:
        """The paired difference of two arrays [instance, seed]."""
        return self._estimate(statistics.paired_difference, level, first, second)

    def contrast(self, first: Index, second: Index, level: float = 0.95) -> statistics.Estimate:
        """One cell's mean minus another's. Runs made elsewhere share no luck, so are not paired."""
        if OUTSIDE in first or OUTSIDE in second:
            return statistics.unpaired_difference(self.mean(first, level), self.mean(second, level))
        return self.difference(self.finals(first), self.finals(second), level)

    def exponent(
        self, x: Any, regret: Any, warn: bool = False, **options: Any
    ) -> statistics.Estimate:
        """The exponent of an array [instance, seed, x]."""
        samples = regret if self.over == "instances" else regret[0]
        return statistics.exponent(x, samples, over=self.over, warn=warn, **options)

    def line_exponent(self, x: str, line: list[Index], **options: Any) -> statistics.Estimate:
        """The exponent of one of `lines`."""
        if not self.is_numeric(x):
            raise ValueError(f"an exponent needs an axis of numbers, and {x} has text on it")
        if OUTSIDE in line[0]:
            raise ValueError("results made elsewhere have no exponent")
        regret = np.stack([self.finals(index) for index in line], axis=-1)
        if np.isnan(regret).any():
            raise ValueError("an exponent needs every cell of its line, and one failed")
        return self.exponent([self.value(x, index) for index in line], regret, **options)

    def _estimate(self, method: Any, level: float, *regrets: Any) -> statistics.Estimate:
        if not np.isfinite(regrets).all():  # a mean of the instances that survived would be biased
            return statistics.Estimate(np.nan, np.nan, np.nan, "", "", "failed")
        if len(regrets[0]) == 1:
            return method(*(x[0] for x in regrets), level, warn=False)
        return method(*regrets, level, over="instances", warn=False)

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
        for index in (*self, *self.outside):
            point = {"agent": self.agents[index["agent"]], **self.point(index)}
            if all(_text(point.get(name, value)) == value for name, value in wanted.items()):
                rest = settings_text({name: point[name] for name in apart if name in point})
                found.setdefault(point["agent"] + f", {rest}" * bool(rest), []).append(index)
        # An agent that lacks an axis matches any value, and must not answer for a mistyped one.
        if not found or not all(self._has(name, value) for name, value in wanted.items()):
            raise ValueError(f"no cell has {settings_text(fixed)}")
        return found

    def _has(self, name: str, value: str) -> bool:
        values = self.agents if name == "agent" else self.dataset[name].values.ravel()
        return value in map(_text, values)


def _text(value: Any) -> str:
    return str(describe(value))
