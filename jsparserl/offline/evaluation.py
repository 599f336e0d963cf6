"""`evaluate`: fitted Q-evaluation (Le, Voloshin and Yue, 2019), bootstrapped over episodes."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np
from scipy.special import stdtrit

from jsparserl.common import checks
from jsparserl.common.arrays import distribution, real_array
from jsparserl.common.compilation.stages import call_cached
from jsparserl.common.pytree import Array, in_float64
from jsparserl.common.tables import text_table
from jsparserl.offline.coverage import uncovered_share
from jsparserl.offline.fit import Fit, greedy
from jsparserl.offline.iteration import Task, iterate
from jsparserl.offline.learning import MANY_STEPS, as_fit, choose_regressor, on_all_columns, solve
from jsparserl.offline.log import Log
from jsparserl.offline.problem import Problem
from jsparserl.offline.selection import refit_after
from jsparserl.offline.states import encode, realign
from jsparserl.regressors.base import Regressor
from jsparserl.regressors.sparse import L1Penalised

_MOST_UNCOVERED = 0.1
_FEWEST_EPISODES = 10
_BATCH_NUMBERS = 4e6
# The iteration's own error, in rough standard errors. A resample that stopped sooner would stay
# too near the estimate that it starts from, and narrow the interval.
_PRECISION = 0.01


class CoverageWarning(UserWarning):
    """The log hardly shows what the policy does, so its value is an extrapolation."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A policy's estimated return from the start states."""

    mean: float
    resampled: np.ndarray  # [resamples]: the estimate on each resample of the episodes
    uncovered: float  # the share of the policy's choices that the log hardly covers
    q: Fit  # the policy's Q function

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Student's interval with the bootstrap's standard error. It leaves out any bias."""
        level = checks.number("level", level, least=0, most=1, strict=True)
        episodes = self.q.settings["episodes"]
        if episodes < 2 or len(self.resampled) < 2:
            return np.nan, np.nan
        error = self.resampled.std(ddof=1) * np.sqrt(episodes / (episodes - 1))
        half = float(error * stdtrit(episodes - 1, (1 + level) / 2))
        return self.mean - half, self.mean + half

    def summary(self) -> dict[str, Any]:
        """The estimate, its 95% interval and the settings, as JSON values."""
        interval = [None if np.isnan(end) else end for end in self.interval()]
        headline = {"mean": self.mean, "interval": interval, "uncovered": self.uncovered}
        return headline | self.q.settings | {"selected": self.q.selected}

    def __repr__(self) -> str:
        rows = {
            "value": f"{self.mean:.5g}",
            "95% interval": "{:.5g} to {:.5g}".format(*self.interval()),
            "poorly covered": f"{self.uncovered:.0%} of the policy's choices",
            "features used": f"{len(self.q.selected):,} of {len(self.q.features):,}",
        }
        return text_table(rows | {name: x for name, x in self.q.settings.items() if x is not None})


def evaluate(
    log: Log,
    policy: Any,
    discount: float | None = None,
    horizon: int | None = None,
    *,
    start: Any = None,
    lam: Any = None,
    regressor: Any = "lasso",
    resamples: int = 200,
    seed: int = 0,
) -> Value:
    """Estimates a policy's value from a log that another policy may have written.

    The Lasso's shrinkage would bias a value, so it only selects the features. Least squares on
    those gives the estimate, and is repeated on each resample. Other regressors are used as given.

    Args:
        log: best, other episodes than those that the policy was fitted on.
        policy: a `Fit`, "uniform", or a function from states [n, p] to probabilities [n, A], with
            the actions in the order of `log.labels`.
        discount: γ. If neither it nor the horizon is given, a fit's own apply.
        horizon: the number of steps that count.
        start: the states to start from, [s, p] or a DataFrame; by default each episode's first.
        lam: as for `fitted_q`.
        regressor: as for `fitted_q`.
        resamples: of the episodes, for the interval; 0 skips it.
        seed: of those resamples.

    Returns:
        A `Value`, with `.mean` and `.interval()`.
    """
    if isinstance(policy, Fit) and discount is None and horizon is None:
        discount, horizon = policy.settings["discount"], policy.settings["horizon"]
    problem = Problem.of(log, discount, horizon)
    resamples = checks.count("resamples", resamples, least=0, most=10**5)
    random = np.random.default_rng(checks.count("seed", seed, least=0))
    (rows, dim), episodes = log.states.shape, len(log.first_rows)
    if start is None and episodes == rows and not log.terminated.all():
        warnings.warn(
            "every transition is an episode of its own, so the value is a mean over all the logged "
            "states. Name the episodes, or give the states to `start` from",
            stacklevel=2,
        )
    starts = (
        log.states[log.first_rows] if start is None else encode(start, log.features, np.arange(dim))
    )
    rules = np.concatenate([_rules(problem, policy, x) for x in (log.next_states, starts)], axis=1)
    problem = dataclasses.replace(problem, starts=starts, rules=rules)

    regressor, multiple = choose_regressor(problem, regressor, lam)
    rough, problem = problem, dataclasses.replace(problem, tolerance=_PRECISION / np.sqrt(rows))
    method: Regressor
    if isinstance(regressor, L1Penalised):
        selected = solve(rough, regressor, multiple)
        method, columns, width = refit_after(log, selected)
        solved = problem.solve(method, columns, width, selected)
    else:
        method = on_all_columns(problem, regressor.prepare(problem.horizon or 1))
        solved, columns, width = solve(problem, regressor, multiple), np.arange(dim), dim
    q = as_fit(problem, solved, regressor, multiple)

    task = problem.task(
        columns, width, np.inf if isinstance(regressor, L1Penalised) else MANY_STEPS
    )
    guess, at_starts = problem.guess(solved, columns, width), slice(len(starts))
    batch = int(np.clip(_BATCH_NUMBERS / rows / max(len(log.labels), width / 8), 1, 25))
    estimates: list[float] = []
    while len(estimates) < resamples:
        draws = random.multinomial(episodes, np.full(episodes, 1 / episodes), batch).astype(float)
        counts = problem.padded(draws[:, log.episodes])
        arguments = task, method, guess, counts
        values = in_float64(call_cached, _resample, *arguments)[:, at_starts]
        estimates.extend(np.average(values, axis=1, weights=draws if start is None else None))

    rule = _rules(problem, policy, log.states)
    rule = np.mean([x / x.sum(axis=1, keepdims=True) for x in rule[:: -(-len(rule) // 5)]], axis=0)
    first_rule = rules[0, rows:] / rules[0, rows:].sum(axis=1, keepdims=True)
    uncovered = uncovered_share(log, solved.kept, rule[:, :-1], starts, first_rule[:, :-1])
    _warn(uncovered, bool(rules[..., -1].any()), episodes if resamples else _FEWEST_EPISODES)
    mean = float(solved.outcome.values[at_starts].mean())
    return Value(mean, np.array(estimates[:resamples]), uncovered, q)


@jax.jit
def _resample(task: Task, method: Regressor, guess: Array, counts: Array) -> Array:
    """V at the starts for each resample. They differ only in the rows' counts."""

    def values(counts: Array) -> Array:
        return iterate(task.replace(batch=task.batch.replace(counts=counts)), method, guess).values

    return jax.vmap(values)(counts)


def _rules(problem: Problem, policy: Any, states: np.ndarray) -> np.ndarray:
    """[stages or 1, n, A + 1], as `Backup.rules`."""
    labels = problem.log.labels
    if isinstance(policy, Fit):
        own = policy.settings["horizon"]
        if own and not (problem.horizon and problem.horizon <= own):
            raise ValueError(f"this fit acts for {own} steps: give a horizon of at most {own}")
        states = realign(states, problem.log.features, policy.features, policy._needed)
        stages = range(problem.horizon if own and problem.horizon else 1)
        choices, rules = (
            policy.labels,
            np.array([greedy(q) > 0 for q in policy._q_values(states, stages)]),
        )
    elif isinstance(policy, str) and policy == "uniform":
        choices, rules = labels, np.ones((1, len(states), len(labels)), bool)
    elif callable(policy):
        rule = real_array("policy(states)", policy(states))
        # Actions that are numbered from 0 may go on past those that were logged.
        numbered = labels.dtype.kind in "iu" and 0 == labels[0] <= labels[-1] < rule.shape[-1]
        choices = np.arange(rule.shape[-1]) if numbered else labels
        if rule.shape != (len(states), len(choices)):
            raise ValueError(
                f"policy(states) must be probabilities [n, A] = {[len(states), len(labels)]}, "
                f"got {list(rule.shape)}"
            )
        rules = np.asarray(distribution("policy(states)", rule))[None]
    else:
        raise ValueError(f"policy must be a fit, a function or 'uniform', got {policy!r}")
    same = np.array(
        [[a == b or str(a) == str(b) for b in labels.tolist()] for a in choices.tolist()]
    )
    if not same.any():
        raise ValueError(f"the policy's actions {choices} are not the log's {labels}")
    unlogged = rules[..., ~same.any(axis=1)].sum(axis=-1, keepdims=True, dtype=rules.dtype)
    return np.concatenate([rules[..., same.argmax(axis=0)] * same.any(axis=0), unlogged], axis=-1)


def _warn(uncovered: float, unlogged: bool, episodes: int) -> None:
    if uncovered > _MOST_UNCOVERED or unlogged:
        warnings.warn(
            f"the log hardly covers {uncovered:.0%} of the policy's choices, so the value and its "
            "interval may be far off."
            + " Actions that were never logged count as the worst outcome." * unlogged
            + " Log those actions, or fit with `pessimism`",
            CoverageWarning,
            stacklevel=3,
        )
    if episodes < _FEWEST_EPISODES:
        warnings.warn(
            f"an interval needs at least {_FEWEST_EPISODES} episodes, and the log has {episodes}. "
            "Label stretches of a long one as episodes, and give `start`",
            stacklevel=3,
        )
