"""The classic bases over a box: radial basis functions, cosines and tiles.

Each scales the box to the unit cube, and keeps a table [p] for each of its k coordinates.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from jsparserl.common import checks
from jsparserl.common.cosine import cos_of_turns
from jsparserl.common.pytree import Array
from jsparserl.features.maps import MAX_FEATURES, FeatureMap, feature_map


def rbf(
    low: ArrayLike,
    high: ArrayLike,
    sizes: int | Sequence[int] = (2, 4, 8),
    *,
    width: float = 0.75,
    of: Callable[[Any], Any] | None = None,
) -> FeatureMap:
    """Gaussian bumps exp(−‖x − c‖² / 2σ²), with centres c on grids of several scales.

    Args:
        low: The box's lower corner [k], or a number if k is 1.
        high: Its upper corner. A state outside the box counts as the nearest point of it.
        sizes: For each grid, its points along every coordinate, from edge to edge.
        width: σ, as a share of the distance between a grid's neighbours.
        of: A function that picks the k numbers from the state. By default, all of its numbers.

    Returns:
        A map from a state to [Σ sizeᵏ]. "rbf8(-0.5, 0.01)" names a grid's size and a centre.
    """
    box = _box(low, high)
    width = checks.number("width", width, least=0, strict=True)
    counts = [checks.count("sizes", size, least=2) for size in np.ravel(sizes).tolist()]
    if not counts or len(set(counts)) < len(counts):
        raise ValueError(f"sizes must be one or more different numbers, got {sizes!r}")
    grid, points = _grids(counts, len(box[0]), "sizes")
    gaps = np.array(counts)[grid] - 1
    centres = points / gaps[:, None]
    places = np.round(centres * box[1] + box[0], 12) + 0.0  # neither 1e-17 nor −0 in a name
    digits = 3 + max(0, int(np.log10((abs(places).max(axis=0) / box[1]).max() * gaps.max())))
    names = (f"rbf{n + 1}({_listed(c, f'.{digits}g')})" for n, c in zip(gaps, places, strict=True))
    bumps = Partial(_bumps, box, _columns(centres), -0.5 * (gaps / width) ** 2)
    return feature_map(bumps, names, of)


def _bumps(box: Any, centres: Sequence[Array], decay: Array, state: Any) -> jax.Array:
    squares = [(x - centre) ** 2 for x, centre in zip(_unit(box, state), centres, strict=True)]
    return jnp.exp(decay * functools.reduce(operator.add, squares))


def fourier(
    low: ArrayLike, high: ArrayLike, order: int = 3, *, of: Callable[[Any], Any] | None = None
) -> FeatureMap:
    """The Fourier basis cos(π cᵀx) of Konidaris, Osentoski and Thomas (2011).

    Args:
        low: The box's lower corner [k], where x is 0.
        high: Its upper corner, where x is 1. A state outside counts as the nearest point inside.
        order: c takes every value in {0, …, order}ᵏ, so the first feature is constant.
        of: A function that picks the k numbers from the state. By default, all of its numbers.

    Returns:
        A map from a state to [(order + 1)ᵏ]. "cos(0, 2)" names c.
    """
    box = _box(low, high)
    _, multiples = _grids([checks.count("order", order) + 1], len(box[0]), "order")
    names = (f"cos({_listed(c)})" for c in multiples)
    return feature_map(Partial(_waves, box, _columns(multiples / 2)), names, of)


def _waves(box: Any, frequencies: Sequence[Array], state: Any) -> jax.Array:
    turns = [x * each for x, each in zip(_unit(box, state), frequencies, strict=True)]
    return cos_of_turns(functools.reduce(operator.add, turns))


def tiles(
    low: ArrayLike,
    high: ArrayLike,
    size: int = 8,
    tilings: int = 8,
    *,
    of: Callable[[Any], Any] | None = None,
) -> FeatureMap:
    """Tile coding (Sutton and Barto, 2018, Section 9.5.4): a 1 for the state's tile in each tiling.

    Tiling t is shifted by t·(1, 3, 5, …)/tilings of a tile, so it needs one more tile a side.

    Args:
        low: The box's lower corner [k].
        high: Its upper corner. A state outside the box counts as the nearest point of it.
        size: How many tiles span the box along each coordinate.
        tilings: How many shifted copies there are.
        of: A function that picks the k numbers from the state. By default, all of its numbers.

    Returns:
        A map from a state to [tilings·(size + 1)ᵏ]. "tile3(0, 2)" names a tiling and a tile.
    """
    box = _box(low, high)
    size, tilings = checks.count("size", size), checks.count("tilings", tilings, most=1024)
    tiling, places = _grids([size + 1] * tilings, len(box[0]), "size or tilings")
    shifts = np.outer(tiling, 2 * np.arange(len(box[0])) + 1) % tilings
    starts = _columns((places * tilings - shifts).astype(float))
    names = (f"tile{t}({_listed(place)})" for t, place in zip(tiling, places, strict=True))
    lengths = np.array(size * tilings, float), np.array(tilings, float)
    return feature_map(Partial(_inside, box, starts, *lengths), names, of)


def _inside(box: Any, starts: Sequence[Array], span: Array, side: Array, state: Any) -> jax.Array:
    """Lengths are whole numbers of the smallest shift, so rounding cannot light two tiles."""
    margin = 1 + 4 * float(
        jnp.finfo(jnp.result_type(float)).eps
    )  # a state on an edge must not be rounded below it
    cells = [jnp.floor(x * (span * margin)) for x in _unit(box, state)]
    within = [(x >= at) & (x < at + side) for x, at in zip(cells, starts, strict=True)]
    lit = functools.reduce(operator.and_, within).astype(float)
    return jnp.where(jnp.isnan(sum(cells)), jnp.nan, lit)  # a NaN state must not pass unseen


def _box(low: ArrayLike, high: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The lower corner and the sides."""
    try:
        lower, upper = np.broadcast_arrays(*(np.ravel(np.asarray(x, float)) for x in (low, high)))
    except (TypeError, ValueError):
        raise ValueError(
            f"low and high must be lists of numbers of one length, got {low!r} and {high!r}"
        ) from None
    # Gymnasium and gymnax write an absent bound as the largest float32.
    if not (len(lower) and (lower < upper).all() and abs(np.array([lower, upper])).max() < 1e30):
        raise ValueError(
            f"low must be below high, and both finite, got {lower} and {upper}. For a coordinate "
            "without bounds, give the range where it usually lies."
        )
    return lower.copy(), upper - lower


def _unit(box: Any, state: Any) -> list[jax.Array]:
    """The state's coordinates in the unit cube."""
    low, sides = box
    x = jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(state)])
    if len(x) != len(low):
        raise ValueError(
            f"low and high have {len(low)} coordinates, and the state has {len(x)} numbers. Give "
            "a bound for each, or pick some with of=, such as of=lambda state: state[:2]. For "
            "many states at once, use jax.vmap."
        )
    return list(jnp.clip((x - low) / sides, 0, 1))


def _grids(sizes: Sequence[int], dim: int, setting: str) -> tuple[np.ndarray, np.ndarray]:
    """For each point of several grids: its grid [p], and its indices [p, dim]."""
    totals = [size**dim for size in sizes]
    if sum(totals) > MAX_FEATURES:
        raise ValueError(
            f"over {dim} coordinates that makes more than {MAX_FEATURES:,} features. Lower "
            f"{setting}, or join maps of a few coordinates each, picked with of=."
        )
    points = [np.indices((size,) * dim).reshape(dim, -1).T for size in sizes]
    return np.repeat(np.arange(len(sizes)), totals), np.concatenate(points)


def _columns(table: np.ndarray) -> tuple[np.ndarray, ...]:
    """Apart, so that the sum over coordinates is elementwise too, and fuses with what follows."""
    return tuple(column.copy() for column in table.T)


def _listed(values: np.ndarray, form: str = "") -> str:
    return ", ".join(format(value, form) for value in values.tolist())
