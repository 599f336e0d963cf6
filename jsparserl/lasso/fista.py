"""Proximal gradient for a quadratic plus a weighted ℓ₁ norm."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array

_FLATTEST = 1e-3  # the least curvature assumed, which keeps steps finite


def violations(coef: Array, gradient: Array, penalty: Array) -> Array:
    """How far each coordinate is from its optimality condition; negative where it has slack."""
    moving = jnp.abs(gradient + jnp.sign(coef) * penalty)
    return jnp.where(coef == 0, moving - penalty, moving)


class _Iterate(NamedTuple):
    coef: Array
    gradient: Array
    ahead: Array  # the coefficients pushed on by the momentum
    ahead_gradient: Array
    scalars: Array  # momentum, curvature, iterations, violators: one array is one kernel to compile


def fista(
    gradient_at: Callable[[Array], Array],
    diagonal: Array,
    penalty: Array,
    start: Array,
    aim: Array,
    budget: Array,
    accelerate: bool,
) -> tuple[Array, Array]:
    """Iterates until no violation exceeds `aim`; returns the solution and the iterations.

    Steps are scaled by the Hessian's `diagonal`, so the columns' units do not matter. They shrink
    by backtracking, and grow again where the objective is flatter, as it is once the direction
    that correlated columns share is settled. The gradient is affine, so one evaluation an
    iteration gives the next step, the backtracking test and the stopping rule. Momentum restarts
    when it points uphill (O'Donoghue and Candès, 2015); without `accelerate` this is ISTA.
    """
    live = diagonal > 0
    inverse = jnp.where(live, 1 / jnp.where(live, diagonal, 1), 0)
    trace = float(len(diagonal))  # of the scaled Hessian, so a curvature that is always safe

    def iterate(at: _Iterate) -> _Iterate:
        momentum, curvature, iterations, _ = at.scalars
        length = inverse / curvature
        moved = at.ahead - length * at.ahead_gradient
        coef = moved - jnp.clip(moved, -length * penalty, length * penalty)
        gradient = gradient_at(coef)

        step = coef - at.ahead
        bend, norm = jnp.sum(step * (gradient - at.ahead_gradient)), jnp.sum(diagonal * step**2)
        uphill = jnp.sum(diagonal * step * (coef - at.coef)) < 0
        violators = jnp.sum(violations(coef, gradient, penalty) > aim, dtype=step.dtype)
        accepted = (bend <= 1.25 * curvature * norm) | (curvature >= trace) | (violators == 0)
        felt = bend / jnp.where(norm > 0, norm, 1)
        flatter = jnp.clip(felt, jnp.maximum(0.9 * curvature, _FLATTEST), curvature)
        steeper = jnp.minimum(jnp.minimum(1.2 * felt, 8 * curvature), trace)

        restarted = jnp.where(uphill, 1, momentum)
        following = (1 + jnp.sqrt(1 + 4 * restarted**2)) / 2
        push = (restarted - 1) / following if accelerate else 0
        pushed = coef + push * (coef - at.coef), gradient + push * (gradient - at.gradient)
        vectors = jax.tree.map(partial(jnp.where, accepted), (coef, gradient, *pushed), at[:4])
        scalars = (
            jnp.where(accepted, following, momentum),
            jnp.where(accepted, flatter, steeper),
            iterations + 1,
            violators,
        )
        return _Iterate._make((*vectors, jnp.stack(scalars)))

    def unfinished(at: _Iterate) -> Array:
        return (at.scalars[3] > 0) & (at.scalars[2] < budget)

    start = jnp.where(live, start, 0)
    gradient = gradient_at(start)
    first = _Iterate(start, gradient, start, gradient, jnp.array([1, 1, 0, 1], start.dtype))
    last = jax.lax.while_loop(unfinished, iterate, first)
    return last.coef, last.scalars[2].astype(jnp.int32)
