"""What a log can support: how well it covers an action in a state, and explains its endings."""

from typing import NamedTuple, Self

import numpy as np

from jsparserl.common.pytree import namespace
from jsparserl.offline.log import Log
from jsparserl.offline.selection import predictors

_FEWEST_ROWS, _FEWEST_ENDINGS = 5, 10
_LEAST_SHARE = 0.1  # of what uniform play would log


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
        scales = np.where(np.ptp(states, axis=0) > 0, states.std(axis=0), 1)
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


def uncovered_share(
    log: Log, columns: np.ndarray, rule: np.ndarray, starts: np.ndarray, first_rule: np.ndarray
) -> float:
    """How much of a policy's probabilities has little support in the log.

    A choice lacks it if the action was hardly ever logged where the policy takes it, or if the
    state lies beyond nearly all of those in which it was logged.

    Args:
        log: n transitions.
        columns: those that Q reads. The ones that the logged actions depend on are added.
        rule: the policy in the log's states, [n, A].
        starts: [s, p].
        first_rule: the policy there, [s, A]. Of the two shares, the larger counts.
    """
    taken = log.actions[:, None] == np.arange(len(log.labels))[None]
    matches = (rule * taken).sum(axis=0) / np.maximum(rule.max(axis=0), 1e-30)
    chances = rule.sum(axis=0) / np.maximum(rule.max(axis=0), 1e-30) / len(log.labels)
    rare = (matches < _FEWEST_ROWS) | (matches < _LEAST_SHARE * chances)
    columns = np.union1d(columns, predictors(log, taken, columns))
    leverage = Leverage.of(log, columns)
    logged = leverage.at(log.states[:, columns])
    edges = np.nanquantile(np.where(taken, logged, np.nan), 0.99, axis=0, method="higher")

    def share(rule: np.ndarray, leverages: np.ndarray, margin: float) -> float:
        covered = ~rare[None] & (leverages <= margin * edges[None])
        return float(1 - (rule * covered).sum() / len(rule))

    # A few starts may lie at the log's edge by chance.
    return max(share(rule, logged, 1.001), share(first_rule, leverage.at(starts[:, columns]), 2))


def unforeseen_ending(log: Log, columns: np.ndarray) -> int | None:
    """The length at which the longest episodes all terminate, if these columns cannot foresee it.

    A fit would then spread that ending over all steps, as a chance.
    """
    lengths = np.bincount(log.episodes)
    last = log.last_rows[lengths == lengths.max()]
    # An episode that was cut off at that length may have lost its last row, as a next state.
    if 2 * np.sum(~log.terminated[log.last_rows[lengths == lengths.max() - 1]]) > len(last):
        return None
    if lengths.max() == 1 or len(last) < _FEWEST_ENDINGS or not log.terminated[last].all():
        return None
    states = log.states[:, columns].astype(float)
    states = (states - states.mean(axis=0)) / np.where(np.ptp(states, 0) > 0, states.std(0), 1)
    design = np.column_stack([states, np.eye(len(log.labels))[log.actions]])
    weights = np.linalg.lstsq(design.T @ design, design.T @ log.terminated, rcond=None)[0]
    chance = np.clip(np.mean(design[last] @ weights), 0, 1)
    return int(lengths.max()) if chance < 0.9 and chance ** len(last) < 1e-3 else None
