"""The policy that wrote a log, as a multinomial logistic regression on a basis."""

from typing import Any, NamedTuple

import numpy as np

from jsparserl.common.pytree import namespace
from jsparserl.features.automatic import Basis


class Behaviour(NamedTuple):
    """μ(a | x) is the softmax of logits[stage, a]·(1, basis(x)) over the available actions."""

    logits: np.ndarray  # [stages or 1, A, 1 + size]
    basis: Basis | None  # None if no column predicts the action

    def probabilities(self, chosen: Any, stage: Any, available: Any = True) -> Any:
        """[n, A], from the values [n, K] of the basis's own columns."""
        xp = namespace(chosen, stage)
        logits = xp.asarray(self.logits)[xp.minimum(stage, len(self.logits) - 1)]
        scores = xp.broadcast_to(logits[:, 0], (len(chosen), len(logits)))
        if self.basis:
            scores = scores + self.basis.at(chosen) @ logits[:, 1:].T
        scores = xp.where(available, scores, -1e30)
        shares = xp.exp(scores - scores.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)


def supported(probabilities: Any, least: float) -> Any:
    """The actions that the log shows often enough, [n, A]. The likeliest always is."""
    return (probabilities >= least) | (probabilities == probabilities.max(axis=1, keepdims=True))
