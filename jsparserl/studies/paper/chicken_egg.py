"""Figure 4: what is the exploratory policy worth on the hard instance?"""

import json
from typing import Any

import pandas as pd

from jsparserl.runs.results import plots
from jsparserl.studies.paper import drawing
from jsparserl.studies.paper.experiment import Experiment, Finding
from jsparserl.studies.tables import columns
from jsparserl.theory.lower_bound import two_sparse_floor

TITLE = "Chicken and egg"
_SOLVED = 0.01  # not 0: a policy that has learned θ still opens the costly gate 1 time in d


def find(experiment: Experiment) -> Finding:
    """Each agent's regret after N = d episodes, beside the lower bound."""
    gates, environment = experiment.axis("gates"), experiment.spec.environment
    if environment["sparsity"] != 2 or experiment.dataset["episodes"].values.tolist() != gates:
        raise ValueError("the lower bound is proved for sparsity = 2 and episodes = gates")
    sizes = {"horizon": environment["horizon"], "eps": environment.get("eps")}
    bounds = {d: two_sparse_floor(gates=d, **sizes) for d in gates}
    table = pd.DataFrame(
        {"agent": label, "gates": d, "lower_bound": bounds[d], **_cell(experiment, label, d)}
        for label in experiment.axis("agent")
        for d in gates
    )

    [ax], bullets = drawing.panels(1, 3.3), []
    for number, (label, line) in enumerate(table.groupby("agent", sort=False)):
        plots.draw_points(ax, number, label, gates, line["mean"], line["low"], line["high"])
        last = experiment.interval(experiment.regret(label, gates=gates[-1]))
        bullets.append(
            f"- {drawing.named(label)} has {'the' if line['oracle'].all() else 'no'} oracle, and "
            f"ends within {_SOLVED} of V* in {line['solved'].min():.0%} to "
            f"{line['solved'].max():.0%} of seeds. At d = {gates[-1]:,} its regret is "
            f"{drawing.shown(last)}. {_sides(line)}"
        )
    ax.plot(gates, bounds.values(), label="lower bound without that policy", **drawing.REFERENCE)
    plots.ticks_at(ax, gates)
    ax.set(xlabel="gates $d$ = episodes $N$", yscale="log", ylabel="regret")
    plots.legend_below([ax], f"mean, {table['interval'][0]}")

    broken = (~table["oracle"] & (table["high"] < table["lower_bound"])).any()
    paragraphs = [
        "This is the instance of Section 3, corrected so that it is an MDP. Without the "
        "exploratory policy, every learner's mean regret over random gates and θ is at least "
        f"(H − 2)·ε·(d − 2)/3, which is {bounds[gates[-1]]:,.0f} at d = {gates[-1]:,}. N1 and λ "
        "are practical ones, not Theorem 4.3's.",
        "\n".join(bullets),
        "**A learner without the oracle is below the lower bound, which contradicts it.**"
        if broken
        else "No learner without the oracle is measurably below the lower bound.",
        drawing.doubts(table["caveat"]),
    ]
    return Finding(ax.figure, table, paragraphs)


def _cell(experiment: Experiment, label: str, gates: int) -> dict[str, Any]:
    cell = experiment.dataset.sel(agent=label, gates=gates)
    return {
        "oracle": "exploratory" in json.loads(cell["settings"].values[0])["oracles"],
        "solved": float((cell["record_gap"] < _SOLVED).mean()),
        **columns(experiment.interval(cell["regret"])),
    }


def _sides(line: Any) -> str:
    above, below = line["low"] > line["lower_bound"], line["high"] < line["lower_bound"]
    sides = {"above": above, "level with": ~above & ~below, "below": below}
    found = (
        f"{side} the lower bound at d = " + " and ".join(f"{d:,}" for d in line["gates"][where])
        for side, where in sides.items()
        if where.any()
    )
    return f"It is {'; '.join(found)}."
