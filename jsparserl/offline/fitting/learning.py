"""`fitted_q`: a policy from a log."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jsparserl.common import checks
from jsparserl.common.arrays import mask
from jsparserl.offline.behaviour import supported
from jsparserl.offline.coverage import Leverage, unforeseen_ending
from jsparserl.offline.fit import Fit
from jsparserl.offline.fitting import propensities
from jsparserl.offline.fitting.iteration import Outcome
from jsparserl.offline.fitting.points import Points
from jsparserl.offline.fitting.problem import FOLDS, Problem, Solved
from jsparserl.offline.fitting.relevance import (
    basis_on,
    by_group,
    joined,
    predictors,
    rows_of,
    state_columns,
)
from jsparserl.offline.fitting.selection import cross_validated, reselected, solve_sparse
from jsparserl.offline.fitting.smooth import Smooth
from jsparserl.offline.log import Log
from jsparserl.offline.memory import Seen
from jsparserl.offline.states import realign
from jsparserl.regressors.base import Penalised, Regressor
from jsparserl.regressors.dense import LeastSquares, Ridge
from jsparserl.regressors.function import Function, as_regressor
from jsparserl.regressors.solvers.solve import ConvergenceWarning
from jsparserl.regressors.sparse import L1Penalised

MANY_STEPS = 1000
_DENSE = Ridge, LeastSquares, Function  # these select no columns

_CLEAR_GAIN = 2.0  # standard errors by which the basis must predict better, or a weight be off 0
_BARRED = 1e30  # taken off the Q of an action that is not allowed


def fitted_q(
    log: Log,
    discount: float | None = None,
    horizon: int | None = None,
    *,
    basis: str = "auto",
    stages: bool | None = None,
    lam: Any = None,
    regressor: Any = None,
    pessimism: float = 0.0,
    min_propensity: float | None = None,
    resamples: int | None = None,
) -> Fit:
    """Fitted Q-iteration, among the actions that the log has evidence for.

    Each step regresses r + γ·max Q(x′) on the state, with values clipped to what the logged rewards
    allow. With a discount alone, the steps repeat until Q is within about 0.1% of its limit, and a
    `ConvergenceWarning` says if it never is.

    The linear Q gives each action its own weights and an unpenalised intercept. Its default λ is
    1.6·σ·√(2·log(2Ap)/n) on standardised columns, with `regressors.Lasso`'s allowance for heavy
    tails. Here σ is the deviation of the residuals after least squares on the selected features.
    The elastic net's `l2` then acts on standardised columns too. "cv" uses five folds of whole
    episodes.

    The curved Q puts smooth bumps on up to 12 selected columns. The actions share one function of
    the state, from which each may depart, and the data choose the ridge on both parts. It is used
    if it predicts the linear Q's own targets better in held-out episodes, by two standard errors.

    By default, stages learn from their own rows if all the longest episodes terminate, or if
    episodes have up to six steps whose rewards follow different rules. `pessimism=c` takes
    c·σ·√(φᵀ(ΦᵀΦ + I)⁻¹φ) off Q at every step, where Φ holds that action's rows on the selected
    features. The fit's Q values include that penalty, so get a policy's value from `evaluate`.

    Args:
        log: from `load`, `from_arrays` or `collect`.
        discount: γ. Alone, it gives one Q for all stages.
        horizon: the number of steps that count. Each stage has its own Q.
        basis: "auto" lets Q curve where held-out episodes show that this helps, and "linear" keeps
            it to the raw columns, as a numeric `lam` or a `regressor` does.
        stages: whether each stage of the horizon learns only from the rows of its own step. By
            default it does if the episodes end on the clock, or the rewards differ by step.
        lam: λ in mean((y − Q)²) + λ‖w‖₁, on the columns as they are, or one for each stage. By
            default it follows the noise and each column's scale, and "cv" cross-validates that.
        regressor: in place of the Lasso, one of `jsparserl.regressors` or its name, or a JAX
            function (X[n, d], y[n], weights[n]) -> coef[d], with p centred columns for each action.
        pessimism: how many standard errors to take off each Q, so that the policy avoids actions
            that the log covers poorly. Try 1.
        min_propensity: an action is left out where its estimated chance in the log is below this.
            By default it is 1/√n, and at most a quarter of uniform play's; 0 leaves none out.
        resamples: of the episodes, for `fit.survival`. Each repeats the selection, so the default
            is 20, and 5 for a log of over a million cells.

    Returns:
        A `Fit`, with `.act(states)` and `.selected`.
    """
    problem = Problem.of(log, discount, horizon, stages)
    basis = choose_basis(basis, regressor, lam)
    pessimism = checks.number("pessimism", pessimism, least=0)
    if resamples is None:
        resamples = 20 if log.states.size <= 10**6 else 5
    resamples = checks.count("resamples", resamples, least=0, most=10**4)
    if min_propensity is None:
        rows = len(log.rewards) / problem.blocks
        min_propensity = propensities.least_propensity(rows, problem.actions)
    least = checks.number("min_propensity", min_propensity, least=0, most=1)

    points = Points(problem.log, problem.stages)
    behaviour, allowed = None, points.available
    if least and problem.actions > 1:
        behaviour = propensities.estimate(points, problem.blocks)
        allowed = allowed & supported(propensities.at_points(behaviour, points), least)
        behaviour = None if (allowed == points.available).all() else behaviour
    barred = _BARRED * ~allowed[points.successors]
    problem = dataclasses.replace(problem, penalties=barred)

    regressor, multiple = choose_regressor(problem, regressor, lam)
    solved, leverage, penalty = solve(problem, regressor, multiple), None, None
    smooth, ridge, found = _curves(problem, points, solved) if basis == "auto" else (None,) * 3
    if pessimism:
        leverage = Leverage.of(log, solved.kept if smooth is None else np.sort(smooth.lines))
        penalty = pessimism * float(problem.own(solved.residuals).std())
        doubts = penalty * np.sqrt(leverage.at(log.next_states[:, leverage.columns]))
        problem = dataclasses.replace(problem, penalties=barred + doubts)
        solved = solved if smooth else solve(problem, regressor, multiple)
    if smooth:
        ridge = smooth.penalties_for(problem.own(smooth.solve(problem, ridge).targets))
        curved = smooth.solve(problem, ridge)
        fields, outcome = smooth.fields(curved.coef), curved.outcome
    else:
        fields, outcome = solved.fields(), solved.outcome

    flags = log.flag_places
    settings = {
        "horizon": horizon and checks.count("horizon", horizon),
        "regressor": repr(regressor),
        "cv_multiple": multiple,
        "ridge": np.asarray(ridge).round(6).tolist() if smooth else None,
        "min_propensity": least if behaviour else None,
        "available": None if log.available is None else "given" if flags is None else "by flags",
        "pessimism": pessimism or None,
        "penalty": penalty,
    }
    fields |= {"leverage": leverage, "behaviour": behaviour, "flags": flags, "regressor": regressor}
    fit = as_fit(problem, fields, outcome, settings)
    survivals = _survivals(problem, solved, found if smooth else None, resamples, fit._kept)
    return dataclasses.replace(fit, survivals=survivals, seen=Seen.of(log, fit._needed))


def _curves(problem: Problem, points: Points, solved: Solved) -> tuple[Any, Any, Any]:
    """The basis and its ridge, if they predict a linear Q's own targets better than it does."""
    log, targets = problem.log, problem.own(solved.targets)
    state = state_columns(log, problem.groups)
    columns = joined(state, predictors(log.states, _left(problem, solved), state))
    lines = joined(columns, _clear(problem, solved))
    if not len(lines) or len(targets) < 4 * FOLDS or not targets.std():
        return None, None, None
    basis = basis_on(log, columns if len(columns) else lines, problem.blocks)
    smooth = Smooth(points, problem.blocks, lines, basis)
    ridge, support = smooth.penalties_for(targets), solved.weights[: problem.blocks] != 0
    gain = smooth.gain(targets, ridge, support, problem.folds(np.random.default_rng(0)))
    return (smooth, ridge, (state, columns)) if gain > _CLEAR_GAIN else (None, None, None)


def _clear(problem: Problem, solved: Solved) -> np.ndarray:
    """The Lasso's columns less those that it barely kept, which a ridge would not shrink."""
    log, kept = problem.log, solved.kept
    rows = np.bincount(log.actions)[None, :, None] / problem.blocks
    effects = np.abs(solved.weights[..., kept]) * log.states[:, kept].std(axis=0) * np.sqrt(rows)
    error = problem.own(solved.residuals).std()
    return kept[effects.max(axis=(0, 1), initial=0) > _CLEAR_GAIN * error]


def _left(problem: Problem, solved: Solved) -> np.ndarray:
    return by_group(problem.own(solved.residuals), problem.groups)


def _survivals(problem: Problem, solved: Solved, found: Any, resamples: int, kept: Any) -> Any:
    """How often each column is selected again, by the same means, from resampled episodes."""
    log, random = problem.log, np.random.default_rng(0)
    episodes, tallies = len(log.first_rows), np.zeros(len(log.features))
    if not (resamples and len(kept) and episodes > 1) or solved.method.__class__ in _DENSE:
        return None
    state, columns = found or (np.zeros(0, int),) * 2
    for draws in random.integers(episodes, size=(resamples, episodes)):
        again = state_columns(log, problem.groups, draws, state) if len(state) else state
        if found:
            rows = rows_of(log, draws)[0]
            again = joined(again, predictors(log.states, _left(problem, solved), again, rows=rows))
        if not np.isin(kept, columns).all():
            counts = 1.0 * np.bincount(draws, minlength=episodes)[log.episodes]
            again = joined(again, reselected(dataclasses.replace(problem, counts=counts), solved))
        tallies[again] += 1
    return tallies / resamples


def refits(fit: Fit, problem: Problem, folds: np.ndarray) -> Iterator[Fit]:
    """For each fold, the fit again without its rows. The basis and the allowed actions stay."""
    log, settings = problem.log, fit.settings
    if fit.regressor is None:
        raise ValueError(
            "this fit learned from this log, with a regressor that its file cannot hold. Evaluate "
            "it before saving it, or on other episodes"
        )
    arguments = settings["discount"], settings["horizon"], bool(settings["stages"])
    if log.features != fit.features:
        states, following = (_as_in(fit, log, x) for x in (log.states, log.next_states))
        log = dataclasses.replace(log, states=states, next_states=following, features=fit.features)
    whole = Problem.of(log, *arguments)
    points = Points(whole.log, whole.stages)
    places = pd.Index(fit.labels.astype(str)).get_indexer(log.labels.astype(str))
    is_known = places >= 0  # the others are never chosen
    available, rows = np.zeros((len(points), len(fit.labels)), bool), points.states(fit._needed)
    available[:, places[is_known]] = points.available[:, is_known]
    penalties = _BARRED * (1 - points.by_stage(fit._allowed, rows, available))
    if fit.leverage:
        leverages = fit.leverage.at(points.states(fit.leverage.columns))
        penalties += settings["penalty"] * leverages**0.5
    penalties = np.where(is_known[None], penalties[points.successors][:, places], _BARRED)
    whole = dataclasses.replace(whole, penalties=penalties)
    smooth = Smooth(points, whole.blocks, fit._kept, fit.basis)
    for fold in np.unique(folds):
        if fit.basis:
            fields = smooth.fields(smooth.solve(whole, settings["ridge"], folds == fold).coef)
        else:
            training = whole.without(folds == fold)
            fields = solve(training, fit.regressor, settings["cv_multiple"]).fields()
        for name in {"weights", "intercepts", "curves"} & set(fields):
            # An action that this log lacks is never chosen.
            own, shape = fields[name], (len(fields[name]), *getattr(fit, name).shape[1:])
            fields[name] = np.full(shape, -_BARRED * (name == "intercepts"))
            fields[name][:, places[is_known]] = own[:, is_known]
        yield dataclasses.replace(fit, **fields, scales=np.ones(len(fit.scales)))


def _as_in(fit: Fit, log: Log, states: np.ndarray) -> np.ndarray:
    """States in the fit's features, with 0 for those that it can do without and the log lacks."""
    given = {checks.plain(name) for x in log.features for name in (x.column, x.name)}
    shared = [bool(given & {checks.plain(x.column), checks.plain(x.name)}) for x in fit.features]
    places = np.union1d(fit._needed, np.flatnonzero(shared))
    aligned = np.zeros((len(states), len(shared)))
    aligned[:, places] = realign(states, log.features, fit.features, places)
    return aligned


def choose_basis(basis: Any, regressor: Any, lam: Any) -> str:
    """A numeric λ or a regressor is about the raw columns."""
    basis = checks.choice("basis", basis, ("auto", "linear"))
    return basis if regressor is None and (lam is None or isinstance(lam, str)) else "linear"


def choose_regressor(problem: Problem, regressor: Any, lam: Any) -> tuple[Any, float | None]:
    """The regressor with its λ, and the multiple of the default λ if that was cross-validated."""
    regressor = as_regressor("lasso" if regressor is None else regressor)
    if lam is None:
        return regressor, None
    if not isinstance(regressor, Penalised) or regressor.lam is not None:
        raise ValueError(f"{regressor} has no λ left to set. Leave `lam` out")
    if not isinstance(lam, str):
        return dataclasses.replace(regressor, lam=lam), None
    if lam.lower() != "cv" or not isinstance(regressor, L1Penalised):
        raise ValueError(f"lam must be a number, or 'cv' for the Lasso or elastic net; got {lam!r}")
    targets = problem.own(solve(problem, regressor, None).targets)
    return regressor, cross_validated(problem, regressor.prepare(problem.horizon or 1), targets)


def solve(problem: Problem, regressor: Any, multiple: float | None) -> Solved:
    """The linear iteration with any regressor."""
    regressor, dim = regressor.prepare(problem.horizon or 1), len(problem.log.features)
    if isinstance(regressor, L1Penalised):
        return solve_sparse(problem, regressor, multiple or 1.0)
    if not isinstance(regressor, Ridge | LeastSquares):  # only these never store X
        size = 24 * problem.log.states.size * problem.actions
        checks.fits_memory("this regressor's X", size, "Use fewer columns, or the Lasso.")
    return problem.solve(on_all_columns(problem, regressor), np.arange(dim), dim, steps=MANY_STEPS)


def on_all_columns(problem: Problem, regressor: Regressor) -> Regressor:
    """Users count p columns for each action, and the loop's design has an intercept before them."""
    actions, dim = problem.actions, len(problem.log.features)
    if isinstance(regressor, LeastSquares) and regressor.support is not None:
        support = mask("support", regressor.support, "[A·p]", (actions * dim,))
        return LeastSquares(np.pad(support.reshape(actions, dim), [(0, 0), (1, 0)]).ravel())
    if isinstance(regressor, Function):
        return regressor._with(columns=np.flatnonzero(np.arange(actions * (1 + dim)) % (1 + dim)))
    return regressor


def as_fit(
    problem: Problem, fields: dict[str, Any], outcome: Outcome, settings: Any, stacklevel: int = 3
) -> Fit:
    """The result for users, with a warning if it is in doubt."""
    log, kept = problem.log, np.flatnonzero(fields["weights"].any(axis=(0, 1)))
    if not np.isfinite(fields["intercepts"]).all():
        raise ValueError(f"{settings.get('regressor', 'the fit')} gave weights that are not finite")
    warn = functools.partial(warnings.warn, category=ConvergenceWarning, stacklevel=stacklevel)
    if not outcome.settled:
        warn(f"Q did not settle in {outcome.steps:,} steps. Lower the discount, or give a horizon")
    if not outcome.converged.all():
        warn("a regression did not converge. Raise lam")
    if problem.stages is None and (length := unforeseen_ending(log, kept)):
        warnings.warn(
            f"every episode that reaches step {length} terminates there, but the features do not "
            "tell the time, so the values may be far off. Give that as the `horizon`. Or, if it is "
            "only a time limit, count those episodes as cut off",
            stacklevel=stacklevel,
        )
    settings = {
        "transitions": len(log.rewards),
        "episodes": len(log.first_rows),
        "discount": problem.discount,
        "horizon": problem.horizon,
        "stages": None if problem.stages is None else problem.blocks,
        "basis": "curved" if fields.get("basis") else "linear",
        **settings,
        "converged": bool(outcome.settled and outcome.converged.all()),
    }
    fields["intercepts"] = fields["intercepts"] + problem.level * problem.reaches[:, None]
    scales, ranges = np.zeros(len(log.features)), np.zeros((3, len(log.features)))
    for place in joined(kept, fields["behaviour"].columns) if fields.get("behaviour") else kept:
        scales[place] = log.states[:, place].std(dtype=float)
        ranges[:, place] = _range(log.states[:, place])
    fields |= {"labels": log.labels, "features": log.features, "settings": settings}
    return Fit(**fields, scales=scales, ranges=ranges)


def _range(values: np.ndarray) -> np.ndarray:
    """A low, a middle and a high value, rounded so that they are no cell of the log."""
    low, middle, high = np.quantile(values, [0.025, 0.5, 0.975])
    if low == high or np.isin(values, (0, 1)).all():
        low, high = values.min(), values.max()
    return np.round([low, middle, high], 2 - int(np.floor(np.log10(high - low or 1))))
