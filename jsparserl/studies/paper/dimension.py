"""Figure 2: does regret depend on the number of features?"""

import numpy as np
import pandas as pd

from jsparserl.runs.results import plots
from jsparserl.studies.paper import drawing
from jsparserl.studies.paper.experiment import Experiment, Finding
from jsparserl.studies.tables import columns

TITLE = "Dependence on dimension"


def find(experiment: Experiment) -> Finding:
    """Each agent's final regret against d, beside the theorem's."""
    dims = np.array(experiment.axis("dim"))
    logarithm = np.polyfit(np.log(dims), np.log(np.log(2 * dims)) / 3, 1)[0]
    finding = against_dimension(
        experiment,
        "Theorem 4.3's bound depends on d only through a logarithm's cube root; over this range, "
        f"(log 2d)^⅓ has the exponent {logarithm:.2f}. {drawing.tuning(experiment)}",
    )
    tuned, cells = experiment.dataset["tuned"], finding.table[["agent", "dim"]].to_numpy()
    finding.table.insert(2, "tuned", [tuned.sel(agent=x, dim=d).item() for x, d in cells])
    return finding


def against_dimension(experiment: Experiment, introduction: str) -> Finding:
    """Each agent's final regret against d."""
    dims, labels = experiment.axis("dim"), experiment.axis("agent")
    table = pd.DataFrame(
        {"agent": label, "dim": dim}
        | columns(experiment.interval(experiment.regret(label, dim=dim)))
        for label in labels
        for dim in dims
    )

    [ax], bullets = drawing.panels(1, 3.1), []
    for number, (label, line) in enumerate(table.groupby("agent", sort=False)):
        fit = experiment.exponent(dims, experiment.regret(label))
        means = line["mean"].to_numpy()
        key = f"{label}: exponent {fit.value:.2f}"
        plots.draw_points(ax, number, key, dims, means, line["low"], line["high"])
        bullets.append(
            f"- {drawing.named(label)}: regret goes from {means[0]:,.0f} to {means[-1]:,.0f}, and "
            f"the {fit.quantity} is {drawing.shown(fit, 2)}."
        )
    plots.ticks_at(ax, dims)
    ax.set(xlabel="features $d$", ylabel=f"regret after {experiment.spec.episodes:,} episodes")
    ax.set_yscale("log")
    plots.legend_below([ax], f"mean, {table['interval'][0]}")

    finals = {label: experiment.regret(label, dim=dims[-1]) for label in labels}
    comparisons = [
        drawing.comparison(
            labels[0], other, experiment.difference(finals[labels[0]], finals[other])
        )
        for other in labels[1:]
    ]
    paragraphs = [
        introduction,
        "\n".join(bullets),
        f"At d = {dims[-1]:,}: {' '.join(comparisons)}",
        "Each d has its own features, and intervals over seeds leave out that variation."
        * (experiment.over == "seeds"),
        drawing.doubts(table["caveat"]),
    ]
    return Finding(ax.figure, table, paragraphs)
