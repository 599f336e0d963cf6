"""Figure 3: how does regret against the worst signal grow with s and with H?"""

import itertools

import numpy as np
import pandas as pd

from jsparserl.runs.results import plots
from jsparserl.runs.results.statistics import Estimate
from jsparserl.studies.paper import drawing, worst_case
from jsparserl.studies.paper.experiment import Experiment, Finding
from jsparserl.studies.tables import columns

TITLE = "Dependence on sparsity and horizon"
_SYMBOLS = {"sparsity": "s", "horizon": "H"}
_POWERS_IN_THIRDS = {"sparsity": {"the bound": 2}, "horizon": {"printed": 4, "proved": 7}}


def find(experiment: Experiment) -> Finding:
    """Regret at the saddle along each of the two axes, with a line for each value of the other."""
    agent, episodes = experiment.spec.agents[0], int(experiment.dataset["episode"].max())
    values = {name: experiment.axis(name) for name in _SYMBOLS}
    cases = {
        (s, h): worst_case.worst_case(experiment, agent, episodes, sparsity=s, horizon=h)
        for s, h in itertools.product(*values.values())
    }
    table = pd.DataFrame(
        {"sparsity": s, "horizon": h, **case.saddle._asdict(), "search_mean": case.search_mean}
        | columns(experiment.interval(case.regret))
        for (s, h), case in cases.items()
    )

    axes, bullets = drawing.panels(2, 5.4), []
    for ax, (along, apart) in zip(axes, itertools.permutations(_SYMBOLS), strict=True):
        for number, (value, line) in enumerate(table.groupby(apart)):
            keys = zip(line[along], line["sparsity"], line["horizon"], strict=True)
            fit = worst_case.fit(experiment, {x: cases[s, h] for x, s, h in keys})
            name = f"{_SYMBOLS[apart]} = {value}"
            label = f"{name}: {fit.value:.2f}" if fit else name
            plots.draw_points(
                ax, number, label, line[along], line["mean"], line["low"], line["high"]
            )
            bullets.append(f"- In {_SYMBOLS[along]}, at {name}: {_verdict(fit, along)}")
        worst_case.mark_rejected(ax, table[along], table["mean"], table["rejected"])
        x = pd.Series(values[along])
        start = 1.3 * table["mean"][table[along] == x[0]].max()
        for dashes, (name, thirds) in zip("-:", _POWERS_IN_THIRDS[along].items(), strict=False):
            y, label = start * (x / x[0]) ** (thirds / 3), f"{name}: {thirds}/3"
            ax.plot(x, y, linestyle=dashes, label=label, **drawing.REFERENCE)
        plots.ticks_at(ax, values[along])
        ax.set(
            xlabel=f"{along} ${_SYMBOLS[along]}$", yscale="log", ylabel="regret at the worst signal"
        )
        ax.legend(title="exponent", loc="upper left", bbox_to_anchor=(1, 1), handlelength=2)
    axes[0].figure.supxlabel(f"mean, {table['interval'][0]}", fontsize=7)

    places = {f"s = {s}, H = {h}": case for (s, h), case in cases.items()}
    paragraphs = [
        "Theorem 4.3's bound grows like s^⅔. It is printed with H^(4/3) and proved with H^(7/3). "
        f"Here N = {episodes:,}; the black lines show slopes alone. {worst_case.METHOD}",
        "\n".join(bullets),
        "These are exponents of one family with few actions, over a short range, and an upper "
        f"bound need not be reached by it. {_moves(values['horizon'])}",
        f"{worst_case.rejections(places)} {drawing.doubts(table['caveat'])}".strip(),
    ]
    return Finding(axes[0].figure, table, paragraphs)


def _moves(horizons: list[int]) -> str:
    if len(horizons) < 2 or min(horizons) < 2:
        return ""
    slope = np.polyfit(np.log(horizons), np.log(np.array(horizons) - 1), 1)[0]
    return (
        "Only H − 1 of an episode's moves affect a reward, so regret that is merely proportional "
        f"to them would show the exponent {slope:.2f} over these horizons."
    )


def _verdict(fit: Estimate | None, along: str) -> str:
    if fit is None:
        return "no exponent, since fewer than two points are left."
    sides = (
        f"{'below' if fit.high < n / 3 else 'above' if fit.low > n / 3 else 'level with'} {n}/3"
        for n in _POWERS_IN_THIRDS[along].values()
    )
    return f"the {fit.quantity} is {drawing.shown(fit, 2)}, {' and '.join(sides)}."
