"""`fitted_q` and `backup`: the backward pass and its step, on a user's transitions."""

import contextlib
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparserl.common.compilation.stages import call_cached
from jsparserl.common.functions import in_callers_precision
from jsparserl.common.pytree import enable_x64, is_traced
from jsparserl.core.bellman import Backup, FittedQ, backward_pass
from jsparserl.core.data.base import Batch
from jsparserl.core.data.folds import as_folds
from jsparserl.core.environment import Known
from jsparserl.regressors.base import Regressor
from jsparserl.regressors.function import as_regressor
from jsparserl.regressors.solvers.solve import ConvergenceWarning
from jsparserl.regressors.sparse import Lasso


def fitted_q(known: Any, data: Any, lam: Any = None, *, regressor: Any = None) -> FittedQ:
    """Fitted Q-iteration on any transitions.

    It fits in float64, except on a TPU and on traced arguments, and returns JAX's precision.
    `.weights` and `.values` are differentiable in λ, the counts, the rewards and the features.

    Where it cannot use float64, turn on x64 if the values are large beside the gaps between
    actions. Derivatives work in forward and reverse mode. The built-in regressors differentiate
    their optimality condition on the support, and not their iterations, which takes a d × d matrix.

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
    known, regressor = _prepared(known, lam, regressor)
    # Nothing here tells whether float32 resolves the gaps between actions, so it is avoided.
    concrete = not is_traced(known, data, regressor) and jax.default_backend() != "tpu"
    with enable_x64(True) if concrete else contextlib.nullcontext():
        learned = call_cached(_fitted_q, known, as_folds(known, data), regressor)
    if concrete and not is_traced(learned):
        learned = jax.device_put(jax.device_get(learned))  # in the caller's precision
    if not is_traced(learned) and not np.all(learned.converged):
        stages = (np.flatnonzero(~np.asarray(learned.converged)) + 1).tolist()
        warnings.warn(f"the fit did not converge at stages {stages}", ConvergenceWarning, 2)
    return learned._replace(policy=known.actions.as_policy(learned.policy))


def backup(known: Any, data: Any, lam: Any = None, *, regressor: Any = None) -> Backup:
    """Does the work that all Bellman steps on these transitions share, for `bellman_step`.

    The arguments are those of `fitted_q`, but all the data serve every step. It works in JAX's
    precision and in the rewards' own units, and clips values to what H steps can earn.

    Returns:
        A `Backup`. Its `.zero` is the fit with weights of 0. That is stage H's if the rewards are
        known, and otherwise stands for what follows stage H.
    """
    known, regressor = _prepared(known, lam, regressor)
    batch = as_folds(known, data).pooled()
    known = known.replace(actions=known.actions.having_seen(batch))
    bounds = known.value_range(known.horizon)
    features = jax.tree.map(jnp.asarray, known.actions)
    return Backup.of(features, batch, regressor, bounds, steps=known.horizon)


def _prepared(known: Any, lam: Any, regressor: Any) -> tuple[Known, Regressor]:
    if lam is not None and regressor is not None:
        raise ValueError(
            "give lam to the regressor, as in regressors.Ridge(lam), and not beside it"
        )
    known = in_callers_precision(known if isinstance(known, Known) else known.known)
    regressor = Lasso(lam) if regressor is None else as_regressor(regressor)
    return known, regressor.prepare(known.horizon)


@jax.jit
def _fitted_q(known: Known, folds: Batch, regressor: Regressor) -> FittedQ:
    with jax.default_matmul_precision("highest"):
        return backward_pass(known, folds, regressor)
