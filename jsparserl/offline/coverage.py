"""What a log can support: how well it covers an action in a state, and explains its endings."""

from typing import NamedTuple, Self

import numpy as np

from jsparserl.common.pytree import namespace
from jsparserl.offline.averages import deviations, standardised
from jsparserl.offline.fitting.stages import ending_on_the_clock
from jsparserl.offline.log import Log


class Leverage(NamedTuple):
    """φᵀ(ΦᵀΦ + I)⁻¹φ for each action's own rows Φ, on a few standardised columns.

    It is the variance of a least-squares prediction in units of the noise's: 1/m where m rows are
    like this one, and large far from them all.
    """

    columns: np.ndarray  # [k]
    counts: np.ndarray  # [A]
    centres: np.ndarray  # [A, k]
    roots: np.ndarray  # [A, k, k]

    @classmethod
    def of(cls, log: Log, columns: np.ndarray) -> Self:
        """Measures a log on these columns."""
        states, centres, roots = log.states[:, columns].astype(float), [], []
        scales = deviations(states)
        for action in range(len(log.labels)):
            own = states[log.actions == action]
            centres.append(own.mean(axis=0))
            own = (own - centres[-1]) / scales
            root = np.linalg.inv(np.linalg.cholesky(own.T @ own + np.eye(len(columns))))
            roots.append(root.T / scales[:, None])
        return cls(columns, np.bincount(log.actions), np.array(centres), np.array(roots))

    def at(self, states: np.ndarray) -> np.ndarray:
        """[n, A], for the columns' values [n, k]."""
        parts = zip(self.centres, self.roots, strict=True)
        distances = [(((states - centre[None]) @ root) ** 2).sum(axis=1) for centre, root in parts]
        return namespace(states).stack(distances, axis=1) + 1 / self.counts[None]


def unforeseen_ending(log: Log, columns: np.ndarray) -> int | None:
    """The length at which the longest episodes all terminate, if these columns cannot foresee it.

    A fit would then spread that ending over all steps, as a chance.
    """
    if not (length := ending_on_the_clock(log)):
        return None
    last = log.last_rows[np.bincount(log.episodes) == length]
    states = standardised(log.states[:, columns])
    design = np.column_stack([states, np.eye(len(log.labels))[log.actions]])
    weights = np.linalg.lstsq(design.T @ design, design.T @ log.terminated, rcond=None)[0]
    chance = np.clip(np.mean(design[last] @ weights), 0, 1)
    return length if chance < 0.9 and chance ** len(last) < 1e-3 else None
