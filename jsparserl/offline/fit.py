"""A fitted Q function: acting by it, and looking at it."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jsparserl.common import checks, ties
from jsparserl.common.files import PathLike
from jsparserl.common.pytree import namespace
from jsparserl.common.tables import text_table
from jsparserl.core.episodes import State
from jsparserl.core.simulator import SimulatorState
from jsparserl.features.automatic import Basis, used_columns
from jsparserl.offline import fit_files, fit_plots
from jsparserl.offline.behaviour import Behaviour, supported
from jsparserl.offline.columns import Feature
from jsparserl.offline.coverage import Leverage
from jsparserl.offline.log import action_mask
from jsparserl.offline.memory import Seen
from jsparserl.offline.states import encode, for_many

_MOST_SHOWN = 20
_POINTS = 41


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Q(x, a) = intercepts[stage, a] + weights[stage, a]·x + curves[stage, a]·basis(x).

    A cautious fit takes penalty·√leverage(x, a) off that. With a horizon there are H stages,
    counted from 0, and with a discount alone there is one. The weights are in the log's own units.
    `states` is always an array [n, p] in the order of `names`, or a DataFrame, a dictionary or a
    file. Their columns are found by name, and only those that the fit reads are needed.
    """

    weights: np.ndarray  # [stages, A, p]
    intercepts: np.ndarray  # [stages, A]
    scales: np.ndarray  # [p]: each selected feature's standard deviation in the log
    labels: np.ndarray  # [A]
    features: tuple[Feature, ...]
    settings: dict[str, Any]  # the arguments, and how the iteration ended
    leverage: Leverage | None = None
    basis: Basis | None = None  # of NumPy arrays
    curves: np.ndarray | None = None  # [stages, A, the basis's size]
    function: Callable[[Any], Any] | None = None  # from states to x, as [n, p] or [n, A, p]
    behaviour: Behaviour | None = None  # if it rules some actions out
    flags: np.ndarray | None = None  # [A]: the feature that makes each available, or -1
    ranges: np.ndarray | None = None  # [3, p]: a low, a middle and a high value of each feature
    survivals: np.ndarray | None = None  # [p]: the share of resamples that select each
    seen: Seen | None = None  # how it knows the episodes that it learned from
    regressor: Any = None

    @property
    def names(self) -> list[str]:
        """All p features' names."""
        return [feature.name for feature in self.features]

    @property
    def selected(self) -> list[str]:
        """The names of the features that it kept, the most influential first."""
        return [self.features[place].name for place in self._ranked]

    @property
    def survival(self) -> pd.Series:
        """For each of those, the share of resamples of the episodes that select it again."""
        shares = np.nan if self.survivals is None else self.survivals[self._ranked]
        return pd.Series(shares, self.selected, float, "survival")

    def q_values(self, states: Any, stage: int = 0) -> np.ndarray:
        """[n, A], with the actions in the order of `labels`, whether they are allowed or not."""
        return next(self._q_values(self._encode(states), [self._stage(stage)]))

    def allowed(self, states: Any, stage: int = 0, available: Any = None) -> np.ndarray:
        """[n, A]: the available actions, less those that the log all but never shows there."""
        rows = self._encode(states)
        return self._allowed(rows, self._stage(stage), self._available(available, len(rows)))

    def probabilities(self, states: Any, stage: int = 0, available: Any = None) -> np.ndarray:
        """The greedy policy among the allowed actions, [n, A], which is uniform over ties."""
        rows, stage = self._encode(states), self._stage(stage)
        return self._rule(rows, stage, self._available(available, len(rows)))

    def act(self, states: Any, stage: int = 0, available: Any = None) -> np.ndarray:
        """The best allowed action's label for each state, [n]; of equally good ones, the first.

        `available[n, A]` is needed if the log's flags were arrays, and not columns of the state.
        """
        return self.labels[self.probabilities(states, stage, available).argmax(axis=1)]

    def table(self, stage: int = 0) -> pd.DataFrame:
        """The weights of the selected features, with a column for each action.

        With a basis they are the mean slopes of the curves that `plot` draws, so a category's is
        what it adds to Q in place of another: that of most rows, or else one that was not selected,
        or else the commonest.
        """
        weights = self.weights[self._stage(stage)][:, self._ranked].T
        if self.basis:
            profiles = (self._profile(place, self._stage(stage)) for place in self._ranked)
            slopes = [(q[-1] - q[0]) / (x[-1] - x[0] or 1) for x, q, _ in profiles]
            weights = np.reshape(slopes, weights.shape)
        return pd.DataFrame(weights, self.selected, self.labels)

    def summary(self) -> dict[str, Any]:
        """The settings, and the first stage's weights, as JSON values."""
        return self.settings | {
            "features": len(self.features),
            "actions": self.labels.tolist(),
            "selected": self.selected,
            "survival": self.survival.dropna().to_dict(),
            "intercepts": self.intercepts[0].tolist(),
            "weights": dict(zip(self.selected, self.table().to_numpy().tolist(), strict=True)),
        }

    def plot(self, ax: Any = None, stage: int = 0) -> Any:
        """Draws how the gaps between actions change with each of up to 12 selected features.

        The others stay at their middle values, and a line is faint where the log hardly shows its
        action. The panels take the place of `ax`, and the first one is returned.
        """
        shown = self._ranked[: fit_plots.MOST_PANELS]
        profiles, stage = [], self._stage(stage)
        for values, q, rows in (self._profile(place, stage) for place in shown):
            profiles.append((values, q, self._supported(rows, stage, np.ones(q.shape, bool))))
        return fit_plots.draw_gaps(ax, self.survival, profiles, self.labels, len(self.features))

    def save(self, path: PathLike) -> None:
        """Writes a netCDF file that `load_fit` reads.

        It holds no pickle and none of the log's rows:

        - `weights[stage, action, feature]` and `intercepts[stage, action]`: the linear part of Q.
        - `curves[stage, action, term]` and `basis_…`: the curved part, if there is one. The centres
          of its bumps lie on a coarse grid.
        - `scales`, `ranges` and `survivals`: the selected features' standard deviations, rounded
          quantiles and survival.
        - `logits`, `limits`, `behaviour_…` and `flags`: which actions are allowed.
        - `columns`, `counts`, `centres` and `roots`: the penalty, if there is one.
        - `seen_…`: a hash of the whole log, and a few bits of one for each episode. One new episode
          in 128 matches those by chance.
        - The attributes `format` ("jsparserl fit"), `format_version` (2) and `about`, which is JSON
          with the actions, features and settings. Version 1 has only the linear part, `scales` and
          the penalty.
        """
        fit_files.write(path, self)

    def __repr__(self) -> str:
        rows = {name: value for name, value in self.settings.items() if value is not None}
        rows.pop("ridge", None)
        rows = {name: f"{x:.4g}" if isinstance(x, float) else x for name, x in rows.items()}
        rows["selected"] = f"{len(self.selected):,} of {len(self.features):,} features"
        table = self.table()[:_MOST_SHOWN]
        if not self.basis:
            intercepts = pd.DataFrame(self.intercepts[:1], ["(intercept)"], self.labels)
            table = pd.concat([intercepts, table])
        if self.survivals is not None:
            table.insert(0, "(survival)", self.survival.map("{:.0%}".format))
        table = table.rename_axis(columns="mean slope for action" if self.basis else "action")
        weights = table.to_string(float_format="{:.4g}".format, max_cols=10, na_rep="")
        return f"{text_table(rows)}\n\n{weights}"

    @cached_property
    def _kept(self) -> np.ndarray:
        linear = np.flatnonzero(np.abs(self.weights).max(axis=(0, 1)) * self.scales)
        return np.union1d(linear, used_columns(self.basis))

    @cached_property
    def _ranked(self) -> np.ndarray:
        influence = (np.abs(self.weights).max(axis=(0, 1)) * self.scales)[self._kept]
        if self.basis:
            stages = range(0, len(self.weights), -(-len(self.weights) // 5))
            changes = [[np.ptp(self._profile(x, h)[1], 0) for h in stages] for x in self._kept]
            influence = np.array([np.max(change) for change in changes])
        return self._kept[np.argsort(-influence, kind="stable")]

    @cached_property
    def _needed(self) -> np.ndarray:
        """The features that acting reads, with the other categories of their columns."""
        read = [*self._kept, *(self.leverage.columns if self.leverage else ())]
        read += [*self.behaviour.columns] if self.behaviour else []
        read += [] if self.flags is None else [*self.flags[self.flags >= 0]]
        columns = {self.features[place].column for place in read}
        return np.flatnonzero([feature.column in columns for feature in self.features])

    @cached_property
    def _categories(self) -> list[list[int]]:
        """The `_needed` indicators of each column of text."""
        groups: dict[str, list[int]] = {}
        for place in self._needed:
            if self.features[place].category:
                groups.setdefault(self.features[place].column, []).append(place)
        return [group for group in groups.values() if len(group) > 1]

    def _profile(self, place: int, stage: int) -> tuple[np.ndarray, ...]:
        """One feature's values over its range, Q[values, A], and the states, which are middling."""
        middle, spread = np.zeros(len(self.features)), self.scales.copy()
        if self.basis:
            live = self.basis.scales > 0
            middle[self.basis.columns[live]] = self.basis.means[live]
            spread[self.basis.columns[live]] = 1 / self.basis.scales[live]
        ranges = middle + np.outer([-2, 0, 2], spread) if self.ranges is None else self.ranges
        low, high = ranges[::2, place]
        is_flag = (low, high) == (0, 1) and ranges[1, place] in (0, 1)
        values = np.linspace(low, high, 2 if is_flag else _POINTS)
        rows = np.tile(ranges[1, self._needed], (len(values), 1))
        for group in self._categories:  # a state is in exactly one of a column's categories
            others = [x for x in group if x != place]
            usual = max(others, key=lambda x: (ranges[1, x], x not in self._kept, self.scales[x]))
            rows[:, np.searchsorted(self._needed, others)] = 0
            rows[:, np.searchsorted(self._needed, usual)] = 1 - values if place in group else 1
        rows[:, np.searchsorted(self._needed, place)] = values
        return values, next(self._q_values(rows, [stage])), rows

    def _stage(self, stage: int) -> int:
        horizon = self.settings["horizon"]
        stage = checks.count("stage", stage, least=0, most=(horizon or checks.MAX_EPISODES) - 1)
        return min(stage, len(self.weights) - 1)

    def _encode(self, states: Any) -> np.ndarray:
        """The values of the `_needed` features."""
        if isinstance(states, SimulatorState | State):
            raise ValueError(
                "this is where an episode is, with its time: pass its `.state` (or for a table the "
                "features of its `.index`), and its `.time` as `stage`"
            )
        if self.function:
            return np.asarray(self.function(states))[..., self._needed]
        return encode(states, self.features, self._needed)

    def _available(self, available: Any, rows: int) -> Any:
        if available is None:
            if self.settings.get("available") == "given":
                raise ValueError("this fit's actions are not always available: give `available`")
            return True
        mask = action_mask("available", np.atleast_2d(available), rows, self.labels)
        if not mask.any(axis=1).all():
            raise ValueError(f"no action is available in state {mask.any(axis=1).argmin()}")
        return mask

    def _own(self, states: Any, columns: Any) -> Any:
        """Some features' values among those of the `_needed` ones. An empty slot gets any."""
        if not len(self._needed):
            return np.zeros((len(states), len(columns)))
        return states[:, np.searchsorted(self._needed, columns)]

    def _allowed(self, states: Any, stage: Any, available: Any = True) -> Any:
        xp = namespace(states, stage)
        allowed = xp.broadcast_to(available, (len(states), len(self.labels)))
        if self.flags is not None:
            allowed = allowed & ((self._own(states, self.flags) != 0) | (self.flags < 0)[None])
        return self._supported(states, stage, allowed)

    def _supported(self, states: Any, stage: Any, allowed: Any) -> Any:
        if self.behaviour:
            basis = self.behaviour.basis
            chosen = self._own(states, basis.columns) if basis else states
            chances = self.behaviour.probabilities(chosen, stage, allowed)
            allowed = allowed & supported(chances, self.settings["min_propensity"])
        return allowed

    def _rule(self, states: np.ndarray, stage: int, available: Any) -> np.ndarray:
        return next(self._rules(states, range(stage, stage + 1), available))

    def _rules(self, states: np.ndarray, stages: range, available: Any) -> Iterator[np.ndarray]:
        """Probabilities [n, A] at each stage, which are uniform over the allowed maximisers."""
        for stage, q in zip(stages, self._q_values(states, stages), strict=True):
            if stage == stages[0] or (self.behaviour and stage < len(self.behaviour.logits)):
                allowed = self._allowed(states, stage, available)
            best = np.where(allowed, q, -np.inf).max(axis=1, keepdims=True)
            yield np.asarray(ties.uniform_over(allowed & ties.is_tied(best - q, 2 * np.abs(best))))

    def _q_values(self, states: Any, stages: Any) -> Iterator[Any]:
        """Q[n, A] at each of the stages, from the values of the `_needed` features."""
        penalty, xp, weights = 0, namespace(states, stages), self.weights[..., self._needed]
        if self.leverage:
            leverages = self.leverage.at(self._own(states, self.leverage.columns))
            penalty = self.settings["penalty"] * leverages**0.5
        if self.basis and self.curves is not None:
            bumps = self.basis.at(self._own(states, self.basis.columns))
            states = xp.concatenate([states, bumps], axis=1)
            weights = np.concatenate([weights, self.curves], axis=2)
        weights, intercepts = xp.asarray(weights), xp.asarray(self.intercepts)
        for stage in (xp.minimum(stage, len(weights) - 1) for stage in stages):
            own = weights[stage]
            q = states @ own.T if states.ndim == 2 else xp.sum(states * own[None], axis=2)
            yield q + intercepts[stage][None] - penalty


def load_fit(path: PathLike, features: Callable[[Any], Any] | None = None) -> Fit:
    """Reads a file that `Fit.save` or `jsparserl fit` wrote.

    Args:
        path: the file.
        features: for a policy on your own feature function, that function, which no file holds.
    """
    fields = fit_files.read(path)
    if fields.pop("has_function") != (features is not None):
        needs = "takes no `features`" if features else "needs its feature function, as `features`"
        raise ValueError(f"{path}: this fit {needs}")
    return Fit(**fields, function=for_many(features, fields["settings"]))
