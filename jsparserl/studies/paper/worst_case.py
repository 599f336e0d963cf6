"""The best N1 against the worst signal: chosen on a study's seeds, and measured on others."""

from typing import Any, NamedTuple

import numpy as np

from jsparserl.studies.paper.experiment import Experiment
from jsparserl.studies.spec import AgentSpec, Cell
from jsparserl.studies.values import as_list

METHOD = (
    "The best N1 is the one on the grid whose worst signal costs least. Both are chosen on the "
    "study's seeds and measured again on others, since the extreme of noisy means is biased. "
    "Intervals are for the chosen cell: they leave out the grids' coarseness, and the chance that "
    "a neighbouring signal is a little worse."
)


class Saddle(NamedTuple):
    """A place on the grids, and why it may not be the true one."""

    signal: float
    explore_episodes: int | None
    rejected: str


class WorstCase(NamedTuple):
    """A saddle with its regret."""

    saddle: Saddle
    search_mean: float  # on the seeds that chose it
    regret: np.ndarray  # [instance, seed], on fresh seeds


def find_saddle(means: np.ndarray, signals: list[float], lengths: list[Any]) -> Saddle:
    """Minimises over N1 the largest over signals of `means[signal, N1]`.

    The strongest signal may be the worst, if it is 1: no family has a stronger one.
    """
    column = int(means.max(axis=0).argmin())
    signal, length = signals[int(means[:, column].argmax())], lengths[column]
    reasons = {
        "the worst signal is the grid's smallest": signal == min(signals),
        "the worst signal is the grid's largest": signal == max(signals) < 1,
        "the best N1 is at the grid's edge": len(lengths) > 1 and column in (0, len(lengths) - 1),
    }
    return Saddle(signal, length, "; ".join(reason for reason, holds in reasons.items() if holds))


def worst_case(
    experiment: Experiment, agent: AgentSpec, episodes: int, **environment: Any
) -> WorstCase:
    """The saddle after so many episodes, which must be one of the study's checkpoints.

    An agent that reads N only to stop gives its regret at every smaller N along the way.
    """
    if agent.tune:
        raise ValueError(f"this figure chooses N1 itself, so {agent.label} can have no tune table")
    curves = experiment.dataset["curve"].sel(agent=agent.label, **environment).mean("instance")
    means = curves.isel(checkpoint=curves["episode"].values.tolist().index(episodes))
    signals, lengths = experiment.axis("signal"), [None]
    if "explore_episodes" in agent.parameters:
        lengths = sorted(as_list(agent.parameters["explore_episodes"]))
    if "explore_episodes" in means.dims:  # an agent without this axis is repeated along it
        means = means.dropna("explore_episodes").isel(explore_episodes=slice(len(lengths)))
    table = means.transpose("signal", ...).values.reshape(len(signals), -1)
    saddle = find_saddle(table, signals, lengths)
    parameters = {"explore_episodes": saddle.explore_episodes} if saddle.explore_episodes else {}
    environment = experiment.spec.environment | environment | {"signal": saddle.signal}
    cell = Cell(agent, {}, environment, agent.parameters | parameters, episodes)
    return WorstCase(saddle, float(table.max(axis=0).min()), experiment.fresh_regret(cell))


def fit(experiment: Experiment, cases: dict[int, WorstCase]) -> Any:
    """The exponent over the cases that are not rejected, or None if fewer than two are left."""
    kept = {x: case.regret for x, case in cases.items() if not case.saddle.rejected}
    if len(kept) < 2:
        return None
    return experiment.exponent(list(kept), np.stack(list(kept.values()), axis=-1))


def mark_rejected(ax: Any, x: Any, y: Any, rejected: Any) -> None:
    """Crosses out the points that no exponent uses."""
    if (crossed := np.asarray(rejected) != "").any():
        label = "at a grid's edge: not fitted"
        label = "" if label in ax.get_legend_handles_labels()[1] else label
        ax.plot(np.asarray(x)[crossed], np.asarray(y)[crossed], "kx", markersize=7, label=label)


def rejections(places: dict[str, WorstCase]) -> str:
    """What the guard found."""
    found = [f"{place} ({x.saddle.rejected})" for place, x in places.items() if x.saddle.rejected]
    if found:
        return f"Left out of the fits: {', '.join(found)}."
    return "No worst signal was the grid's smallest, and no best N1 was at the grid's edge."
