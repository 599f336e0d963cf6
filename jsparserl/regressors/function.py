"""A user's own function as a regressor."""

import dataclasses
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp

from jsparserl.common import checks
from jsparserl.common.pytree import Array
from jsparserl.regressors.base import Regressor
from jsparserl.regressors.dense import LeastSquares, Ridge
from jsparserl.regressors.rows import Samples
from jsparserl.regressors.solvers.design import Regression, Solution
from jsparserl.regressors.sparse import ElasticNet, Lasso

_BY_NAME = {
    "lasso": Lasso,
    "elastic-net": ElasticNet,
    "ridge": Ridge,
    "least-squares": LeastSquares,
}
_SIGNATURE = "a JAX function (X[n, d], y[n], weights[n]) -> coef[d]"


@dataclasses.dataclass(frozen=True, repr=False)
class Function(Regressor):
    """Calls `function(X, y, weights)`, where a weight is the number of samples in its row."""

    function: Callable[[Array, Array, Array], Array]

    reads_rows = True
    columns = None  # those that it is shown, if not all

    def fit(self, samples: Samples, start: Solution) -> Solution:
        design, weights, _ = regression = cast(Regression, samples.regression)
        name = getattr(self.function, "__name__", "the regressor")
        shown = slice(None) if self.columns is None else self.columns
        X = design.dense()[:, shown]
        try:
            coef = self.function(X, regression.targets(), weights * samples.size)
        except (TypeError, jax.errors.JAXIndexError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise ValueError(
                f"{name} must be {_SIGNATURE}, with jax.numpy in place of NumPy and jnp.where in "
                f"place of `if`. It failed with: {cause}"
            ) from error
        if getattr(coef, "shape", None) != X.shape[1:]:
            found = f"shape {list(coef.shape)}" if hasattr(coef, "shape") else type(coef).__name__
            raise ValueError(f"{name} must return coef[d] with d = {X.shape[1]}, but gave {found}")
        coef = jnp.zeros(design.dim, weights.dtype).at[shown].set(jnp.asarray(coef, weights.dtype))
        finite = jnp.isfinite(coef).all()  # all that can be certified of it
        return start._replace(coef=coef, fitted=design.predict(coef), converged=finite)


def as_regressor(regressor: Any) -> Regressor:
    """From a regressor, a built-in one's name, or a function."""
    if isinstance(regressor, str):
        return _BY_NAME[checks.choice("regressor", regressor, _BY_NAME)]()
    if isinstance(regressor, type):
        raise ValueError(f"regressor must be an instance, such as {regressor.__name__}()")
    if not callable(regressor):
        raise ValueError(
            f"regressor must come from jsparserl.regressors, or be {_SIGNATURE}; got "
            f"{type(regressor).__name__}"
        )
    return regressor if isinstance(regressor, Regressor) else Function(regressor)
