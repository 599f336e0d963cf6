"""What the figures and their paragraphs share."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jsparserl.runs.results import plots
from jsparserl.runs.results.statistics import DOUBT_MARK, Estimate, is_doubt
from jsparserl.studies.edges import edges
from jsparserl.studies.paper.experiment import Experiment
from jsparserl.studies.writing import markdown_text

# Drawn at the width of a journal's column, so that text is read at the size it is set in.
COLUMN_INCHES = 3.4
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "legend.title_fontsize": 7,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "lines.linewidth": 1.2,
}
REFERENCE: Any = {"color": "black", "linewidth": 0.8}


def panels(count: int, inches: float, **options: Any) -> Any:
    """A column of axes, with this height in all."""
    return plots.panels(count, 1, (COLUMN_INCHES, inches), **options)


def shown(estimate: Estimate, digits: int = 0) -> str:
    """`value [low, high]`, marked if there are too few seeds for the interval."""
    value, low, high = (f"{x:,.{digits}f}" for x in (estimate.value, estimate.low, estimate.high))
    return f"{value} [{low}, {high}]" + DOUBT_MARK * is_doubt(estimate.caveat)


def doubts(caveats: Iterable[str | None]) -> str:
    """What to say of intervals that rest on few failures, or on none."""
    found = [caveat for caveat in caveats if caveat]
    few, agree = sum(map(is_doubt, found)), sum(caveat.startswith("all ") for caveat in found)
    sentences = [
        f"Intervals with too few seeds to be trusted († in the text): {few}." * (few > 0),
        f"Intervals in which all seeds agree, and a rare failure could hide: {agree}."
        * (agree > 0),
    ]
    return " ".join(filter(None, sentences))


def comparison(first: str, second: str, difference: Estimate) -> str:
    """A paired difference in words."""
    verdict = "cannot be told from"
    if np.sign(difference.low) == np.sign(difference.high) != 0:
        verdict = "has less regret than" if difference.value < 0 else "has more regret than"
    return (
        f"{named(first)} {verdict} {named(second)}: the paired difference is {shown(difference)}."
    )


def tuning(experiment: Experiment) -> str:
    """The budget, and the choices that a longer list of candidates might have bettered."""
    tuned = [index for index in experiment if experiment.value("tuned", index)]
    ends = sum(bool(edges(experiment, index)) for index in tuned)
    return (
        f"Each tuned agent had {experiment.dataset.sizes['trial']} trials on other seeds than "
        f"those shown, and {ends} of the {len(tuned)} choices lay at the edge of their grid."
    )


def named(label: str) -> str:
    """An agent's label in bold, as text whatever it holds."""
    return f"**{markdown_text(label)}**"
