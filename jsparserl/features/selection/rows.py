"""The data of a selection, free of units, and how many independent samples they are worth."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.pytree import Array, Node, matmul

_LONGEST_BLOCKS = 8  # the fewest blocks from which a variance is estimated
_LEVELS_AT_ONCE = 5
BOUND = 3.0  # in deviations. Beyond it, a few outliers would decide every test.


class Rows(Node):
    """Every series has mean 0, is 0 where the weight is, and runs along the last axis."""

    shares: Array  # [n]: the weights, which sum to 1
    columns: Array  # [p, n], with variance 1, or 0 if they are constant
    curves: Array  # [3, p, n]: polynomials of each clipped column, orthonormal or 0
    spectra: Array  # [p, scales]: each column's variance at each scale, against white noise's
    actions: Array  # [A - 1, n]: indicators, with variance 1 or 0
    outcomes: Array  # [m, n], with variance 1 or 0
    changes: Array  # [p, n]: each column's next value less its value, in its own deviations

    @classmethod
    def of(
        cls,
        states: Array,
        changes: Array,
        actions: Array,
        outcomes: Array,
        continues: Array,
        weights: Array,
        episodes: Array,
    ) -> Self:
        """From arrays with a row for each transition. `actions` are indicators."""
        order = jnp.lexsort((episodes, weights <= 0))
        shares = jnp.asarray(weights, float)[order]
        shares /= jnp.where(shares.sum() > 0, shares.sum(), 1)

        def series(table: Array, shares: Array = shares) -> jax.Array:
            return centred(jnp.asarray(table, float)[order].T, shares)

        columns = series(states)
        scales = inverse_sizes(columns, shares)[:, None]
        # A last step has no next state, and is given the mean change.
        changes = series(changes, shares * continues[order]) * scales
        curves = _curves(columns * scales, shares)
        energy, widths = energies(curves[0])
        spectra = energy / jnp.maximum(energy.sum(axis=-1, keepdims=True), 1e-30) / widths
        others = series(jnp.concatenate([actions, outcomes], axis=1, dtype=float))
        others *= inverse_sizes(others, shares)[:, None]
        actions, outcomes = jnp.split(others, [actions.shape[1]])
        return cls(shares, columns * scales, curves, spectra, actions, outcomes, changes)

    def mean(self, series: Array) -> jax.Array:
        """Over the last axis."""
        return matmul(series, self.shares)

    def products(self, left: Array, right: Array) -> jax.Array:
        """The mean product of each series on the left with each on the right."""
        return matmul(left, (right * self.shares).T)

    def variances(self, curve: Array, series: Array) -> jax.Array:
        """Of `products(curve[p, n], series[k, n])`, if the columns had nothing to do with them.

        Two series that both drift agree by chance far more often than their length suggests, and
        so do two that both have spikes. The first is measured by their variances at each scale of
        time, and the second by the squares of their products.
        """
        terms = series * self.shares
        drifting = matmul(self.spectra, energies(terms)[0].T)
        return jnp.maximum(drifting, matmul(curve**2, (terms**2).T))


def centred(series: Array, shares: Array) -> jax.Array:
    """Less its mean. A constant series gives exactly 0, whatever the rounding."""
    series = jnp.where(shares > 0, series - series[..., jnp.argmax(shares), None], 0)
    means = matmul(series, shares) / jnp.where(shares.sum() > 0, shares.sum(), 1)
    return jnp.where(shares > 0, series - means[..., None], 0)


def inverse_sizes(series: Array, shares: Array) -> jax.Array:
    """1 over the root mean square, or 0, of series whose squares may overflow."""
    rough = _inverse(matmul(jnp.abs(series), shares))
    return rough * _inverse(jnp.sqrt(matmul((series * rough[..., None]) ** 2, shares)))


def unit(series: Array, shares: Array, least: float = 0.0) -> Array:
    """With a mean square of 1, or 0 if its root is `least` or less."""
    return series * _inverse(jnp.sqrt(matmul(series**2, shares)), least)[..., None]


def _inverse(sizes: Array, least: float = 0.0) -> jax.Array:
    return jnp.where(sizes > least, 1 / jnp.where(sizes > least, sizes, 1), 0)


def energies(series: Array) -> tuple[jax.Array, Array]:
    """Σ series², split by scale as Haar's wavelets do, and white noise's share of each scale."""
    levels = max(0, (series.shape[-1] // _LONGEST_BLOCKS).bit_length() - 1)
    series, parts = jnp.pad(series, ((0, 0), (0, -series.shape[-1] % 2**levels))), []
    for done in range(0, levels, _LEVELS_AT_ONCE):
        wavelets, scales = _haar(min(_LEVELS_AT_ONCE, levels - done))
        coef = matmul(series.reshape(len(series), -1, len(wavelets)), wavelets.T)
        parts.append(matmul(jnp.sum(coef**2, axis=1), scales))
        series = coef[..., -1]
    parts.append(jnp.sum(series**2, axis=1, keepdims=True))
    return jnp.concatenate(parts, axis=1), -np.diff(0.5 ** np.arange(levels + 1), append=0)


def _haar(levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal wavelets from fine to coarse and then the mean, and each one's scale, one-hot."""
    means, wavelets, scales = np.eye(2**levels), [], []
    for level in range(levels):
        wavelets.append((means[::2] - means[1::2]) / 2**0.5)
        means = (means[::2] + means[1::2]) / 2**0.5
        scales += [level] * len(means)
    return np.concatenate([*wavelets, means]), np.eye(levels + 1, levels)[[*scales, levels]]


def _curves(columns: Array, shares: Array) -> Array:
    """By the three-term recurrence of orthogonal polynomials."""

    def following(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        curve: Array = bounded * pair[1]
        curve -= sum(earlier * matmul(earlier * curve, shares)[:, None] for earlier in pair)
        curve = unit(curve, shares, least=1e-2)  # a binary column has only the first
        return (pair[1], curve), curve

    bounded = jnp.clip(columns, -BOUND, BOUND)
    constant = jnp.broadcast_to((shares > 0).astype(bounded.dtype), bounded.shape)
    start: tuple[Array, Array] = 0 * constant, constant
    return jax.lax.scan(following, start, length=3)[1]
