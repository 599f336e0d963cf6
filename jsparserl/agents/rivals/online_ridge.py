"""Ridge regression of V(x′) on φ(x, a) for any V, at a cost that is free of the data's length.

With Λ = λI + Σ φφᵀ, the weights are Λ⁻¹·Σ φ·V(x′). They are linear in V, so it is enough to keep
the weights of each next state's indicator. Unknown rewards are one more target, with weights θ.
"""

from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jsparserl.agents.rivals.value_iteration import UnitRewards
from jsparserl.common import checks, lanes
from jsparserl.common.pytree import Array, Node, matmul
from jsparserl.features.units import ColumnUnits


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


class Totals(NamedTuple):
    """Sums over the steps so far, which are all that a fit needs."""

    gram: Array  # [d, d]: Σ φφᵀ
    by_next_state: Array  # [S, d]: Σ φ over the steps that led to x′
    by_reward: Any  # [d]: Σ r·φ; None if the rewards are known

    @classmethod
    def of(cls, columns: Array, counts: jax.Array, earned: Array | None) -> Self:
        """From a table's `counts[S, S·A]` and `earned[S·A]`."""
        return cls(
            matmul(columns * counts.sum(axis=0)[None], columns.T),
            matmul(counts.astype(float), columns.T),
            None if earned is None else matmul(columns, earned),
        )


def check_matrices(learner: Any, dim: int, number: int) -> None:
    """Refuses features for which so many d×d matrices would not fit in memory."""
    what = f"{type(learner).__name__}'s d×d matrices for one seed, with d = {dim:,},"
    checks.fits_memory(what, number * 8 * dim**2, "The Lasso-FQI agents need none.")


def leverages(root: Array, columns: Array) -> jax.Array:
    """φᵀΛ⁻¹φ for each of the `columns[d, n]`."""
    return jnp.square(matmul(root, columns)).sum(axis=0)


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
    def fit(cls, columns: Array, totals: Totals, ridge: Array) -> Self:
        """From all the data, by one Cholesky factorisation."""
        identity, (gram, sums, earned) = jnp.eye(len(columns)), totals
        root = solve_triangular(jnp.linalg.cholesky(ridge * identity + gram), identity, lower=True)
        theta = None if earned is None else matmul(matmul(root, earned), root)
        return cls(root, matmul(matmul(sums, root.T), root), theta, leverages(root, columns))

    def updated(self, columns: Array, rows: Array, following: Array, rewards: Array | None) -> Self:
        """After one rank-one update for each step: recursive least squares in Potter's form.

        The steps have the features `rows[n, d]`, and lead to the states `following[n]`.
        """
        size, targets = len(self.psi), jax.nn.one_hot(following, len(self.psi), dtype=float)
        weights = self.psi
        if self.theta is not None:
            weights = jnp.vstack([weights, self.theta])
            targets = jnp.column_stack([targets, cast(Array, rewards)])
        layout = lanes.seeds_last if lanes.is_small(*self.root.shape) else lanes.one_lane
        root, weights, drop = layout(_included)(self.root, weights, columns, rows, targets)
        theta = None if self.theta is None else weights[size]
        return type(self)(root, weights[:size], theta, jnp.maximum(self.leverage - drop, 0))

    def spread(self, normals: Array) -> Array:
        """Standard normals [H, d] as draws from N(0, Λ⁻¹)."""
        return matmul(normals, self.root)


def _included(root: Array, weights: Array, columns: Array, rows: Array, targets: Array) -> Any:
    """The root and `weights[m, d]` after the steps, and what they take from each leverage."""

    def include(carry: Any, step: Any) -> tuple[Any, Array]:
        (root, weights), (feature, target) = carry, step
        whitened, fitted = (lanes.product(x.swapaxes(0, 1), feature) for x in (root, weights))
        deviation = jnp.sqrt(1 + lanes.total(whitened**2))[None]
        direction = lanes.product(root, whitened) / deviation  # Λ⁻¹ loses its outer product
        shrinking, error, direction = jax.lax.optimization_barrier(
            (whitened / (1 + deviation), (target - fitted) / deviation, direction)
        )
        root -= shrinking[:, None] * direction[None]
        weights += error[:, None] * direction[None]
        return (root, weights), direction

    seeds = lanes.width(root, weights, rows, targets)
    start = tuple(jnp.broadcast_to(x, (*x.shape[:-1], seeds)) for x in (root, weights))
    last, directions = lanes.scan(include, start, (rows, targets))
    return *last, lanes.total(jax.vmap(lanes.product, (None, 0))(columns, directions) ** 2)


class LinearModel(NamedTuple):
    """A fit, with all that value iteration needs beside it."""

    rewards: UnitRewards
    units: ColumnUnits | None  # None if the features are as the user gave them
    columns: Any  # [d, S·A]: φ in those units; None for one indicator for each (x, a)
    fit: DenseRidge | DiagonalRidge
