"""Converting and checking users' arrays: numbers, shapes, masks and probabilities."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jsparserl.common import checks
from jsparserl.common.containers import REAL_KINDS, to_numpy
from jsparserl.common.pytree import Array, is_traced

SUM_TOLERANCE = 2e-4  # accepts 0.3333 three times, and refuses 0.333


def real_array(name: str, value: Any, *, finite: bool = True, copy: bool = True) -> Array:
    """Numbers of any real type as float64 on the host, or as floats if they are traced.

    Arrays, nested lists, pandas' frames and series, and SciPy's sparse arrays are all taken. A
    masked or missing entry becomes NaN, which is refused if `finite`. Without `copy`, the result
    may share the user's memory.
    """
    if is_traced(value):
        return jnp.asarray(value).astype(float)
    array = to_numpy(name, value)
    if array.dtype.kind not in REAL_KINDS:
        raise ValueError(f"{name} must hold real numbers, got {array.dtype}")
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}")
    checks.fits_memory(name, 16 * array.size)
    if finite:
        checks.finite(name, array)
    return array.astype(np.float64, copy=copy)


def shaped(
    name: str, value: Any, axes: str, shape: tuple[int, ...], *, finite: bool = True
) -> Array:
    """`real_array` of one shape, which the message also gives as `axes`, such as "[S, A]"."""
    array = real_array(name, value, finite=finite)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {axes} = {list(shape)}, got {list(array.shape)}")
    return array


def mask(name: str, value: Any, axes: str, shape: tuple[int, ...]) -> Array:
    """Booleans of one shape, also when written as 0 and 1."""
    array = shaped(name, value, axes, shape)
    if not is_traced(array) and (stray := (array != 0) & (array != 1)).any():
        raise ValueError(f"{checks.entry(name, checks.first_place(stray))} must be true or false")
    return array != 0


def distribution(name: str, array: Array, *, negligible: float = 1e-12) -> Array:
    """Rows (the last axis) that sum to 1, with rounding errors taken out."""
    if is_traced(array):
        return array
    if array.min() < -negligible:
        place = checks.first_place(array < -negligible)
        raise ValueError(f"{checks.entry(name, place)} is a negative probability: {array[place]:g}")
    array = np.where(array > 0, array, 0.0)
    sums = array.sum(axis=-1)
    error = np.abs(sums - 1)
    if error.max() > SUM_TOLERANCE:
        place = checks.first_place(error > SUM_TOLERANCE)
        raise ValueError(
            f"{checks.entry(name, place)} must sum to 1, but sums to {sums[place]:.6g}"
        )
    # Rows that are already right keep their bits, so that saving and loading changes nothing.
    return array / np.where(error > 1e-15, sums, 1)[..., None]
