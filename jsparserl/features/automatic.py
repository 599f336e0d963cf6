"""A basis on a few raw columns, whose ranges, length scales and size come from the data."""

import math
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.pytree import Array, Node, array_module, xp_matmul
from jsparserl.features.selection.rows import centred, inverse_sizes

_SAMPLE = 1024  # the states among which centres are chosen
_ROWS_FOR_A_BUMP = 4
# A fine bump's width in distances between centres, and the least scale where they cover all states.
_ADDITIVE_WIDTHS, _LOCAL_WIDTHS = (2.0, 1 / 16), (1.4, 1 / 3)
_MOST_ON_A_COLUMN = 15


class Basis(Node):
    """Linear terms and Gaussian bumps of K standardised columns z. It has no intercept.

    The first L features are z itself, where L is K or 0. The others are
    `heights[i]·exp(−Σ_k sharpness[i, k]·(z_k − centres[i, k])²)`. Features that the data cannot
    support, and those of empty slots, are 0. NumPy states give NumPy features.
    """

    columns: Array  # [K]: places among the raw columns, or -1 for an empty slot
    means: Array  # [K]
    scales: Array  # [K]: 1 over the standard deviations, or 0
    slopes: Array  # [L]
    centres: Array  # [bumps, K]
    sharpness: Array  # [bumps, K]
    heights: Array  # [bumps]

    AXES: ClassVar[dict[str, tuple[str, ...]]] = {
        **dict.fromkeys(("columns", "means", "scales"), ("slot",)),
        "slopes": ("line",),
        **dict.fromkeys(("centres", "sharpness"), ("bump", "slot")),
        "heights": ("bump",),
    }

    @staticmethod
    @partial(jax.jit, static_argnames=("size", "additive"))
    def of(
        states: Array, weights: Array, columns: Array, size: int = 256, additive: bool = True
    ) -> "Basis":
        """The basis for some columns of the data.

        Args:
            states: [n, p], in any units.
            weights: [n]: how much each row counts, and 0 for padding.
            columns: [K], such as a `Selection`'s.
            size: the number of features.
            additive: whether to have linear terms, and bumps on single columns. Without them,
                every feature vanishes far from the data.
        """
        slots = len(columns)
        if size < (least := 2 * slots if additive else 1):
            raise ValueError(f"size must be at least {least} for {slots} columns, got {size}")
        shares = jnp.asarray(weights, float)
        shares /= jnp.where(shares.sum() > 0, shares.sum(), 1)
        raw = jnp.where(columns[:, None] >= 0, jnp.asarray(states[:, columns], float).T, 0)
        with jax.numpy_rank_promotion("allow"):
            deviations = centred(raw, shares)
            scales = inverse_sizes(deviations, shares)
        means = (raw - deviations)[:, jnp.argmax(shares)]
        means, count = jnp.where(shares.sum() > 0, means, 0), jnp.sum(shares > 0)
        sample = (deviations * scales[:, None])[:, _spread(shares > 0)]

        lines = slots * additive
        singles = (size - lines) // 3 * additive
        widths = _ADDITIVE_WIDTHS if additive else _LOCAL_WIDTHS
        bumps = _joint(sample, count, size - lines - singles, *widths)
        if additive:
            alone = _singles(sample, scales > 0, count, singles)
            bumps = jax.tree.map(lambda *parts: jnp.concatenate(parts), alone, bumps)
        return Basis(columns, means, scales, (scales[:lines] > 0) / 2, *bumps)

    @property
    def size(self) -> int:
        """The number of features."""
        return self.slopes.shape[-1] + self.heights.shape[-1]

    def __call__(self, states: Any) -> Array:
        """The features [..., size] of raw states [..., p]."""
        return self.at(array_module(states, self.columns).asarray(states)[..., self.columns])

    def at(self, chosen: Array) -> Array:
        """The same from the values of its own columns, [..., K]."""
        xp = array_module(chosen, self.means)
        z = (chosen.reshape(-1, len(self.columns)) - self.means[None]) * self.scales[None]
        z = xp.where(self.scales[None] > 0, z, 0)  # whatever an empty slot holds
        # The squares are multiplied out, which makes all bumps one matrix product.
        pulls = self.sharpness * self.centres
        table = xp.concatenate([2 * pulls, -self.sharpness], axis=1)
        powers = xp_matmul(xp.concatenate([z, z**2], axis=1), table.T)
        powers -= xp.sum(pulls * self.centres, axis=1)[None]
        features = self.heights[None] * xp.exp(xp.clip(powers, -30, 0))
        if lines := len(self.slopes):
            features = xp.concatenate([z[:, :lines] * self.slopes[None], features], axis=1)
        return features.reshape(*chosen.shape[:-1], self.size)


def used_columns(basis: Basis | None) -> np.ndarray:
    """The raw columns that a basis of NumPy arrays reads, without its empty slots."""
    return np.asarray(basis.columns[basis.columns >= 0]) if basis else np.zeros(0, int)


def _spread(live: Array) -> jax.Array:
    """Places of live rows: all of them if they are few. The golden ratio follows no period."""
    count, turns = live.sum(), np.arange(min(_SAMPLE, len(live)))
    scattered = (turns * (math.sqrt(5) - 1) / 2 % 1 * count).astype(int)
    ranks = jnp.where(count > len(turns), scattered, turns)
    return jnp.argsort(~live, stable=True)[ranks % jnp.maximum(count, 1)]


def _joint(
    sample: Array, count: Array, size: int, overlap: float, least: float
) -> tuple[Array, Array, Array]:
    """Each centre is the state farthest from those before it, so bumps go from coarse to fine."""

    def place(distances: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        centre = sample[:, distances.argmax()]
        return jnp.minimum(distances, squares(centre)), (centre, distances.max())

    def squares(centre: Array) -> Array:
        return jnp.sum((sample - centre[:, None]) ** 2, axis=0)

    middle = sample[:, jnp.argmin(jnp.sum(sample**2, axis=0))]
    centres, gaps = jax.lax.scan(place, squares(middle), length=size)[1]
    centres = jnp.concatenate([middle[None], centres[:-1]])
    reaches = jnp.sqrt(jnp.concatenate([gaps[:1], gaps[:-1]]))
    live = (reaches > 1e-3) & (jnp.arange(size) < 1 + count // _ROWS_FOR_A_BUMP)
    last = jnp.maximum(live.sum() - 1, 0)
    # Where the centres cover every state, as with categories, bumps must tell them apart.
    finest = jnp.maximum(jnp.sqrt(gaps[last]), least * reaches[last])
    sharpness = jnp.where(live, 1 / (2 * overlap**2 * reaches * finest + 1e-30), 0)
    live = live.at[0].set(count > 0)  # if no column varies, it is the constant
    return centres, jnp.broadcast_to(sharpness[:, None], centres.shape), live.astype(float)


def _singles(sample: Array, used: Array, count: Array, size: int) -> tuple[Array, Array, Array]:
    """The columns take turns. Each has bumps at its median, then its quartiles, and so on."""
    ordered, sharing = jnp.sort(sample, axis=1), jnp.maximum(used.sum(), 1)
    slot = jnp.argsort(~used, stable=True)[jnp.arange(size) % sharing]
    turn = 1 + jnp.arange(size) // sharing
    parts = 2 ** jnp.floor(jnp.log2(turn + 0.5))

    def quantile(offset: float) -> Array:
        return ordered[slot, ((turn - parts + offset) / parts * (len(sample.T) - 1)).astype(int)]

    widths = jnp.maximum((quantile(1) - quantile(0)) / 2, 1 / parts)
    is_binary = jnp.sum(jnp.diff(ordered, axis=1) > 0, axis=1) < 2  # its linear term says all
    live = ~is_binary[slot] & (turn <= jnp.minimum(_MOST_ON_A_COLUMN, count ** (1 / 3)))
    own = slot[:, None] == jnp.arange(len(used))[None]
    return own * quantile(0.5)[:, None], own / (2 * widths[:, None] ** 2), live.astype(float)
