"""`fitted_q`: the backward pass alone, on a user's transitions."""

import contextlib
import warnings
from typing import Any

import jax
import numpy as np

from jsparserl.agents.fqi import FittedQ, backward_pass
from jsparserl.common.compilation.parts import call_cached
from jsparserl.common.functions import retraced
from jsparserl.common.parameters import Parameters
from jsparserl.common.pytree import enable_x64, is_traced
from jsparserl.core.data.base import Dataset
from jsparserl.core.data.folds import as_folds
from jsparserl.core.model import Known
from jsparserl.regressors.function import as_regressor
from jsparserl.regressors.solvers.solve import ConvergenceWarning
from jsparserl.regressors.sparse import Lasso


def fitted_q(known: Any, data: Any, lam: Any = None, *, regressor: Any = None) -> FittedQ:
    """Fitted Q-iteration on any transitions.

    It fits in float64, except on a TPU and on traced arguments, and returns JAX's precision.
    `.weights` and `.values` are differentiable in λ, the counts, the rewards and the features.

    Args:
        known: `mdp.known`, or a simulator's.
        data: vmapped `rollout`s, whose episodes are cut into H folds; or `Transitions` or counts
            [S, A, S], either with a first axis of H folds, or without one to serve every stage.
            Counts may be any weights: `mdp.transitions` gives the exact expected targets.
            Where rewards are unknown the data must hold them, as `Counts.from_dense` can.
        lam: λ of eq. 4.1, one or H of them; the default of `LassoFQI` if None.
        regressor: in place of the Lasso, as for `agents.FQI`.

    Returns:
        `.weights[H, d]`, `.values[H, S]`, the greedy `.policy` and `.converged[H]`.
    """
    if lam is not None and regressor is not None:
        raise ValueError(
            "give lam to the regressor, as in regressors.Ridge(lam), and not beside it"
        )
    known = retraced(known if isinstance(known, Known) else known.known)
    regressor = (Lasso(lam) if regressor is None else as_regressor(regressor)).prepare(
        known.horizon
    )
    parameters = Parameters.of(regressor)
    # Nothing here tells whether float32 resolves the gaps between actions, so it is avoided.
    concrete = not is_traced(known, data, parameters) and jax.default_backend() != "tpu"
    with enable_x64(True) if concrete else contextlib.nullcontext():
        learned = call_cached(_fitted_q, known, as_folds(known, data), parameters)
    if concrete and not is_traced(learned):
        learned = jax.device_put(jax.device_get(learned))  # in the caller's precision
    if not is_traced(learned) and not np.all(learned.converged):
        stages = (np.flatnonzero(~np.asarray(learned.converged)) + 1).tolist()
        warnings.warn(f"the fit did not converge at stages {stages}", ConvergenceWarning, 2)
    return learned if known.is_finite else learned._replace(policy=known.playable(learned.policy))


@jax.jit
def _fitted_q(known: Known, folds: Dataset, regressor: Parameters) -> FittedQ:
    with jax.default_matmul_precision("highest"):
        return backward_pass(known, folds, regressor.build())
