"""The policy that wrote a log, as a multinomial logistic regression on a basis."""

from typing import Any, NamedTuple

import numpy as np

from jsparserl.common.pytree import namespace
from jsparserl.features.automatic import Basis, used_columns

_FAR = 100.0  # a logit that rules an action out, unless all are


class Behaviour(NamedTuple):
    """μ(a | x) is the softmax of logits[stage, a]·(1, basis(x)) over the available actions.

    It is 0 beyond the `limits`, which catch a rule such as a lowest age more sharply than curves.
    """

    logits: np.ndarray  # [stages or 1, A, 1 + size]
    basis: Basis | None  # None if no column predicts the action
    limits: np.ndarray | None = None  # [stages or 1, 2, A, K]: on the basis's columns

    @property
    def columns(self) -> Any:
        """Those that predict the action."""
        return used_columns(self.basis)

    def probabilities(self, chosen: Any, stage: Any, available: Any = True) -> Any:
        """[n, A], from the values [n, K] of the basis's own columns."""
        xp = namespace(chosen, stage)
        stage = xp.minimum(stage, len(self.logits) - 1)
        logits = xp.asarray(self.logits)[stage]
        scores = xp.broadcast_to(logits[:, 0], (len(chosen), len(logits)))
        if self.basis:
            scores = scores + self.basis.at(chosen) @ logits[:, 1:].T
        if self.limits is not None:
            scores = scores - _FAR * ~within(chosen, xp.asarray(self.limits)[stage])
        scores = xp.where(available, scores, -1e30)
        shares = xp.exp(scores - scores.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)


def within(chosen: Any, limits: Any) -> Any:
    """[n, A], from values [n, K] and each action's lowest and highest ones [2, A, K]."""
    return ((chosen[:, None] >= limits[:1]) & (chosen[:, None] <= limits[1:])).all(axis=2)


def supported(probabilities: Any, least: float) -> Any:
    """The actions that the log shows often enough, [n, A]. The likeliest always is."""
    return (probabilities >= least) | (probabilities == probabilities.max(axis=1, keepdims=True))
