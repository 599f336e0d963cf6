"""`evaluate`: fitted Q-evaluation, with a cross-fitted doubly robust correction.

The estimate is the mean of V at the starts plus Σ weight·(r + γ·V(x′) − Q(x, a)) over the rows. A
row's Q was fitted without its episode, and its weight is the policy's occupancy of it. The estimate
is right if either Q or the weights are (Kallus and Uehara, 2020).
"""

import dataclasses
import warnings
from typing import Any, NamedTuple

import numpy as np

from jsparserl.common import checks
from jsparserl.offline.fit import Fit
from jsparserl.offline.fitting import propensities
from jsparserl.offline.fitting.learning import as_fit, choose_basis, choose_regressor, refits, solve
from jsparserl.offline.fitting.points import Points
from jsparserl.offline.fitting.problem import FOLDS, Problem
from jsparserl.offline.fitting.relevance import (
    basis_on,
    by_group,
    joined,
    predictors,
    state_columns,
)
from jsparserl.offline.fitting.smooth import FIRST_PENALTIES, Curved, Smooth
from jsparserl.offline.log import Log
from jsparserl.offline.states import encode
from jsparserl.offline.values import doubts
from jsparserl.offline.values.occupancy import Flow, Occupancy
from jsparserl.offline.values.policies import Rules, rules_of
from jsparserl.offline.values.value import Value

_MOST_UNCOVERED = 0.1
_FEWEST_EPISODES = 10
_LEAST_UNSEEN = 0.25  # of the episodes, to evaluate a fit on those alone
_FEW_COLUMNS = 64  # all of which get a linear term
# Refits that share a lucky action are all flattered by it. With three, and this multiple of the
# variance, the best of 2 to 100 equal actions is claimed to be better in under 5% of logs.
_REFITS, _SHARED_LUCK = 3, 1.75
_ROUNDS = 3  # of looking for columns that predict the residuals
_ERROR_OF_A_GUESS = 2.0  # in standard deviations of r + γ·V


class CoverageWarning(UserWarning):
    """The log hardly shows what the policy does, so its value is an extrapolation."""


def evaluate(
    log: Log,
    policy: Any,
    discount: float | None = None,
    horizon: int | None = None,
    *,
    start: Any = None,
    basis: str = "auto",
    stages: bool | None = None,
    lam: Any = None,
    regressor: Any = None,
    resamples: int = 200,
    seed: int = 0,
) -> Value:
    """Estimates a policy's value from a log that another policy may have written.

    `value.estimates` has three methods. Their weights use the logged propensities, or estimated
    ones.

    - "direct" is fitted Q-evaluation with a curved Q, cross-fitted on five folds of episodes.
    - "weighted importance sampling" is per decision. It counts only the logged steps, and fails
      over many.
    - "doubly robust" is `value.mean`. To the direct estimate it adds the held-out residuals, each
      weighted by how often the policy would be in its state and take its action.

    The interval comes from each episode's influence on the estimate, and has two allowances. Each
    choice that the log hardly shows, or that starts far outside it, adds two standard deviations of
    r + γ·V. `value.uncovered` is their share, and above 10% there is a `CoverageWarning`. Where the
    state still predicts the residuals, the bias that neighbouring rows imply is added. An action
    that was never logged counts as the worst outcome, and a policy that wants only unavailable
    actions takes the others evenly.

    A fit recognises the episodes that it learned from, in any order and from any file, unless they
    are so plain that many are equal: then it recognises only the very same log. If at least a
    quarter of the log is new, only that part is used. Otherwise each third judges a refit on the
    other two. Refits can share their luck, so the variance counts 1.75 times. They also see less
    than the fit did, so the interval reaches up by what the fit gains on its own log.

    Args:
        log: it may hold episodes that the policy was fitted on.
        policy: a `Fit`, "logged" for the policy that wrote the log, "uniform", or a function of
            states [n, p], whose columns are `log.names`. It returns n actions, or probabilities
            [n, A] in the order of `log.labels`.
        discount: γ. If neither it nor the horizon is given, a fit's own apply.
        horizon: the number of steps that count.
        start: the states to start from, [s, p] or a DataFrame; by default each episode's first.
            If the log's `available` are arrays, they must be states that it holds.
        basis: "linear" keeps Q to the raw columns.
        stages: as for `fitted_q`.
        lam: as for `fitted_q`. It chooses the columns of a linear Q.
        regressor: likewise.
        resamples: how many `value.resampled` holds. The interval needs none.
        seed: of the folds, and of those resamples.

    Returns:
        A `Value`, with `.mean`, `.interval()`, `.estimates` and `.difference(other)`.
    """
    if isinstance(policy, Fit):
        own = policy.settings["horizon"]
        if discount is None and horizon is None:
            discount, horizon = policy.settings["discount"], own
        if own and not (horizon and checks.count("horizon", horizon) <= own):
            raise ValueError(f"this fit acts for {own} steps: give a horizon of at most {own}")
        if stages is None and horizon and policy.settings.get("stages"):
            stages = True
    problem = Problem.of(log, discount, horizon, stages)
    options = choose_basis(basis, regressor, lam), regressor, lam
    resamples = checks.count("resamples", resamples, least=0, most=10**5)
    random = np.random.default_rng(checks.count("seed", seed, least=0))
    starts = None if start is None else encode(start, log.features, np.arange(len(log.features)))
    episodes = len(log.first_rows)
    if start is None and episodes == len(log.rewards) and not log.terminated.all():
        warnings.warn(
            "every transition is an episode of its own, so the value is a mean over all the logged "
            "states. Name the episodes, or give the states to `start` from",
            stacklevel=2,
        )

    seen = np.zeros(episodes, bool)
    if isinstance(policy, Fit) and policy.seen:
        seen = policy.seen.episodes(log, policy.features)
    name = policy if isinstance(policy, str) else "fit" if isinstance(policy, Fit) else "function"
    if name == "logged":
        value, note = _logged(problem, starts, options, random), None
    elif seen.any() and np.sum(~seen) >= max(_FEWEST_EPISODES, _LEAST_UNSEEN * episodes):
        value = _on_some(problem, ~seen, policy, starts, options, random)
        note = f"the fit learned from {seen.sum():,} of the episodes, which are left out"
    else:
        value = _estimate(problem, policy, starts, options, random, cross_fit=bool(seen.any()))
        note = "the fit learned from this log, so each third judges a refit on the rest"
        note = note if seen.any() else None

    _warn(value.uncovered, episodes)
    settings: dict[str, Any] = {"policy": name, "own log": note, "transitions": len(log.rewards)}
    settings |= {"episodes": episodes, "discount": problem.discount, "horizon": horizon}
    contents = (x.tobytes() for x in (log.rewards, log.episodes, log.actions))
    origin = None if starts is None else hash(starts.tobytes())
    source = *map(hash, contents), problem.discount, horizon or problem.horizon, origin
    sure = float(problem.level * problem.reaches[0])
    return dataclasses.replace(
        value,
        mean=value.mean + sure,
        estimates={method: float(x + sure) for method, x in value.estimates.items()},
        settings=settings | value.settings | {"seed": seed},
        source=source,
        resamples=resamples,
    )


def _logged(problem: Problem, starts: Any, options: Any, random: Any) -> Value:
    """Its actions need no reweighting, so they count as one. Whole episodes need no model."""
    log, steps = problem.log, problem.log.steps
    is_whole = log.terminated[log.last_rows] | (
        steps[log.last_rows] + 1 >= (problem.horizon or np.inf)
    )
    if starts is None and is_whole.all():
        weights = problem.discount**steps * (steps < (problem.horizon or np.inf))
        returns = np.bincount(log.episodes, weights * log.rewards)
        mean, shocks, skews = float(returns.mean()), np.zeros(len(steps)), np.zeros(len(steps))
        influences, last = (returns - mean) / len(returns), log.last_rows
        shocks[last], skews[last] = _moments(influences)
        return Value(mean, _by_method(mean, mean, mean), influences, shocks, skews)
    blind: dict[str, Any] = dict.fromkeys(("propensities", "available", "next_available"))
    log = dataclasses.replace(log, actions=0 * log.actions, labels=np.array(["logged"]), **blind)
    value = _estimate(dataclasses.replace(problem, log=log), "uniform", starts, options, random)
    return dataclasses.replace(value, settings=value.settings | {"propensities": "not needed"})


def _on_some(problem: Problem, episodes: np.ndarray, *arguments: Any) -> Value:
    """The value from the marked episodes, which can be paired with one from them all."""
    rows = episodes[problem.log.episodes]
    log, stages = problem.log.take(rows), None if problem.stages is None else problem.stages[rows]
    part = dataclasses.replace(problem, log=log, counts=problem.counts[rows], stages=stages)
    value = _estimate(part, *arguments)
    influences, (shocks, skews) = np.zeros(len(episodes)), np.zeros((2, len(rows)))
    influences[episodes], shocks[rows], skews[rows] = value.influences, value.shocks, value.skews
    return dataclasses.replace(value, influences=influences, shocks=shocks, skews=skews)


class _Terms(NamedTuple):
    """What one fold's Q and policy give for every row."""

    starts: np.ndarray  # [s]: V there
    corrections: np.ndarray  # [n]: weight·residual, summed over the stages
    residuals: np.ndarray  # [n]: averaged over the stages
    weights: np.ndarray  # [n]: summed over the stages
    ratios: np.ndarray  # [n]: π/μ, at the row's own step


def _estimate(
    problem: Problem, policy: Any, starts: Any, options: Any, random: Any, cross_fit: bool = False
) -> Value:
    log, folds = problem.log, problem.folds(random, _REFITS if cross_fit else FOLDS)
    points = Points(log, problem.stages, starts)
    rules = rules_of(policy, points, problem.horizon)
    behaviour = propensities.estimate(points, problem.blocks)
    chances, rows = propensities.at_points(behaviour, points), np.arange(len(folds))
    logged = chances[rows, log.actions] if log.propensities is None else log.propensities
    largest = 1 / propensities.least_propensity(len(rows) / problem.blocks, problem.actions)

    def following(rules: Rules) -> Problem:
        return dataclasses.replace(problem, rules=rules.table[:, points.successors])

    smooth, pilot = _model(following(rules), points, behaviour.columns, *options)
    penalties = smooth.penalties_for(problem.own(pilot.targets))
    flow = Flow(problem, smooth, penalties, np.maximum(logged, 1e-12), largest)
    occupancy = flow.of(rules)

    solved, parts, count = [], [], folds.max() + 1
    for fold, refit in enumerate(refits(policy, problem, folds) if cross_fit else [None] * count):
        own = rules if refit is None else rules_of(refit, points, problem.horizon)
        is_same = refit is None or np.array_equal(own.table, rules.table)
        solved.append(smooth.solve(following(own), penalties, folds == fold, pilot.coef))
        parts.append(_terms(flow, solved[-1].coef, own, occupancy if is_same else flow.of(own)))
    by_fold = _Terms(*map(np.array, zip(*parts, strict=True)))
    corrections, residuals, weights, ratios = (x[folds, rows] for x in by_fold[1:])

    episodes = len(log.first_rows)
    direct = np.full(episodes, by_fold.starts.mean())
    if starts is None:
        direct = by_fold.starts[folds[log.first_rows], np.arange(episodes)]
    returns = direct + episodes * np.bincount(log.episodes, corrections)
    sampled = _importance_sampling(problem, ratios) if starts is None else np.nan
    sizes, skews = np.zeros((2, len(rows)))
    for stage in range(problem.blocks):
        own_rows = points.at(stage)[0]
        sizes[own_rows], skews[own_rows] = _moments(residuals[own_rows])

    columns = smooth.lines[: len(smooth.lines) - smooth.faint]
    lost = doubts.uncovered_visits(points, columns, rules, occupancy.visits, largest * chances)
    error = _ERROR_OF_A_GUESS * pilot.targets.std(axis=1).max()
    allowances = {
        doubts.OVERLAP: min(lost * error, np.ptp(problem.bounds[0])),
        doubts.MISFIT: doubts.misfit(points, columns, problem.groups, residuals, rules, occupancy),
    }
    headroom = 0.0
    if cross_fit:  # the fit is likely worth more than its refits, and less than its own log says
        flattered = _terms(flow, pilot.coef, rules, occupancy)
        headroom = max(0, flattered.starts.mean() + flattered.corrections.sum() - returns.mean())
    mean_coef = np.mean([x.coef for x in solved], axis=0)
    q = as_fit(problem, smooth.fields(mean_coef), solved[0].outcome, {}, stacklevel=5)
    return Value(
        mean=float(returns.mean()),
        estimates=_by_method(direct.mean(), sampled, returns.mean()),
        influences=(returns - returns.mean()) / episodes,
        shocks=weights * sizes,
        skews=skews,
        allowances={reason: float(x) for reason, x in allowances.items() if x > 1e-9 * error},
        inflation=_SHARED_LUCK if cross_fit else 1.0,
        margins=(0.0, float(headroom)),
        uncovered=min(1.0, lost / max(occupancy.visits.sum(), 1.0)),
        settings={
            "stages": q.settings["stages"],
            "propensities": "estimated" if log.propensities is None else "logged",
            "converged": q.settings["converged"],
        },
        q=q,
    )


def _model(
    problem: Problem, points: Points, confounders: np.ndarray, basis: str, regressor: Any, lam: Any
) -> tuple[Smooth, Curved]:
    """The terms of Q, and a first solution on them. A column that is left out biases a value."""
    log, dim = problem.log, len(problem.log.features)
    curved = state_columns(log, problem.groups) if basis == "auto" else np.zeros(0, int)
    straight, spare = curved[:0], np.arange(dim)
    if dim > _FEW_COLUMNS or regressor is not None or lam is not None:
        straight, spare = solve(problem, *choose_regressor(problem, regressor, lam)).kept, spare[:0]
    for _ in range(_ROUNDS):
        lines = joined(curved, straight, confounders)
        bent = joined(curved, confounders)[: max(4, len(curved))] if basis == "auto" else curved[:0]
        every = joined(lines, spare)
        faint = len(every) - len(lines)
        smooth = Smooth(points, problem.blocks, every, basis_on(log, bent, problem.blocks), faint)
        pilot = smooth.solve(problem, FIRST_PENALTIES)
        stages = np.minimum(points.own_stages[: len(log.actions)], len(pilot.coef) - 1)
        fitted = np.sum(smooth.terms[: len(stages)] * pilot.coef[stages, log.actions], axis=1)
        residuals = by_group(problem.own(pilot.targets) - fitted, problem.groups)
        if not len(more := predictors(log.states, residuals, bent if basis == "auto" else lines)):
            break
        curved = joined(curved, more)
    return smooth, pilot


def _terms(flow: Flow, coef: np.ndarray, rules: Rules, occupancy: Occupancy) -> _Terms:
    problem, points, log = flow.problem, flow.points, flow.problem.log
    corrections, residuals, shares, ratios = np.zeros((4, len(log.rewards)))
    following, steps = np.zeros(len(points)), log.steps
    for stage in reversed(range(len(coef))):
        (rows, here), chances = points.at(stage), rules.at(stage)
        q, values = np.zeros((len(points), problem.actions)), np.zeros(len(points))
        q[here] = flow.terms[here] @ coef[stage].T
        values[here] = np.sum(chances[here, :-1] * q[here], axis=1)
        values += chances[:, -1] * problem.bounds[stage, 0]
        onward = (following if problem.horizon else values)[points.successors] * ~log.terminated
        errors = log.rewards + problem.discount * onward - q[np.arange(len(steps)), log.actions]
        corrections += occupancy.weights[stage] * errors
        share = max(occupancy.visits[stage].sum(), 1e-9)
        residuals[rows], shares[rows] = residuals[rows] + share * errors[rows], shares[rows] + share
        own = np.flatnonzero((steps == stage) | (problem.horizon is None))
        ratios[own], following = flow.ratios(chances[own], own), values
    residuals /= np.maximum(shares, 1e-300)
    return _Terms(values[points.starts], corrections, residuals, occupancy.weights.sum(0), ratios)


def _importance_sampling(problem: Problem, ratios: np.ndarray) -> float:
    """Weighted, and per decision. It counts only the steps that some episode follows it to."""
    log, steps, total = problem.log, problem.log.steps, 0.0
    products, is_ended = np.ones(len(log.first_rows)), np.zeros(len(log.first_rows), bool)
    by_step = np.split(np.argsort(steps, kind="stable"), np.cumsum(np.bincount(steps))[:-1])
    for step, rows in enumerate(by_step[: problem.horizon]):
        products[log.episodes[rows]] *= ratios[rows]
        mass = products[is_ended].sum() + products[log.episodes[rows]].sum()
        if not mass > 0:
            return total if step else np.nan
        products /= mass
        total += problem.discount**step * (products[log.episodes[rows]] @ log.rewards[rows])
        is_ended[log.episodes[rows]] = log.terminated[rows]
    return total


def _moments(values: np.ndarray) -> tuple[float, float]:
    """The standard deviation and the skewness."""
    size = float(values.std())
    return size, float(np.mean(((values - values.mean()) / (size or 1)) ** 3))


def _by_method(direct: float, sampled: float, robust: float) -> dict[str, float]:
    return {"direct": direct, "weighted importance sampling": sampled, "doubly robust": robust}


def _warn(uncovered: float, episodes: int) -> None:
    if uncovered > _MOST_UNCOVERED:
        warnings.warn(
            f"the log hardly covers {uncovered:.0%} of the policy's choices, so the value is an "
            "extrapolation, and its interval was widened. Actions that were never logged count as "
            "the worst outcome",
            CoverageWarning,
            stacklevel=3,
        )
    if episodes < _FEWEST_EPISODES:
        warnings.warn(
            f"an interval needs at least {_FEWEST_EPISODES} episodes, and the log has {episodes}. "
            "Label stretches of a long one as episodes, and give `start`",
            stacklevel=3,
        )
