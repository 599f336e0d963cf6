"""Figure 6: can a bandit compute the exploratory policy that an MDP must be given?"""

import itertools

import numpy as np
import pandas as pd
from scipy.linalg import hadamard

from jsparserl.common import checks
from jsparserl.core.bandit.model import Bandit
from jsparserl.envs.bandits import linear_bandit
from jsparserl.runs.results import plots
from jsparserl.studies.paper import drawing
from jsparserl.studies.paper.experiment import Experiment, Finding

TITLE = "Bandits need no oracle"


# Users' copies of the study file name this function, so it must stay here.
def costly_information(dim: int = 32, signal: float = 0.5, seed: int = 0) -> Bandit:
    """Many arms that touch two features each, and d poor ones that measure every feature.

    The first kind is eᵢ + eⱼ for 0 < i < j, and the second the rows of a Hadamard matrix, whose
    feature 0 is 1. θ is −1 there, and `signal` at two places drawn from the seed.
    """
    dim = checks.count("dim", dim, least=4, most=256)
    if dim & (dim - 1):
        raise ValueError(f"dim must be a power of 2, got {dim}")
    pairs = list(itertools.combinations(range(1, dim), 2))
    cheap = np.eye(dim)[np.array(pairs)].sum(axis=1)
    best = np.random.default_rng(checks.count("seed", seed, least=0)).choice(cheap)
    theta = checks.number("signal", signal, least=0, strict=True) * best - np.eye(dim)[0]
    return linear_bandit(np.concatenate([cheap, hadamard(dim)]), theta)


def find(experiment: Experiment) -> Finding:
    """Each agent's regret curve."""
    dataset, labels = experiment.dataset, experiment.axis("agent")
    if experiment.spec.instances > 1:
        raise ValueError("the bandits' figure shows one environment, so it needs instances = 1")
    tuned = {label: dataset["tuned"].sel(agent=label).item() for label in labels}
    ends = {"mean": "curve", "low": "curve_low", "high": "curve_high"}
    table = pd.concat(
        pd.DataFrame(
            {"agent": label, "tuned": tuned[label], "round": [0, *dataset["episode"].values]}
            | {name: [0, *dataset[key].sel(agent=label).values[0]] for name, key in ends.items()}
        )
        for label in labels
    )

    [ax] = drawing.panels(1, 3.1)
    for number, (label, line) in enumerate(table.groupby("agent", sort=False)):
        plots.draw_curve(ax, number, label, line["round"], line["mean"], line["low"], line["high"])
    ax.set(xlabel="rounds", ylabel="cumulative regret", xlim=0, ylim=0)
    kind = f"{dataset.attrs['band']} 95% band over {experiment.spec.num_seeds:,} seeds"
    plots.legend_below([ax], f"mean, {kind}")

    finals = {label: experiment.regret(label) for label in labels}
    means = {label: experiment.interval(final) for label, final in finals.items()}
    differences = {x: experiment.difference(finals[labels[0]], finals[x]) for x in labels[1:]}
    paragraphs = [
        "A bandit's arms are known, so the design that maximises σ_min takes no interaction "
        "(Section 5). These arms are made so that it matters: few of them measure many features, "
        f"and those pay badly. {drawing.tuning(experiment)}",
        "\n".join(
            f"- {drawing.named(label)} ({tuned[label] or 'not tuned'}): regret "
            f"{drawing.shown(mean)} after {experiment.spec.episodes:,} rounds."
            for label, mean in means.items()
        ),
        " ".join(drawing.comparison(labels[0], *pair) for pair in differences.items()),
        drawing.doubts(x.caveat for x in (*means.values(), *differences.values())),
    ]
    return Finding(ax.figure, table, paragraphs)
