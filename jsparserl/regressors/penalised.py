"""What the regressors with a λ share."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp

from jsparserl.common.pytree import Array
from jsparserl.regressors.base import Regressor, Samples, stage_penalties


@dataclasses.dataclass(frozen=True, repr=False)
class Penalised(Regressor):
    """`lam` is a number, one for each stage, or None for the default rule."""

    lam: Any = None

    def __post_init__(self) -> None:
        if self.lam is not None:
            stage_penalties(self.lam)

    def prepare(self, stages: int) -> Self:
        return self._with(lam=stage_penalties(self.lam, stages))

    def ignores_units(self, constant: Array) -> Array:
        return jnp.isnan(self.lam[0])

    def default_penalty(self, samples: Samples) -> Array:
        """Each column's penalty where no λ is given, [d]."""
        raise NotImplementedError

    def penalty(self, samples: Samples) -> Array:
        """Each column's penalty, [d]. On one-hot features the default is 0."""
        zeros = jnp.zeros(samples.regression.design.dim, samples.regression.sums.dtype)
        lam = jnp.asarray(self.lam, zeros.dtype)[samples.stage]
        return jax.lax.cond(
            jnp.isnan(lam),
            lambda: zeros if samples.one_hot else self.default_penalty(samples),
            lambda: zeros + lam,
        )
