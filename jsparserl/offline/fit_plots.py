"""The picture of a fit: what each selected column does to the choice between actions."""

from typing import Any

import numpy as np
import pandas as pd

from jsparserl.runs.results import plots

MOST_PANELS = 12

_MOST_ACTIONS = 7


def draw_gaps(
    ax: Any, survival: pd.Series, profiles: list[Any], labels: np.ndarray, features: int
) -> Any:
    """A panel for each profile: a column's values, and Q and its support there, [values, A]."""
    columns = min(max(len(profiles), 1), 2 if len(profiles) == 4 else 3)
    rows = max(1, -(-len(profiles) // columns))
    if ax is None:
        axes = plots.panels(rows, columns, (1.8 + 2.4 * columns, 0.7 + 1.9 * rows), sharey=True)
    else:
        axes = ax.get_subplotspec().subgridspec(rows, columns).subplots(sharey=True, squeeze=False)
        axes, _ = axes.ravel(), ax.set_visible(False)
    title = f"{len(survival):,} of {features:,} features selected"
    if not profiles:
        axes[0].set_axis_off()
        axes[0].set_title(f"{title}: the best action is the same everywhere", fontsize=8)
        return axes[0]

    # The actions that come nearest to being best, against the one that is best on average.
    q = np.concatenate([q for _, q, _ in profiles])
    usual, regrets = q.mean(axis=0).argmax(), q.max(axis=1, keepdims=True) - q
    shown = np.sort(np.lexsort((regrets.mean(axis=0), regrets.min(axis=0)))[:_MOST_ACTIONS])
    for panel, profile, (name, share) in zip(axes, profiles, survival.items(), strict=False):
        values, q, is_shown = profile
        for number, action in enumerate(shown):
            gaps = q[:, action] - q[:, usual]
            known = np.where(is_shown[:, action], gaps, np.nan)
            line = plots.draw_curve(panel, number, labels[action], values, known)
            panel.plot(values, gaps, color=line.get_color(), alpha=0.2, linewidth=0.8)
            if len(values) == 2:
                line.set_marker("o")
        if len(values) == 2:
            panel.set_xticks(values)
        else:  # long numbers would run together
            panel.locator_params(axis="x", nbins=4)
            panel.xaxis.get_offset_text().set_fontsize(8)
        kept = "" if np.isnan(share) else f"\nselected in {share:.0%} of resamples"
        panel.set_xlabel(plots.literal(name) + kept, fontsize=8)
        panel.tick_params(labelsize=8)
    for panel in axes[::columns]:
        panel.set_ylabel(plots.literal(f"Q less that of action {labels[usual]}"), fontsize=8)
    for panel in axes[len(profiles) :]:
        panel.set_visible(False)
    heading = "action" if len(shown) == len(labels) else f"the best {len(shown)}\nof {len(labels)}"
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    axes[columns - 1].legend(title=heading, fontsize=8, title_fontsize=8, **place)
    axes[0].set_title(title, fontsize=8, loc="left")
    return axes[0]
