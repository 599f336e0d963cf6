"""Ridge regression of V(x′) on φ(x, a) for any V, at a cost that is free of the data's length.

With Λ = λI + Σ φφᵀ, the weights are Λ⁻¹·Σ φ·V(x′). They are linear in V, so it is enough to keep
the weights of each next state's indicator. Unknown rewards are one more target, with weights θ.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jsparserl.common.pytree import Array, Node, matmul
from jsparserl.datasets.transitions import Transitions


class DiagonalRidge(Node):
    """For one indicator for each (x, a): Λ is diagonal, and the counts are the whole fit."""

    counts: jax.Array  # [S, S·A]
    earned: Array | None  # [S·A]: the total of each pair's rewards
    leverage: Array  # [S·A]: φᵀΛ⁻¹φ

    @classmethod
    def fit(cls, counts: jax.Array, earned: Array | None, ridge: Array) -> Self:
        """From all the data."""
        return cls(counts, earned, 1 / (ridge + counts.sum(axis=0)))

    @property
    def theta(self) -> Array | None:
        """[d]: the rewards' weights."""
        return None if self.earned is None else self.earned * self.leverage

    @property
    def psi(self) -> Array:
        """[S, d]: row x′ holds the weights of the indicator of x′."""
        return self.counts * self.leverage[None]

    def spread(self, normals: Array) -> Array:
        """Standard normals [H, d] as draws from N(0, Λ⁻¹)."""
        return normals * jnp.sqrt(self.leverage)[None]


class DenseRidge(Node):
    """For any features. It keeps a square root of Λ⁻¹, which rounding cannot make indefinite."""

    root: Array  # [d, d]: Λ⁻¹ = rootᵀ·root
    psi: Array  # [S, d]: row x′ holds the weights of the indicator of x′
    theta: Array | None  # [d]: the rewards' weights; None if they are known
    leverage: Array  # [S·A]: φᵀΛ⁻¹φ

    @classmethod
    def empty(cls, columns: Array, states: int, rewards_known: bool, ridge: Array) -> Self:
        """Before any data. `columns[d, S·A]` are the features."""
        dim = len(columns)
        leverage = jnp.square(columns).sum(axis=0) / ridge
        theta = None if rewards_known else jnp.zeros(dim)
        return cls(jnp.eye(dim) / jnp.sqrt(ridge), jnp.zeros((states, dim)), theta, leverage)

    @classmethod
    def fit(cls, columns: Array, counts: jax.Array, earned: Array | None, ridge: Array) -> Self:
        """From all the data, `counts[S, S·A]` and `earned[S·A]`, by one Cholesky factorisation."""
        identity = jnp.eye(len(columns))
        gram = ridge * identity + matmul(columns * counts.sum(axis=0)[None], columns.T)
        root = solve_triangular(jnp.linalg.cholesky(gram), identity, lower=True)
        sums = matmul(counts.astype(float), columns.T)
        leverage = jnp.square(matmul(root, columns)).sum(axis=0)
        theta = None if earned is None else matmul(matmul(root, matmul(columns, earned)), root)
        return cls(root, matmul(matmul(sums, root.T), root), theta, leverage)

    def updated(self, columns: Array, steps: Transitions, actions: int) -> Self:
        """After one rank-one update for each step: recursive least squares in Potter's form."""

        def include(carry: Any, step: Any) -> tuple[Any, Array]:
            (root, psi, theta), (feature, following, reward) = carry, step
            whitened = jnp.sum(root * feature[None], axis=1)
            direction = jnp.sum(root * whitened[:, None], axis=0)  # Λ⁻¹φ
            variance = 1 + jnp.sum(whitened**2)
            deviation = jnp.sqrt(variance)
            error = (jnp.arange(len(psi)) == following) - jnp.sum(psi * feature[None], axis=1)
            root -= jnp.outer(whitened / (variance + deviation), direction)
            if theta is not None:
                theta += (reward - jnp.sum(theta * feature)) / variance * direction
            return (
                root,
                psi + jnp.outer(error / variance, direction),
                theta,
            ), direction / deviation

        features = columns.T[steps.states * actions + steps.actions]
        (root, psi, theta), drops = jax.lax.scan(
            include, (self.root, self.psi, self.theta), (features, steps.next_states, steps.rewards)
        )
        leverage = self.leverage - jnp.square(matmul(drops, columns)).sum(axis=0)
        return type(self)(root, psi, theta, jnp.maximum(leverage, 0))

    def spread(self, normals: Array) -> Array:
        """Standard normals [H, d] as draws from N(0, Λ⁻¹)."""
        return matmul(normals, self.root)
