"""The derivative of a penalised least-squares solution, by the implicit function theorem."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.pytree import Array, matmul
from jsparserl.regressors.solvers.design import Solution

Solver = Callable[[Any, Array, Array, Any], Solution]


def differentiable(solver: Solver) -> Solver:
    """Gives `solver(regression, ℓ₁ penalties, ℓ₂ penalties, anything else)` a derivative.

    The iterations are never differentiated. On the support the optimality condition is an
    equation, and the solution must move so that it keeps holding. That takes a d×d matrix.
    """
    solve = jax.custom_jvp(solver)

    @solve.defjvp
    def move(primals: Any, tangents: Any) -> tuple[Solution, Solution]:
        solution, (regression, penalty, l2, _) = solve(*primals), primals
        coef, stored = solution.coef, regression.stored()
        free = (coef != 0) | (penalty == 0)

        def condition(regression: Any, penalty: Array, l2: Array) -> tuple[Array, Array]:
            fitted = regression.stored().predict(coef)
            slope = regression.stored().gradient(fitted) + 2 * l2 * coef
            return jnp.where(free, slope + jnp.sign(coef) * penalty, 0), fitted

        imbalance, shift = jax.jvp(condition, primals[:3], tangents[:3])[1]
        hessian = stored.hessian() * jnp.outer(free, free) + jnp.diag(2 * l2 * free)
        # At a unit diagonal, the columns' units cannot pass for a rank deficiency.
        squares = jnp.diagonal(hessian)
        scale = (squares > 0) * jax.lax.rsqrt(jnp.where(squares > 0, squares, 1))
        inverse = jnp.linalg.pinv(hessian * jnp.outer(scale, scale), hermitian=True)
        change = -scale * matmul(inverse, scale * imbalance)
        none = np.zeros((), jax.dtypes.float0)
        return solution, Solution(change, shift + stored.predict(change), 0 * change, none, none)

    return solve
