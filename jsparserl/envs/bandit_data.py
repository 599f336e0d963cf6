"""Bandits from a user's data: labelled rows, or each arm's reward for each row."""

from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.common.arrays import mask, real_array
from jsparserl.core.bandit.data import DataBandit, DataContexts
from jsparserl.core.bandit.model import Bandit


def from_rewards(X: Any, rewards: Any, available: Any = None) -> Bandit:
    """A bandit that shows a random row of X each round, and pays from a table.

    Each arm has its own weights on the row, so d = K·p, but X is stored once. The rewards need not
    be linear in it. The learners' defaults scale the columns and give the arms intercepts.

    Args:
        X: the contexts, [n, p].
        rewards: what each arm pays for each row, [n, K]. −∞ makes an arm unavailable.
        available: [n, K], false where a row lacks an arm. Those rewards are ignored.

    Returns:
        A bandit. A round's regret is the row's best reward minus that of the arm played.

    >>> from_rewards([[1.0], [2.0]], rewards=[[0, 1, 5], [2, 1, 0]])
    <from_rewards(): contexts 2, arms 3, features 3>
    """
    X, table = real_array("X", X), real_array("rewards", rewards, finite=False)
    if X.ndim != 2:
        raise ValueError(f"X must have shape [n, p], got {list(X.shape)}")
    if table.ndim != 2 or len(table) != len(X):
        raise ValueError(f"rewards must have shape [n, K] = [{len(X)}, K], got {list(table.shape)}")
    offered = ~np.isneginf(table)
    if available is not None:
        offered &= mask("available", available, "[n, K]", table.shape)
    if not offered.any(axis=1).all():
        raise ValueError(f"row {np.argmin(offered.any(axis=1))} has no available arm")
    checks.finite("rewards", np.where(offered, table, 0))
    best = table.max(axis=1, where=offered, initial=-np.inf, keepdims=True)
    known = DataContexts(np.asarray(table[offered].std()), X, offered)
    return DataBandit(known, None, 0, np.where(offered, table, best)).named("from_rewards()")


def from_labels(X: Any, y: Any, available: Any = None) -> Bandit:
    """Classification as a bandit: an arm for each class, which pays 1 if it is the row's label.

    Args:
        X: the contexts, [n, p].
        y: their labels [n], numbers or text. The arms are the classes in sorted order.
        available: [n, K], false where a row lacks an arm.

    Returns:
        A bandit as from `from_rewards`, whose regret counts mistakes.
    """
    import pandas as pd  # slow to import

    if np.shape(y) != np.shape(X)[:1]:
        raise ValueError(
            f"y must have a label for each row of X, but their shapes are {list(np.shape(y))} "
            f"and {list(np.shape(X))}"
        )
    labels, classes = pd.factorize(pd.Series(y), sort=True)
    if (labels < 0).any():
        raise ValueError(f"y[{np.argmin(labels)}] is missing")
    if classes.dtype.kind == "f" and (classes % 1 != 0).any():
        raise ValueError("y must hold classes, but has fractions. For rewards, use from_rewards.")
    checks.fits_memory(f"a table for {len(classes):,} classes", 32 * len(labels) * len(classes))
    table = labels[:, None] == np.arange(len(classes))[None]
    return from_rewards(X, table, available).named("from_labels()")
