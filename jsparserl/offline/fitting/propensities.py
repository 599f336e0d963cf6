"""Estimating the policy that wrote a log, from all the columns that it seems to have read."""

import math
from typing import Any

import numpy as np
from scipy.optimize import minimize

from jsparserl.offline.behaviour import Behaviour, within
from jsparserl.offline.fitting.points import Points
from jsparserl.offline.fitting.relevance import basis_on, predictors

_ROUNDS, _STEPS = 3, 25
_MISSED = 12  # rows that would have had the action, before its absence is taken for a rule
_LEAST_RIDGE, _MOST_RIDGE = 0.02, 1000.0


def least_propensity(rows: float, actions: int) -> float:
    """Below it, the log all but never shows an action. More rows can speak for rarer ones."""
    return min(1 / math.sqrt(rows), 0.25 / actions)


def estimate(points: Points, stages: int) -> Behaviour:
    """A model for each stage that has its own rows, or one for all."""
    log, rows = points.log, [points.at(stage)[0] for stage in range(stages)]
    taken: Any = log.actions[:, None] == np.arange(len(log.labels))[None]
    available = points.available[: len(taken)]

    logits = [_logits(taken[own, :0], taken[own], available[own]) for own in rows]
    plain = Behaviour(np.array(logits), None)
    surprises: Any = taken - at_points(plain, points)[: len(taken)]
    if 1 < stages <= 4:  # a column's effect may turn round from one stage to the next
        steps = points.own_stages[: len(taken), None]
        surprises = np.hstack([surprises, *(surprises * (steps == x) for x in range(stages))])
    basis = basis_on(log, predictors(log.states, surprises), stages)
    if basis is None:
        return plain
    chosen, logits = log.states[:, basis.columns] * (basis.columns >= 0)[None], []
    limits = np.array([_limits(chosen[own], taken[own], available[own]) for own in rows])
    for own, ends in zip(rows, limits, strict=True):
        possible = available[own] & within(chosen[own], ends)
        logits.append(_logits(basis.at(chosen[own]), taken[own], possible))
    return Behaviour(np.array(logits), basis, limits)


def _limits(chosen: np.ndarray, taken: np.ndarray, available: np.ndarray) -> np.ndarray:
    """[2, A, K]: the last values with which an action occurs, if many rows lie beyond them."""
    limits = np.full((2, taken.shape[1], chosen.shape[1]), np.inf)
    units = 10 ** np.floor(np.log10(np.ptp(chosen, axis=0) + 1e-30) - 3)  # so that none is a cell
    for action in np.flatnonzero(taken.any(axis=0)):
        for side, sign in enumerate((-1, 1)):
            last = np.max(sign * chosen[taken[:, action]], axis=0)
            is_beyond = sign * chosen[available[:, action]] > last
            share = taken[:, action].sum() / len(is_beyond)
            rounded = (np.floor(last / units) + 1.5) * units
            limits[side, action] = np.where(
                share * is_beyond.sum(axis=0) > _MISSED, rounded, np.inf
            )
    return limits * np.array([-1, 1])[:, None, None]


def at_points(behaviour: Behaviour, points: Points) -> np.ndarray:
    """μ[P, A]."""
    chosen = points.states(behaviour.basis.columns if behaviour.basis else [])
    return points.by_stage(behaviour.probabilities, chosen, points.available)


def _logits(terms: Any, taken: np.ndarray, available: np.ndarray) -> np.ndarray:
    """[A, 1 + m], with a ridge for each action that follows its evidence (MacKay, 1992)."""
    counts, chances = taken.sum(axis=0), np.maximum(available.sum(axis=0), 1)
    shares = (counts + 1e-3) / (chances + 2e-3)
    if not terms.size and available.all():
        return np.log(shares)[:, None]
    centres = terms.mean(axis=0, dtype=float)
    sizes, axes = np.linalg.eigh((terms - centres).T @ (terms - centres))
    live = sizes > 1e-2
    design = np.column_stack([np.ones(len(terms)), (terms - centres) @ axes[:, live]])
    # About the curvature of each coefficient, in whose units the search runs.
    curvatures = np.outer(shares * (1 - shares), np.append(len(terms), sizes[live]))
    design, observed = design.T.astype(np.float32, order="C"), taken.T @ design
    barred = np.where(available.T, 0, -1e4).astype(np.float32, order="C")
    coef, ridges = np.zeros(curvatures.shape), np.ones(curvatures.shape)
    coef[:, 0], ridges[:, 0] = np.log(shares), 1e-3

    def loss(steps: np.ndarray, units: np.ndarray) -> tuple[float, np.ndarray]:
        trial = steps.reshape(coef.shape) * units
        scores = trial.astype(np.float32) @ design + barred
        highest = scores.max(axis=0)
        totals = np.exp(scores - highest, out=scores).sum(axis=0)
        value = np.sum(np.log(totals) + highest, dtype=float) - np.sum(trial * observed)
        gradient = (scores / totals) @ design.T - observed + ridges * trial
        return value + np.sum(ridges * trial**2) / 2, (gradient * units).ravel()

    for _ in range(_ROUNDS):
        units, options = (curvatures + ridges) ** -0.5, {"maxfun": _STEPS, "gtol": 0.02}
        found = minimize(loss, (coef / units).ravel(), (units,), "L-BFGS-B", True, options=options)
        coef = found.x.reshape(coef.shape) * units
        freedom = np.sum((curvatures / (curvatures + ridges))[:, 1:], axis=1)
        ridge = freedom / np.maximum(np.sum(coef[:, 1:] ** 2, axis=1), 1e-9)
        ridges[:, 1:] = np.clip(ridge, _LEAST_RIDGE, _MOST_RIDGE)[:, None]
    slopes = coef[:, 1:] @ axes[:, live].T
    return np.column_stack([coef[:, 0] - slopes @ centres, slopes])
