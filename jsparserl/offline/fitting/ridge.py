"""Ridge regression in which the actions share a part: Q(x, a) = z(x)·(f + g_a).

The state usually matters far more than the action. So f and the g_a each have their own penalty,
and a rare action borrows from the others.
"""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jsparserl.common.pytree import Array, Node, matmul
from jsparserl.core.bellman import Backup
from jsparserl.core.data.transitions import Transitions
from jsparserl.regressors.base import Fitted, Regress
from jsparserl.regressors.rows import Targets

_OWN = 10 ** np.arange(-3, 5.1, 2 / 3)  # the penalties that are tried
_SHARED = 10.0 ** np.arange(-3, 5)
_FREE = 1e-9  # on the shared constant, which is the first term


class SharedRidge(Node):
    """Minimises Σ(y − Q)² + shared·‖f‖² + own·Σ‖g_a‖², on rows whose Gram matrices it was given."""

    inverses: Array  # [stages or 1, A, m, m]: of each action's Gram matrix plus own·I
    common: Array  # [stages or 1, m, m]: from Σ_a inverses·sums to own·f

    @classmethod
    def of(cls, grams: np.ndarray, penalties: np.ndarray) -> Self:
        """From Gram matrices [stages, A, m, m] and each stage's two penalties, own and shared."""
        own, shared = penalties.T[:, :, None, None]
        identity = np.eye(grams.shape[-1])
        inverses = np.linalg.inv(grams + (own * identity)[:, None])
        prior = shared * identity
        prior[:, 0, 0] = _FREE
        curvature = own * (inverses @ grams).sum(axis=1) + prior
        return cls(inverses, own**2 * np.linalg.inv(curvature))

    def solve(self, sums: Any, stage: Any = 0) -> Any:
        """The weights f + g_a, [A, m], from each action's Σ z·y. The map is symmetric."""
        inverses, common = (x[stage % len(x)] for x in (self.inverses, self.common))
        alone = (inverses @ sums[:, :, None])[..., 0]
        return alone + inverses @ (common @ alone.sum(axis=0))

    def backup(self, batch: Transitions, bounds: Any) -> Backup:
        """For Bellman steps on rows whose `states` are terms, and `next_states` places in those."""
        terms, (actions, width) = batch.states, self.inverses.shape[1:3]
        member = batch.actions[None] == jnp.arange(actions)[:, None]

        def fit(targets: Targets, previous: Fitted, stage: Array | int = 0) -> Fitted:
            sums = matmul(member * targets.totals[None], terms)
            return previous._replace(weights=self.solve(sums, stage).ravel())

        def next_q(fit: Fitted) -> Array:
            return matmul(terms, fit.weights.reshape(actions, width).T)[batch.next_states]

        zero = Fitted(jnp.zeros(actions * width), jnp.bool_(True), None)  # type: ignore[arg-type]
        return Backup(batch, Regress(fit, zero), next_q, bounds)


def likeliest_penalties(grams: np.ndarray, sums: np.ndarray, squares: float, rows: int) -> Any:
    """Own and shared, by the marginal likelihood of one stage's centred targets.

    Args:
        grams: [A, m, m].
        sums: [A, m], each action's Σ z·y.
        squares: Σ y².
        rows: how many there are.
    """
    if rows < 3 or squares <= 0:
        return 1.0, 1.0
    live = np.einsum("ajj->j", grams) > 0
    sizes, axes = np.linalg.eigh(grams[:, live][:, :, live])
    sizes, width = np.maximum(sizes, 0).ravel(), live.sum()
    along = (sums[:, None, live] @ axes).ravel()
    axes = axes.transpose(1, 0, 2).reshape(width, -1)
    scores = np.empty((len(_OWN), len(_SHARED)))
    for score, own in zip(scores, _OWN, strict=True):
        left = own / (sizes + own)  # of each direction, for the shared part to explain
        curvature, pull = (axes * (left * sizes)) @ axes.T, axes @ (left * along)
        # One decomposition serves all the shared penalties, once the free constant is solved for.
        spread, turn = np.linalg.eigh(
            curvature[1:, 1:] - np.outer(curvature[0, 1:], curvature[0, 1:]) / curvature[0, 0]
        )
        rest = (pull[1:] - curvature[0, 1:] * pull[0] / curvature[0, 0]) @ turn
        spread = np.maximum(spread, 0)[None]
        explained = np.sum(along**2 / (sizes + own)) + pull[0] ** 2 / curvature[0, 0]
        explained += np.sum(rest[None] ** 2 / (spread + _SHARED[:, None]), axis=1)
        score[:] = (rows - 1) * np.log(np.maximum(squares - explained, 1e-12 * squares))
        score += np.log1p(spread / _SHARED[:, None]).sum(axis=1)
        score += np.log(curvature[0, 0]) - np.log(left).sum()
    own, shared = np.unravel_index(scores.argmin(), scores.shape)
    return _OWN[own], _SHARED[shared]
