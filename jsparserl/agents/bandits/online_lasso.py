"""A Lasso that is refitted after every new row, by FISTA on XᵀX from the last fit.

Bandits' penalties lie near or below the noise, so their fits are dense and working sets save
nothing. Blocks do: they are separate problems, and most rounds leave all but one of them solved.
"""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node
from jsparserl.core.bandit.matrices import BlockMatrix, identity_times, padded
from jsparserl.regressors.solvers.conjugate import allowed_residual, conjugate_gradients
from jsparserl.regressors.solvers.fista import fista, violations

_MOST_STEPS = 500_000  # the first rounds are almost linear programs, and near-ties settle slowly


class OnlineLasso(Node):
    """The data so far and the last fit, in B blocks of p columns. Sums are over all rows."""

    gram: BlockMatrix  # XᵀX
    moments: jax.Array  # [B, p]: Xᵀy
    sums: jax.Array  # [B, p]: Xᵀ1
    squares: jax.Array  # [B, p]: the diagonal of XᵀX
    target_squares: jax.Array  # [B]: yᵀy, or more after a shift
    rows: jax.Array  # [B]: their number
    coef: jax.Array  # [B, p]
    gradient: jax.Array  # [B, p]: Xᵀ(X·coef − y)
    converged: Array

    @classmethod
    def empty(cls, shape: tuple[int, int], stored: int) -> Self:
        """Before the first row. The arguments are those of `identity_times`."""
        gram, zeros, each = identity_times(0.0, shape, stored), jnp.zeros(shape), shape[:1]
        rows = jnp.zeros(each, jnp.int32)
        return cls(gram, zeros, zeros, zeros, jnp.zeros(each), rows, zeros, zeros, jnp.bool_(True))

    def shifted(self, amount: Array) -> Self:
        """With `amount` added to every target so far. The last column must be the intercept's."""
        added = amount * (2 * self.moments[:, -1] + amount * self.rows)
        return self.replace(
            moments=self.moments + amount * self.sums,
            target_squares=self.target_squares + jnp.maximum(added, 0),  # it bounds the rounding
            coef=self.coef.at[:, -1].add(amount * (self.rows > 0)),  # the residuals stay the same
        )

    def refit(
        self,
        block: Array,
        row: Array,
        target: Array,
        penalty: Array,
        tolerance: Array | float,
        others: bool = True,
    ) -> Self:
        """Adds a row to a block, and minimises ‖y − Xw‖²/2 + penalty·‖w‖₁.

        `penalty` is scikit-learn's alpha times the number of rows. Without `others`, the other
        blocks keep their fits. The stopping rule is that of `working_set.solve`.
        """
        own = jnp.arange(len(self.rows)) == block
        data = self.replace(
            gram=self.gram.add(block, row, row),
            moments=self.moments + own[:, None] * target * row[None],
            sums=self.sums + own[:, None] * row[None],
            squares=self.squares + own[:, None] * row[None] ** 2,
            target_squares=self.target_squares + own * target**2,
            rows=self.rows + own,
        )
        rounding = 4 * float(jnp.finfo(row.dtype).eps) * data._scales()
        allowed = tolerance * penalty - rounding
        aim = jnp.maximum(allowed - rounding, 2 * rounding)

        def solve(block: Array) -> tuple[Array, Array]:
            gram = data.gram.block(block)
            moments, squares, start, limit = (
                padded(x[block]) for x in (data.moments, data.squares, self.coef, aim)
            )

            def gradient_at(coef: Array) -> Array:
                return gram.times(coef, transpose=True) - moments

            steps = jnp.int32(_MOST_STEPS)
            coef, _ = fista(gradient_at, squares, penalty, start, limit, steps, accelerate=True)
            return coef[: len(row)], gradient_at(coef)[: len(row)]

        last = self.coef, self.gradient
        if others:
            stale = own | jnp.any(violations(*last, penalty) > aim, axis=1)
            coef, gradient = _for_blocks(stale, solve, last)
        else:
            coef, gradient = _with_block(last, block, solve(block))
        solved = jnp.all(violations(coef, gradient, penalty) <= allowed, axis=1)
        converged = solved.all() if others else solved[block]
        return data.replace(coef=coef, gradient=gradient, converged=converged)

    def least_squares(self, support: Array, stale: Array, last: Array) -> tuple[Array, Array]:
        """Least squares on a support [B, p], and whether it converged.

        Only the `stale` blocks are solved, and the others keep their `last` solution. Of several
        solutions it is the shortest, with each column scaled to unit length.
        """
        allowed = allowed_residual(self._scales())

        def solve(block: Array) -> tuple[Array, Array]:
            gram, kept = self.gram.block(block), support[block]

            def times(coef: Array) -> Array:
                return kept * gram.times(coef, transpose=True)

            moments, squares = kept * self.moments[block], kept * self.squares[block]
            coef, _ = conjugate_gradients(times, moments, squares, allowed[block])
            return coef, jnp.all(jnp.abs(times(coef) - moments) <= allowed[block])

        coef, converged = _for_blocks(stale, solve, (last, jnp.ones_like(stale)))
        return coef, converged.all()

    def _scales(self) -> Array:
        """|column|·|target|, [B, p]."""
        return jnp.sqrt(self.squares * self.target_squares[:, None])


def _with_block(results: Any, block: Array, solved: Any) -> Any:
    return jax.tree.map(lambda all_, one: all_.at[block].set(one), results, solved)


def _for_blocks(stale: Array, solve: Callable[[Array], Any], results: Any) -> Any:
    """Replaces the stale blocks' rows of `results`, one block after another."""
    if len(stale) == 1:
        return jax.tree.map(lambda leaf: leaf[None], solve(jnp.int32(0)))

    def solve_next(carry: Any) -> Any:
        stale, results = carry
        block = jnp.argmax(stale)
        return stale.at[block].set(False), _with_block(results, block, solve(block))

    return jax.lax.while_loop(lambda carry: carry[0].any(), solve_next, (stale, results))[1]
