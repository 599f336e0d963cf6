"""The data of a selection, free of units, and how many independent samples they are worth."""

from typing import Self

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node, matmul

_LONGEST_BLOCKS = 8  # the fewest blocks from which a variance is estimated


class Rows(Node):
    """Every series has mean 0, is 0 where the weight is, and runs along the last axis."""

    shares: Array  # [n]: the weights, which sum to 1
    curves: Array  # [3, p, n]: each column, and two bounded curves of it, orthonormal or 0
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
        actions, outcomes = (unit(series(table), shares) for table in (actions, outcomes))
        return cls(shares, curves, spectra, actions, outcomes, changes)

    @property
    def columns(self) -> Array:
        """[p, n], with variance 1, or 0 if they are constant."""
        return self.curves[0]

    def mean(self, series: Array) -> jax.Array:
        """Over the last axis."""
        return jnp.sum(series * self.shares, axis=-1)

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
    total = jnp.where(shares.sum() > 0, shares.sum(), 1)
    return jnp.where(shares > 0, series - jnp.sum(series * shares, -1, keepdims=True) / total, 0)


def inverse_sizes(series: Array, shares: Array, least: float = 0.0) -> jax.Array:
    """1 over the root mean square, or 0 if that is `least` or less."""
    largest = jnp.abs(series).max(axis=-1, initial=1e-30)  # squares of raw units may overflow
    sizes = largest * jnp.sqrt(jnp.sum((series / largest[..., None]) ** 2 * shares, axis=-1))
    return jnp.where(sizes > least, 1 / jnp.where(sizes > least, sizes, 1), 0)


def unit(series: Array, shares: Array, least: float = 0.0) -> jax.Array:
    """With a mean square of 1, or 0."""
    return series * inverse_sizes(series, shares, least)[..., None]


def energies(series: Array) -> tuple[jax.Array, Array]:
    """Σ series², split by scale as Haar's wavelets do, and white noise's share of each scale."""
    levels = max(0, (series.shape[-1] // _LONGEST_BLOCKS).bit_length() - 1)
    series = jnp.pad(series, ((0, 0), (0, -series.shape[-1] % 2**levels)))
    totals = [jnp.sum(series**2, axis=-1)]
    for level in range(1, levels + 1):
        series = series.reshape(len(series), -1, 2).sum(axis=-1)
        totals.append(jnp.sum(series**2, axis=-1) / 2**level)
    split = -jnp.diff(jnp.stack(totals, axis=-1), append=0.0)
    return jnp.maximum(split, 0), -jnp.diff(0.5 ** jnp.arange(levels + 1), append=0.0)


def _curves(columns: Array, shares: Array) -> jax.Array:
    bounded = columns * jax.lax.rsqrt(1 + columns**2 / 9)
    curves = [columns]
    for power in (2, 3):
        curve = centred(bounded**power, shares)
        for earlier in curves:
            curve -= earlier * jnp.sum(earlier * curve * shares, axis=-1, keepdims=True)
        curves.append(unit(curve, shares, least=1e-2))  # a binary column has no curves
    return jnp.stack(curves)
