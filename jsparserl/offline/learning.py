"""`fitted_q`: a policy from a log."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.common.arrays import mask
from jsparserl.offline.coverage import Leverage, unforeseen_ending
from jsparserl.offline.fit import Fit
from jsparserl.offline.log import Log
from jsparserl.offline.problem import Problem, Solved
from jsparserl.offline.selection import cross_validated, solve_sparse
from jsparserl.regressors.base import Penalised, Regressor
from jsparserl.regressors.dense import LeastSquares, Ridge
from jsparserl.regressors.function import Function, as_regressor
from jsparserl.regressors.solvers.solve import ConvergenceWarning
from jsparserl.regressors.sparse import L1Penalised

MANY_STEPS = 1000


def fitted_q(
    log: Log,
    discount: float | None = None,
    horizon: int | None = None,
    *,
    lam: Any = None,
    regressor: Any = "lasso",
    pessimism: float = 0.0,
) -> Fit:
    """Fitted Q-iteration, in which each action has its own weights and an unpenalised intercept.

    Args:
        log: from `load`, `from_arrays` or `collect`.
        discount: γ. Alone, it gives one Q for all stages.
        horizon: the number of steps that count. Each stage has its own Q, from the whole log.
        lam: λ in mean((y − Q)²) + λ‖w‖₁, on the columns as they are, or one for each stage. By
            default it follows the noise and each column's scale, and "cv" cross-validates that.
        regressor: one of `jsparserl.regressors` or its name, or a JAX function
            (X[n, d], y[n], weights[n]) -> coef[d]. X has p centred columns for each action.
        pessimism: how many standard errors to take off each Q, so that the policy avoids actions
            that the log covers poorly. Try 1.

    Returns:
        A `Fit`, with `.act(states)` and `.selected`.
    """
    problem = Problem.of(log, discount, horizon)
    pessimism = checks.number("pessimism", pessimism, least=0)
    regressor, multiple = choose_regressor(problem, regressor, lam)
    solved, leverage, penalty = solve(problem, regressor, multiple), None, None
    if pessimism:
        leverage, penalty = Leverage.of(log, solved.kept), pessimism * float(solved.residuals.std())
        penalties = penalty * np.sqrt(leverage.at(log.next_states[:, solved.kept]))
        solved = solve(dataclasses.replace(problem, penalties=penalties), regressor, multiple)
    fit = as_fit(problem, solved, regressor, multiple)
    fit.settings.update(pessimism=pessimism or None, penalty=penalty)
    return dataclasses.replace(fit, leverage=leverage)


def choose_regressor(problem: Problem, regressor: Any, lam: Any) -> tuple[Any, float | None]:
    """The regressor with its λ, and the multiple of the default λ if that was cross-validated."""
    regressor = as_regressor(regressor)
    if lam is None:
        return regressor, None
    if not isinstance(regressor, Penalised) or regressor.lam is not None:
        raise ValueError(f"{regressor} has no λ left to set. Leave `lam` out")
    if not isinstance(lam, str):
        return dataclasses.replace(regressor, lam=lam), None
    if lam.lower() != "cv" or not isinstance(regressor, L1Penalised):
        raise ValueError(f"lam must be a number, or 'cv' for the Lasso or elastic net; got {lam!r}")
    targets = solve(problem, regressor, None).targets[0]
    return regressor, cross_validated(problem, regressor.prepare(problem.horizon or 1), targets)


def solve(problem: Problem, regressor: Any, multiple: float | None) -> Solved:
    """The iteration with any regressor."""
    regressor, dim = regressor.prepare(problem.horizon or 1), len(problem.log.features)
    if isinstance(regressor, L1Penalised):
        return solve_sparse(problem, regressor, multiple or 1.0)
    if not isinstance(regressor, Ridge | LeastSquares):  # only these never store X
        size = 24 * problem.log.states.size * len(problem.log.labels)
        checks.fits_memory("this regressor's X", size, "Use fewer columns, or the Lasso.")
    return problem.solve(on_all_columns(problem, regressor), np.arange(dim), dim, steps=MANY_STEPS)


def on_all_columns(problem: Problem, regressor: Regressor) -> Regressor:
    """Users count p columns for each action, and the loop's design has an intercept before them."""
    actions, dim = len(problem.log.labels), len(problem.log.features)
    if isinstance(regressor, LeastSquares) and regressor.support is not None:
        support = mask("support", regressor.support, "[A·p]", (actions * dim,))
        return LeastSquares(np.pad(support.reshape(actions, dim), [(0, 0), (1, 0)]).ravel())
    if isinstance(regressor, Function):
        return regressor._with(columns=np.flatnonzero(np.arange(actions * (1 + dim)) % (1 + dim)))
    return regressor


def as_fit(problem: Problem, solved: Solved, regressor: Any, multiple: float | None) -> Fit:
    """The result for users, with a warning if it is in doubt."""
    log, (_, converged, *_, steps, settled) = problem.log, solved.outcome
    if not np.isfinite(solved.intercepts).all():
        raise ValueError(f"{regressor} gave weights that are not finite")
    if not settled:
        message = f"Q did not settle in {steps:,} steps. Lower the discount, or give a horizon"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if not converged.all():
        warnings.warn("a regression did not converge. Raise lam", ConvergenceWarning, stacklevel=3)
    if length := unforeseen_ending(log, solved.kept):
        warnings.warn(
            f"every episode that reaches step {length} terminates there, but the features do not "
            "tell the time, so the values may be far off. List the step's column in `categories`. "
            "Or, if it is only a time limit, count those episodes as cut off and give a `horizon`",
            stacklevel=3,
        )
    settings = {
        "transitions": len(log.rewards),
        "episodes": len(log.first_rows),
        "discount": problem.discount,
        "horizon": problem.horizon,
        "regressor": repr(regressor),
        "cv_multiple": multiple,
        "converged": bool(settled and converged.all()),
    }
    scales = np.zeros(len(log.features))
    scales[solved.kept] = np.take(log.states, solved.kept, axis=1).std(axis=0, dtype=float)
    return Fit(solved.weights, solved.intercepts, scales, log.labels, log.features, settings)
