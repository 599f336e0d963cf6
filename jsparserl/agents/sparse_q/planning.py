"""SparseQ's Q: discounted fitted Q-iteration by a ridge regression on the automatic basis."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp

from jsparserl.agents.sparse_q.memory import Memory
from jsparserl.common.products import product
from jsparserl.common.pytree import Array, Node, matmul
from jsparserl.core.bellman import Backup, bellman_step, fixed_point
from jsparserl.core.data.transitions import Transitions
from jsparserl.features.automatic import Basis
from jsparserl.regressors.base import Fitted, Regress
from jsparserl.regressors.rows import Targets

_NOISY_RIDGE = 10.0  # is added to a ridge of 1 where the noise is as large as the signal
_FULL_OPTIMISM = 3.0  # the largest ridge at which the level is the upper bound
_SHARED = 3.0  # the prior variance of what all actions share, over that of their own parts
_DITHER = 0.7  # the highest temperature, in typical gaps between actions
FADING = 4096  # after so many steps, random choices grow rarer
_SWEEPS = 1.5  # Bellman steps for each refit, in units of 1/(1 − γ)
_NO_SOLUTION: Any = None  # the fit is a linear map, and needs no warm start


class QFunction(Node):
    """Q(x, a) = level + weights[a]·basis(x). Far from the data it is the level."""

    basis: Basis
    weights: Array  # [A, size]
    level: Array
    noise: Array  # the variance that its last regression left, over what it explained; at most 1
    temperature: Array  # of the softmax by which it is played; 0 is greedy

    @classmethod
    def nothing(cls, columns: Array, size: int, num_actions: int) -> Self:
        """Before the first fit."""
        slots, bumps = jnp.zeros(len(columns)), jnp.zeros((size, len(columns)))
        basis = Basis(columns, slots, slots, slots[:0], bumps, bumps, bumps[:, 0])
        return cls(basis, jnp.zeros((num_actions, size)), *jnp.zeros(3))

    def __call__(self, states: Array) -> Array:
        """[..., A]."""
        return self.level + matmul(self.basis(states), self.weights.T)


def refit(
    memory: Memory, basis: Basis, earlier: QFunction, discount: Array, explores: Array
) -> QFunction:
    """Goes on from the `earlier` Q, with new data and a new basis.

    The ridge pulls Q towards the level, which is the mean target. If it `explores`, the level is
    the most that any state can be worth, so that whatever has not been tried looks best. Noise
    calls for a larger ridge, which would pull too hard; there random choices take over.
    """
    features, ahead, weights = basis(memory.states), basis(memory.next_states), memory.weights
    total, (bounds, is_blank) = jnp.maximum(weights.sum(), 1), _value_bounds(memory, discount)
    taken = memory.actions[None] == jnp.arange(len(earlier.weights))[:, None]
    ridge = 1 + _NOISY_RIDGE * earlier.noise * total / jnp.maximum(jnp.sum(weights > 0), 1)
    solve = _ridge(features, taken * weights[None], ridge)
    optimism = explores * jnp.minimum(_FULL_OPTIMISM / ridge, 1) ** 2

    def fit(targets: Targets, previous: Fitted, stage: Array | int) -> Fitted:
        mean = targets.totals.sum() / total
        level = mean + optimism * (bounds[1] - mean)
        sums = product(taken * (targets.totals - weights * level)[None], features)
        return previous._replace(weights=solve(sums), notes=level)

    def legal(q: Array) -> Array:
        return jnp.where(memory.legal, q, -jnp.inf)

    discounts = jnp.where(memory.terminated, 0, discount)
    batch = Transitions(features, memory.actions, ahead, weights, memory.rewards, discounts)
    zero = Fitted(0 * earlier.weights, jnp.bool_(True), _NO_SOLUTION, earlier.level)
    backup = Backup(
        batch,
        Regress(fit, zero),
        lambda q: legal(q.notes + product(q.weights, ahead, True).T),
        bounds,
    )
    before = jnp.where(jnp.any(earlier.basis.heights > 0), earlier(memory.next_states), bounds[1])
    first = bellman_step(backup._replace(next_q=lambda _: legal(before)), zero)
    last = fixed_point(backup, first, discount, max_steps=_SWEEPS / (1 - discount)).fit

    values = jnp.clip(backup.next_q(last).max(axis=1), *bounds)
    targets = memory.rewards + jnp.where(memory.terminated, 0, discount * values)
    q, shares = product(last.weights, features, True), weights / total
    fitted = last.notes + jnp.sum(q * taken, axis=0)
    left, spread = (matmul(shares, (targets - x) ** 2) for x in (fitted, matmul(shares, targets)))
    noise = left / jnp.maximum(jnp.maximum(spread - left, left), 1e-30)
    # A policy is played for many episodes, and without chance would try just one new thing.
    doubt = jnp.where(is_blank, 1, noise * jnp.minimum(FADING / total, 1))
    temperature = explores * _DITHER * jnp.sqrt(doubt * matmul(shares, q.var(axis=0)))
    return QFunction(basis, last.weights, last.notes, noise, temperature)


def _value_bounds(memory: Memory, discount: Array) -> tuple[tuple[Array, Array], Array]:
    """The least and the most that V can be, and whether every step so far has been worth the same.

    In that case only something not yet seen can be better, so the bounds leave room for it.
    """
    live = memory.rarities > 0
    lasting = jnp.where(memory.terminated, 1, 1 / (1 - discount)) * memory.rewards
    lowest, highest = jnp.minimum(lasting.min(), 0), jnp.maximum(lasting.max(), 0)
    is_blank = ~jnp.any(live & (lasting != lasting[jnp.argmax(live)]))
    hoped = jnp.where(highest > 0, 2 * highest, 1)
    return (lowest, jnp.where(is_blank & (lowest == 0), hoped, highest)), is_blank


def _ridge(features: Array, weights: Array, ridge: Array) -> Callable[[Array], Array]:
    """From each action's Σ weights·φ·y, [A, size], to its coefficients.

    They are the sum of a shared part and the action's own. What the basis cannot fit then errs
    alike for all actions, and leaves their order alone.
    """
    identity = jnp.eye(features.shape[1])

    def inverse(matrix: Array) -> Array:
        return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(matrix), identity)

    def of_action(counts: Array) -> Array:
        return inverse(matmul(features.T * counts[None], features) / ridge + identity)

    # Rounding must not make a Gram matrix of many heavy rows indefinite.
    ridge = jnp.maximum(
        ridge, 10 * jnp.finfo(features.dtype).eps * matmul(weights, features**2).sum()
    )
    own = jax.lax.map(of_action, weights)
    shared = inverse(jnp.sum(identity[None] - own, axis=0) + identity / _SHARED)

    def solve(sums: Array) -> Array:
        alone = matmul(own, sums[:, :, None])[:, :, 0] / ridge
        return alone + matmul(own, matmul(shared, alone.sum(axis=0)))

    return solve
