"""A fitted Q function: acting by it, looking at it, and its file."""

import dataclasses
import json
from typing import Any

import numpy as np
import pandas as pd

from jsparserl.common import checks, ties
from jsparserl.common.files import PathLike
from jsparserl.common.pytree import namespace
from jsparserl.common.tables import text_table
from jsparserl.offline.columns import Feature
from jsparserl.offline.coverage import Leverage
from jsparserl.offline.states import encode
from jsparserl.runs.results import netcdf, plots

FORMAT = "jsparserl fit"

_MOST_SHOWN = 20
_AXES = {
    "weights": ("stage", "action", "feature"),
    "intercepts": ("stage", "action"),
    "scales": ("feature",),
    "columns": ("kept",),
    "counts": ("action",),
    "centres": ("action", "kept"),
    "roots": ("action", "kept", "axis"),
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Q(x, a) = intercepts[stage, a] + weights[stage, a]·x − penalty·√leverage(x, a).

    With a horizon there are H stages, counted from 0, and with a discount alone there is one. The
    weights are in the log's own units. `states` is always an array [n, p] in the order of `names`,
    or a DataFrame or a file, whose columns are found by name.
    """

    weights: np.ndarray  # [stages, A, p]
    intercepts: np.ndarray  # [stages, A]
    scales: np.ndarray  # [p]: each feature's standard deviation in the log
    labels: np.ndarray  # [A]
    features: tuple[Feature, ...]
    settings: dict[str, Any]  # the arguments, and how the iteration ended
    leverage: Leverage | None = None

    @property
    def names(self) -> list[str]:
        """All p features' names."""
        return [feature.name for feature in self.features]

    @property
    def selected(self) -> list[str]:
        """The names of the features that it kept, the most influential first."""
        return [self.features[place].name for place in self._ranked()]

    def q_values(self, states: Any, stage: int = 0) -> np.ndarray:
        """[n, A], with the actions in the order of `labels`."""
        return next(
            self._q_values(encode(states, self.features, self._needed()), [self._stage(stage)])
        )

    def probabilities(self, states: Any, stage: int = 0) -> np.ndarray:
        """The greedy policy, [n, A], which is uniform over ties."""
        return greedy(self.q_values(states, stage))

    def act(self, states: Any, stage: int = 0) -> np.ndarray:
        """The best action's label for each state, [n]; of equally good ones, the first."""
        return self.labels[self.probabilities(states, stage).argmax(axis=1)]

    def table(self, stage: int = 0) -> pd.DataFrame:
        """The weights of the selected features, with a column for each action."""
        weights = self.weights[self._stage(stage)][:, self._ranked()]
        return pd.DataFrame(weights.T, self.selected, self.labels)

    def summary(self) -> dict[str, Any]:
        """The settings, and the first stage's weights, as JSON values."""
        return self.settings | {
            "features": len(self.features),
            "actions": self.labels.tolist(),
            "selected": self.selected,
            "intercepts": self.intercepts[0].tolist(),
            "weights": dict(zip(self.selected, self.table().to_numpy().tolist(), strict=True)),
        }

    def plot(self, ax: Any = None, stage: int = 0) -> Any:
        """Draws the weights of up to 20 selected features, and returns the axes."""
        shown = self._ranked()[:_MOST_SHOWN]
        effects = (self.weights[self._stage(stage)] * self.scales[None])[:, shown].T
        if ax is None:
            size = max(5.2, 3 + 0.22 * len(self.labels)), max(2.5, 1.5 + 0.22 * len(shown))
            (ax,) = plots.panels(size=size)
        if len(shown):
            largest = np.abs(effects).max() or 1
            image = ax.imshow(effects, cmap="RdBu", vmin=-largest, vmax=largest, aspect="auto")
            ax.figure.colorbar(image, ax=ax, label="change in Q for\none standard deviation")
        ax.set_yticks(range(len(shown)), map(plots.literal, self.selected[:_MOST_SHOWN]))
        ax.set_xticks(range(len(self.labels)), map(plots.literal, self.labels))
        ax.tick_params(labelsize=8)
        ax.set_xlabel("action")
        ax.grid(False)
        plots.set_title(ax, f"{len(self.selected):,} of {len(self.features):,} features selected")
        return ax

    def save(self, path: PathLike) -> None:
        """Writes a netCDF file that `load_fit` reads."""
        import xarray as xr

        arrays = vars(self) | (self.leverage._asdict() if self.leverage else {})
        about = {"labels": self.labels.tolist(), "features": self.features, **self.settings}
        dataset = xr.Dataset(
            {name: (axes, arrays[name]) for name, axes in _AXES.items() if name in arrays},
            attrs={"format": FORMAT, "format_version": 1, "about": json.dumps(about)},
        )
        netcdf.write(path, dataset)

    def __repr__(self) -> str:
        rows = {name: value for name, value in self.settings.items() if value is not None}
        rows = {name: f"{x:.4g}" if isinstance(x, float) else x for name, x in rows.items()}
        rows["selected"] = f"{len(self.selected):,} of {len(self.features):,} features"
        intercepts = pd.DataFrame(self.intercepts[:1], ["(intercept)"], self.labels)
        table = pd.concat([intercepts, self.table()[:_MOST_SHOWN]]).rename_axis(columns="action")
        weights = table.to_string(float_format="{:.4g}".format, max_cols=10)
        return f"{text_table(rows)}\n\n{weights}"

    def _ranked(self) -> np.ndarray:
        influence = np.abs(self.weights).max(axis=(0, 1)) * self.scales
        return np.argsort(-influence, kind="stable")[: np.count_nonzero(influence)]

    def _needed(self) -> np.ndarray:
        """The features that Q reads, with the other categories of their columns."""
        read = [*self._ranked(), *(self.leverage.columns if self.leverage else ())]
        columns = {self.features[place].column for place in read}
        return np.flatnonzero([feature.column in columns for feature in self.features])

    def _stage(self, stage: int) -> int:
        horizon = self.settings["horizon"]
        stage = checks.count("stage", stage, least=0, most=(horizon or checks.MAX_EPISODES) - 1)
        return stage if horizon else 0

    def _q_values(self, states: np.ndarray, stages: Any) -> Any:
        """Q[n, A] at each of the stages, from the values of the `_needed` features."""
        needed, penalty, xp = self._needed(), 0, namespace(states, stages)
        if self.leverage:
            kept = states[:, np.searchsorted(needed, self.leverage.columns)]
            penalty = self.settings["penalty"] * self.leverage.at(kept) ** 0.5
        weights, intercepts = xp.asarray(self.weights[..., needed]), xp.asarray(self.intercepts)
        for stage in (stage % len(weights) for stage in stages):
            yield states @ weights[stage].T + intercepts[stage][None] - penalty


def greedy(q: np.ndarray) -> np.ndarray:
    """Probabilities [n, A] that are uniform over each row's maximisers."""
    best = q.max(axis=1, keepdims=True)
    return np.asarray(ties.uniform_over(ties.is_tied(best - q, np.abs(best) + np.abs(q))))


def load_fit(path: PathLike) -> Fit:
    """Reads a file that `Fit.save` or `jsparserl fit` wrote."""
    dataset = netcdf.read(path, FORMAT)
    settings = json.loads(dataset.about)
    return Fit(
        weights=dataset["weights"].values,
        intercepts=dataset["intercepts"].values,
        scales=dataset["scales"].values,
        labels=np.array(settings.pop("labels")),
        features=tuple(Feature(*parts) for parts in settings.pop("features")),
        settings=settings,
        leverage=Leverage(*(dataset[name].values for name in Leverage._fields))
        if "roots" in dataset
        else None,
    )
