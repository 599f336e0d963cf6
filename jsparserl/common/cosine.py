"""Sines and cosines in plain arithmetic, which a CPU vectorises.

`jnp.cos` calls a scalar routine there, and would be most of a run on Fourier features.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array

# π in pieces of 8 bits, whose products with a half-integer below 2¹⁵ are exact in float32.
_PIECES = 201 / 2**6, 253 / 2**18, 170 / 2**26
_PI = *_PIECES, math.pi - sum(_PIECES)


@jax.jit
def cos_of_turns(turns: Array) -> jax.Array:
    """cos(2π·turns), to within a few units of rounding."""
    return _small_sine(2 * math.pi * (0.25 - jnp.abs(turns - jnp.round(turns))))


def with_plain_sines(function: Callable[..., Array], *arguments: Any) -> Array:
    """`function(*arguments)`, with this module's float32 sine and cosine in place of JAX's.

    They differ by at most 3e-7 for angles up to 1e5, and beyond by about the angle's own rounding.
    """
    closed = _replace_sines(jax.make_jaxpr(function)(*arguments))
    return jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *jax.tree.leaves(arguments))[0]


def _replace_sines(closed: Any) -> Any:
    equations = []
    for old in closed.jaxpr.eqns:
        name, new = old.primitive.name, old
        if name in ("sin", "cos") and old.outvars[0].aval.dtype == jnp.float32:
            (call,) = jax.make_jaxpr(_sin if name == "sin" else _cos)(old.invars[0].aval).eqns
            new = call.replace(invars=old.invars, outvars=old.outvars)
        elif name == "jit":
            new = old.replace(params=old.params | {"jaxpr": _replace_sines(old.params["jaxpr"])})
        equations.append(new)
    return closed.replace(jaxpr=closed.jaxpr.replace(eqns=equations))


@jax.jit
def _sin(angle: Array) -> Array:
    half_turns = jnp.round(angle * (1 / math.pi))
    return _sign(half_turns) * _small_sine(_less(angle, half_turns))


@jax.jit
def _cos(angle: Array) -> Array:
    half_turns = jnp.floor(angle * (1 / math.pi))
    return _sign(half_turns + 1) * _small_sine(_less(angle, half_turns + 0.5))


def _less(angle: Array, half_turns: Array) -> Array:
    """angle − π·half_turns, without cancellation (Cody and Waite's method)."""
    for piece in _PI:
        angle -= half_turns * piece
    return jnp.clip(angle, -1.6, 1.6)


def _sign(half_turns: Array) -> Array:
    return 1 - 2 * (half_turns - 2 * jnp.floor(half_turns / 2))


def _small_sine(angle: Array) -> jax.Array:
    """By its series, for angles within about ±π/2."""
    square, series = angle * angle, 0.0
    for k in reversed(range(11 if angle.dtype == jnp.float64 else 7)):
        series = series * square + (-1) ** k / math.factorial(2 * k + 1)
    return jnp.clip(angle * series, -1, 1)  # rounding must not make an arccos of it NaN
