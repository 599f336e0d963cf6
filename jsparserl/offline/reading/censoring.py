"""Keeps endings as common among a log's transitions as they were among its rows.

A row that was cut off has no next state and is lost, while one that terminated needs none. Keeping
every ending would make a log of three months show half as many again as there were.
"""

import warnings

import numpy as np
import pandas as pd

from jsparserl.offline.reading.layouts import Layout

_FEW = 10  # lost rows, below which a warning would be about noise


def surplus_endings(layout: Layout, roles: dict[str, str], lost: np.ndarray) -> np.ndarray:
    """Marks, at each step, the same share of the endings as is `lost` of the other decisions."""
    table, surplus = layout.table, np.zeros(len(lost), bool)
    if not (lost.any() and layout.ends.any()):
        return surplus
    # A row without its reward has no outcome yet, so it could not have shown an ending.
    decided = layout.acted & ~(lost & table.missing(roles["reward"]))
    steps = pd.Series(layout.episodes).groupby(layout.episodes).cumcount().to_numpy()
    rows, ended, cut = (np.bincount(steps, x & decided) for x in (decided, layout.ends, lost))
    shares = cut / np.maximum(rows - ended, 1)

    # Where episodes end on the clock, no other step could stand in for the one that is left out.
    rates = ended / np.maximum(rows, 1)
    jumps = rates > np.minimum(2 * np.append(0, rates[:-1]), 0.9)
    on_the_clock = jumps & ((rates > 0.5) | (ended > ended.sum() / 2))
    for step in np.flatnonzero(on_the_clock & (cut >= np.maximum(_FEW, 0.05 * rows))):
        warnings.warn(
            f"at step {step + 1}, {ended[step]:,.0f} episodes terminate and {cut[step]:,.0f} are "
            "cut off with no next state. Only the former can be used, so the values may be far "
            "off. If the others ended too, mark them so, and otherwise give their next states",
            stacklevel=4,
        )
    shares[on_the_clock] = 0

    ends = np.flatnonzero(layout.ends)
    names = layout.episodes[ends]
    if "episode" in roles:  # so that the order of the file does not choose
        names = table.take(ends, roles["episode"]).text(roles["episode"]).to_numpy(object)
    ends = ends[np.lexsort((pd.util.hash_array(names), steps[ends]))]
    surplus[ends] = np.diff(np.floor(np.cumsum(shares[steps[ends]]) + 0.5), prepend=0) > 0
    return surplus
