"""The part of a regression that stays the same for all targets, and its work that is done once."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax.numpy as jnp

from jsparserl.common.pytree import Array, Node, matmul, static
from jsparserl.regressors.solvers.centred import Centred
from jsparserl.regressors.solvers.design import Design, Regression, Solution
from jsparserl.regressors.solvers.moments import Factor, Moments


class Targets(NamedTuple):
    """y, where equal rows may be merged."""

    totals: Array  # [rows]: Σ y over each row's samples
    powers: Callable[[Array, int], Array]  # (centre, 2 or 4) to Σ (y − centre)^power over all

    @classmethod
    def of(cls, y: Array, counts: Array) -> "Targets":
        """From one target for each row."""
        counts = counts.astype(y.dtype)
        return cls(counts * y, lambda centre, power: jnp.sum(counts * (y - centre) ** power))


class Samples(NamedTuple):
    """One regression, with what the default penalties are made from."""

    regression: Regression | Moments
    size: Array  # n
    variance: Callable[[], Array]  # of the noise; a function, since few fits need it
    stage: Array | int = 0  # from 0, for a λ that differs between stages
    one_hot: bool = False
    restore: Callable[[Array], Array] = lambda coef: coef  # the features' weights, from a fit
    kurtosis: Callable[[], Array] = lambda: jnp.zeros(())  # of the targets; 3 if they are normal
    peaks: Callable[[], Array] = lambda: jnp.zeros(())  # [d]: each column's largest absolute entry
    on_rows: Any = None  # the same `Regression`, beside `Moments`

    def least_squares(self, factor: Factor) -> Solution:
        """By a factor of its Gram matrices."""
        return factor.solve(cast(Moments, self.regression), self.on_rows)


class Rows(Node):
    """A design matrix, and how much each of its rows counts."""

    design: Design
    counts: Array  # [rows]: the samples in each, as floats
    column_means: Array | None = None  # [d], if they are at hand
    moments: Moments | None = None  # the Gram matrices, where many fits share the rows
    one_hot: bool = static(default=False)

    @property
    def size(self) -> Array:
        """n."""
        return jnp.where(self.counts.sum() > 0, self.counts.sum(), 1)

    @property
    def shares(self) -> Array:
        """Each row's part of the samples."""
        return self.counts / self.size

    def peaks(self) -> Array:
        """Each column's largest absolute entry, [d]."""
        return self.design.peaks(self.shares)

    def samples(self, targets: Targets, stage: Array | int = 0) -> Samples:
        """The regression of these targets."""
        sums = targets.totals / self.size

        def variance() -> Array:  # centred before squaring, so that a large mean does not swamp it
            return targets.powers(sums.sum(), 2) / self.size

        def kurtosis() -> Array:
            return _over_square(targets.powers(sums.sum(), 4) / self.size, variance())

        regression = Regression(self.design, self.shares, sums)
        tails: dict[str, Any] = {"kurtosis": kurtosis, "peaks": self.peaks}
        return Samples(regression, self.size, variance, stage, self.one_hot, **tails)


class CentredRows(Rows):
    """Rows that are not merged, whose groups may each have a free intercept."""

    design: Centred

    def with_moments(self) -> "CentredRows":
        """After this, a fit costs the same for any number of rows."""
        gram, means = self.design.gram(self.shares), self.design.correlate(self.shares)
        moments = Moments(gram, means, 0 * means, *jnp.zeros(2))
        return self.replace(moments=moments)

    def samples(self, targets: Targets, stage: Array | int = 0) -> Samples:
        y = targets.totals / jnp.where(self.counts > 0, self.counts, 1)
        y, levels = self.design.centre(y, self.shares)
        regression = Regression(self.design, self.shares, self.shares * y)

        def moment(power: int) -> Array:
            return matmul(self.shares, (y - matmul(self.shares, y)) ** power)

        return Samples(
            regression if self.moments is None else self.moments.of(regression),
            self.size,
            lambda: moment(2),
            stage,
            restore=lambda coef: self.design.restore(levels, coef),
            kurtosis=lambda: _over_square(moment(4), moment(2)),
            peaks=self.peaks,
            on_rows=regression,
        )


def _over_square(fourth: Array, second: Array) -> Array:
    """0 where the powers overflow, or where nothing varies."""
    is_known = jnp.isfinite(fourth) & (second**2 > jnp.finfo(second.dtype).tiny)
    return jnp.where(is_known, fourth, 0) / jnp.where(is_known, second, 1) ** 2
