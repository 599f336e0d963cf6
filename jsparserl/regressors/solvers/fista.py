"""Proximal gradient for a quadratic plus a weighted norm, by default the ℓ₁ norm."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jsparserl.common import tuning
from jsparserl.common.products import einsum
from jsparserl.common.pytree import Array

_FLATTEST = 1e-3  # the least curvature assumed, which keeps steps finite


def violations(coef: Array, gradient: Array, penalty: Array) -> Array:
    """Each coordinate's KKT violation: how far it is from optimal. Negative where it has slack."""
    moving = jnp.abs(gradient + jnp.sign(coef) * penalty)
    return jnp.where(coef == 0, moving - penalty, moving)


def soft_threshold(coef: Array, amounts: Array) -> Array:
    """The ℓ₁ norm's proximal step."""
    return coef - jnp.clip(coef, -amounts, amounts)


class Norm(NamedTuple):
    """What FISTA needs of the norm that is penalised."""

    shrink: Callable[[Array, Array], Array]
    violations: Callable[[Array, Array, Array], Array]


L1 = Norm(soft_threshold, violations)


def grouped(lengths: Callable[[Array], Array]) -> Norm:
    """The sum of groups' Euclidean lengths. `lengths(v)` gives each entry that of its group.

    The entries of a group must have the same penalty and the same `diagonal`.
    """

    def direction(coef: Array) -> Array:
        return coef / jnp.where(lengths(coef) > 0, lengths(coef), 1)

    def shrink(coef: Array, amounts: Array) -> Array:
        return direction(coef) * jnp.maximum(lengths(coef) - amounts, 0)

    def violated(coef: Array, gradient: Array, penalty: Array) -> Array:
        moving = lengths(gradient + direction(coef) * penalty)
        return jnp.where(lengths(coef) == 0, moving - penalty, moving)

    return Norm(shrink, violated)


class _Iterate(NamedTuple):
    """Each array costs kernels to compile, so a point and its gradient are stacked in one."""

    accepted: Array  # [2, dim]
    ahead: Array  # [2, dim]: the accepted point moved on by the momentum
    scalars: Array  # momentum, curvature, iterations, violators


def fista(
    gradient_at: Callable[[Array], Array],
    diagonal: Array,
    penalty: Array,
    start: Array,
    aim: Array,
    budget: Array,
    *,
    accelerate: bool,
    may_pause: bool = False,
    penalised: Norm = L1,
) -> tuple[Array, Array]:
    """Iterates until no violation exceeds `aim`; returns the solution and the iterations.

    Steps are scaled by the Hessian's `diagonal`, so the columns' units do not matter. They shrink
    by backtracking, and grow again where the objective is flatter, as it is once the direction
    that correlated columns share is settled. The gradient is affine, so one evaluation an
    iteration gives the next step, the backtracking test and the stopping rule. Momentum restarts
    when it points uphill (O'Donoghue and Candès, 2015); without `accelerate` this is ISTA.

    With `may_pause`, the caller has a loop of its own, and an accelerator returns to it after a
    fixed number of iterations.
    """
    live = diagonal > 0
    inverse = jnp.where(live, 1 / jnp.where(live, diagonal, 1), 0)
    trace = float(len(diagonal))  # of the scaled Hessian, so a curvature that is always safe

    def iterate(at: _Iterate) -> _Iterate:
        momentum, curvature, iterations, _ = at.scalars
        length = inverse / curvature
        moved = at.ahead[0] - length * at.ahead[1]
        coef = penalised.shrink(moved, length * penalty)
        trial = jnp.stack([coef, gradient_at(coef)])

        step, change = trial - at.ahead
        terms = (
            step * change,
            diagonal * step**2,
            diagonal * step * (coef - at.accepted[0]),
            penalised.violations(coef, trial[1], penalty) > aim,
        )
        rise, norm, alignment, violators = einsum("ij,j", jnp.stack(terms), jnp.ones_like(coef))
        accept = (rise <= 1.25 * curvature * norm) | (curvature >= trace) | (violators == 0)
        measured = rise / jnp.where(norm > 0, norm, 1)  # the curvature along this step
        flatter = jnp.clip(measured, jnp.maximum(0.9 * curvature, _FLATTEST), curvature)
        steeper = jnp.minimum(jnp.minimum(1.2 * measured, 8 * curvature), trace)

        restarted = jnp.where(alignment < 0, 1, momentum)
        following = (1 + jnp.sqrt(1 + 4 * restarted**2)) / 2
        ahead = trial + (restarted - 1) / following * (trial - at.accepted) if accelerate else trial
        scalars = jnp.where(accept, following, momentum), jnp.where(accept, flatter, steeper)
        return _Iterate(
            jnp.where(accept, trial, at.accepted),
            jnp.where(accept, ahead, at.ahead),
            jnp.stack([*scalars, iterations + 1, violators]),
        )

    def unfinished(at: _Iterate) -> Array:
        return (at.scalars[3] > 0) & (at.scalars[2] < budget)

    def iterate_several(at: _Iterate) -> _Iterate:
        def once(_: Array, at: _Iterate) -> _Iterate:
            return jax.tree.map(
                lambda new, old: jnp.where(unfinished(at), new, old), iterate(at), at
            )

        return jax.lax.fori_loop(0, steps, once, at)

    start = jnp.where(live, start, 0)
    point = jnp.stack([start, gradient_at(start)])
    at = _Iterate(point, point, jnp.array([1, 1, 0, 1], start.dtype))
    if (steps := tuning.for_platform().steps_per_check) == 1:
        at = jax.lax.while_loop(unfinished, iterate, at)
    else:
        at = (
            iterate_several(at)
            if may_pause
            else jax.lax.while_loop(unfinished, iterate_several, at)
        )
    return at.accepted[0], at.scalars[2].astype(jnp.int32)
