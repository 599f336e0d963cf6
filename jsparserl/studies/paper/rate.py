"""Figure 1: does regret against the worst signal grow like N^⅔?"""

import pandas as pd

from jsparserl.runs.results import plots
from jsparserl.runs.results.statistics import Estimate
from jsparserl.studies.paper import drawing, worst_case
from jsparserl.studies.paper.experiment import Experiment, Finding
from jsparserl.studies.tables import columns

TITLE = "The rate"
_RATE = 2 / 3
_CLOSE = 0.02  # a grid of doublings moves regret by some 10%, and a long window's slope by less


def find(experiment: Experiment) -> Finding:
    """Regret at the saddle for each N, as it is and divided by N^⅔."""
    lengths, agents = experiment.dataset["episode"].values.tolist(), experiment.spec.agents
    cases = {
        agent.label: {n: worst_case.worst_case(experiment, agent, n) for n in lengths}
        for agent in agents
    }
    table = pd.DataFrame(
        {"agent": label, "episodes": n, **case.saddle._asdict(), "search_mean": case.search_mean}
        | columns(experiment.interval(case.regret))
        for label, line in cases.items()
        for n, case in line.items()
    )
    fits = {label: worst_case.fit(experiment, line) for label, line in cases.items()}

    plain, scaled = drawing.panels(2, 4.3, sharex=True, height_ratios=(3, 2))
    for number, (label, line) in enumerate(table.groupby("agent", sort=False)):
        x, fit = line["episodes"], fits[label]
        label += f": exponent {fit.value:.3f}" if fit else ""
        for ax, unit in ((plain, 1), (scaled, x**_RATE)):
            ends = (line[name] / unit for name in ("mean", "low", "high"))
            plots.draw_points(ax, number, label, x, *ends)
            worst_case.mark_rejected(ax, x, line["mean"] / unit, line["rejected"])
    above = 3 * (table["mean"] / table["episodes"] ** _RATE).max()
    plain.plot(lengths, [above * n**_RATE for n in lengths], label="slope 2/3", **drawing.REFERENCE)
    plain.set(xscale="log", yscale="log", ylabel="regret at the worst signal")
    scaled.set(xlabel="episodes $N$", ylabel="regret / $N^{2/3}$", ylim=0)
    plots.legend_below([plain, scaled], f"mean, {table['interval'][0]}")

    places = {
        f"{drawing.named(label)} at N = {n:.3g}": case
        for label, line in cases.items()
        for n, case in line.items()
    }
    paragraphs = [
        "Theorem 4.3 bounds regret by a multiple of N^⅔. One instance cannot test that: a tuned "
        "learner's regret on it is bounded, and N1 ∝ N^⅔ gives that slope by construction. So each "
        f"N meets its own worst signal. {worst_case.METHOD}",
        "\n".join(
            f"- {drawing.named(label)}: {_verdict(fits[label])} {_signals(line['signal'])}"
            for label, line in table.groupby("agent", sort=False)
        ),
        "A rate below ⅔ does not contradict an upper bound. It describes this family, in which "
        "greedy episodes are informative too, and is no guarantee on another.",
        f"{worst_case.rejections(places)} {drawing.doubts(table['caveat'])}".strip(),
    ]
    return Finding(plain.figure, table, paragraphs)


def _signals(signals: pd.Series) -> str:
    if (signals == 1).all():
        return (
            "Its worst signal is always the strongest, where exploring costs most, so this is the "
            "exponent of its own schedule of exploration; every weaker signal cost less."
        )
    return f"Its worst signal goes from {signals.iloc[0]:g} to {signals.iloc[-1]:g}."


def _verdict(fit: Estimate | None) -> str:
    if fit is None:
        return "no exponent, since fewer than two values of N are left."
    if fit.low <= _RATE <= fit.high:
        verdict = "The interval contains ⅔."
    else:
        distance, side = abs(fit.value - _RATE), "above" if fit.value > _RATE else "below"
        verdict = f"That is {distance:.3f} {side} ⅔, which lies outside the interval"
        verdict += "; the grids' steps can cause so small a gap." if distance < _CLOSE else "."
    return f"the {fit.quantity} is {drawing.shown(fit, 3)}, a {fit.kind}. {verdict}"
