"""Figure 5: does Theorem 4.3 hold with its own N1, λ and constants?"""

import itertools
import json
from typing import Any

import numpy as np
import pandas as pd

from jsparserl.runs.oracles import consult
from jsparserl.runs.results import plots, statistics
from jsparserl.studies.paper import drawing
from jsparserl.studies.paper.experiment import Experiment, Finding
from jsparserl.studies.tables import columns
from jsparserl.theory.formulas import regret_bound

TITLE = "Theorem 4.3 with its own constants"
_BOUNDS = {"printed": ("printed bound, $2N_1$", "--"), "proved": ("proved bound, $2HN_1$", "-")}


def find(experiment: Experiment) -> Finding:
    """The 1 − δ quantile beside both bounds, at the signal that comes nearest to them."""
    if experiment.spec.instances > 1:
        raise ValueError("Theorem 4.3 is about one MDP, so its figure needs instances = 1")
    horizons = experiment.axis("horizon")
    table = pd.DataFrame(
        row
        for horizon, signal in itertools.product(horizons, experiment.axis("signal"))
        for row in _rows(experiment, horizon=horizon, signal=signal)
    )
    nearness = (table["quantile"] / table["printed"]).groupby(
        [table["horizon"], table["agent"], table["episodes"]], sort=False
    )
    table["drawn"] = table.index.isin(nearness.idxmax())

    axes, bullets = drawing.panels(len(horizons), 1.1 + 1.6 * len(horizons), sharex=True), []
    for ax, (horizon, cells) in zip(axes, table.groupby("horizon"), strict=True):
        drawn = cells[cells["drawn"]].sort_values("episodes", kind="stable")
        for number, (label, line) in enumerate(drawn.groupby("agent", sort=False)):
            ends = (
                line[name] / line["episodes"] ** (2 / 3) for name in ("quantile", "low", "high")
            )
            plots.draw_points(ax, number, label, line["episodes"], *ends)
        for name, (label, dashes) in _BOUNDS.items():
            bound = drawn.groupby("episodes")[name].min()
            scaled = bound / bound.index ** (2 / 3)
            ax.plot(scaled, linestyle=dashes, label=label, **drawing.REFERENCE)
        ax.set_title(f"$H$ = {horizon}")
        ax.set(xscale="log", ylim=(0, 1.08 * ax.dataLim.y1), ylabel="regret / $N^{2/3}$")
        bullets += [f"- H = {horizon}: {_verdict(cells, name)}" for name in _BOUNDS]
    axes[-1].set_xlabel("episodes $N$")
    level, seeds = 1 - table["delta"][0], experiment.spec.num_seeds
    plots.legend_below(axes, f"{level:g} quantile of {seeds:,} seeds, 95% interval")

    share, commits = table["exploration_share"], table["explore_episodes"] < table["episodes"]
    paragraphs = [
        f"The theorem says that the {level:g} quantile of regret is at most 2·N1 (eq. 4.2, as "
        "printed), and its proof gives 2·H·N1. N1 is the theorem's, with the true s and a "
        f"certified lower value of C_min; it is below N in {commits.sum()} of {len(table)} cells. "
        "The figure shows the signal that comes nearest to the bounds, and the table every "
        "signal. A bound fails in a cell if the quantile's whole distribution-free interval lies "
        "above it.",
        "\n".join(bullets),
        f"Exploration causes {share.min():.1%} to {share.max():.1%} of the mean regret. Where that "
        "share is near 100%, regret is N1 times the exploratory policy's gap, and grows like N^⅔ "
        "by construction. That gap can grow with H, so no bound of 2·N1 can hold for every H.",
        drawing.doubts(table["caveat"]),
    ]
    return Finding(axes[0].figure, table, paragraphs)


def _rows(experiment: Experiment, **point: Any) -> list[dict[str, Any]]:
    """One MDP's cells."""
    spec, rows = experiment.spec, []
    mdp = spec.build_environment(spec.environment | point)
    constants = {k: np.asarray(x).item() for k, x in consult(mdp, ("sparsity", "c_min")).items()}
    for agent, episodes in itertools.product(spec.agents, experiment.axis("episodes")):
        cell = experiment.dataset.sel(agent=agent.label, episodes=episodes, instance=0, **point)
        parameters = json.loads(cell["settings"].item())["parameters"]
        length, delta = parameters["explore_episodes"], parameters["delta"]
        regret, committed = cell["regret"].values, (episodes - length) * cell["record_gap"].values
        sizes = {"dim": mdp.dim, "horizon": mdp.horizon, "episodes": episodes, "delta": delta}
        rows.append(
            {"agent": agent.label, **point, **sizes, **constants, "explore_episodes": length}
            | {name: regret_bound(**sizes, **constants, rule=name) for name in _BOUNDS}
            | {"exploration_share": 1 - committed.mean() / regret.mean()}
            | columns(statistics.quantile(regret, 1 - delta, warn=False), "quantile")
        )
    return rows


def _verdict(cells: Any, bound: str) -> str:
    failed, held = (cells["low"] > cells[bound]).sum(), (cells["high"] <= cells[bound]).sum()
    if failed:
        verdict = f"**fails** in {failed} of {len(cells)} cells"
    else:
        verdict = f"holds in {held} of {len(cells)} cells"
        verdict += ", and the others are undecided" * int(held < len(cells))
    ratio = (cells["quantile"] / cells[bound]).max()
    return f"the {bound} bound {verdict}. The quantile reaches {ratio:.2f} times it."
