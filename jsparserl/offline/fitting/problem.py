"""A log with its discount or horizon, laid out for the compiled loop."""

import dataclasses
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jsparserl.common import checks
from jsparserl.common.compilation.stages import call_cached
from jsparserl.common.pytree import in_float64
from jsparserl.core.data.transitions import Transitions
from jsparserl.offline.averages import group_means
from jsparserl.offline.fitting.iteration import TOLERANCE, Outcome, Task, iterate
from jsparserl.offline.fitting.stages import count_stages
from jsparserl.offline.log import Log
from jsparserl.regressors.base import Regressor

MAX_HORIZON = 10_000
FOLDS = 5


class Solved(NamedTuple):
    """An outcome in the log's own rows, columns and units."""

    weights: np.ndarray  # [stages, A, p]
    intercepts: np.ndarray  # [stages, A]
    targets: np.ndarray  # [stages, n]
    residuals: np.ndarray  # [stages, n]: before any refit
    outcome: Outcome
    columns: np.ndarray  # those that the loop ran on
    method: Any  # and its regressor

    @property
    def kept(self) -> np.ndarray:
        """The columns that have a weight."""
        return np.flatnonzero(self.weights.any(axis=(0, 1)))

    def fields(self) -> dict[str, Any]:
        """Those of a `Fit`."""
        return {"weights": self.weights, "intercepts": self.intercepts}


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """What is to be earned, and which rows count."""

    log: Log  # with `level` taken off its rewards
    discount: float
    horizon: int | None
    counts: np.ndarray  # [n]: how often each row counts
    stages: np.ndarray | None = None  # as in `Task`, like the next two
    rules: np.ndarray | None = None
    penalties: np.ndarray | None = None
    level: float = 0.0
    tolerance: float = TOLERANCE

    @classmethod
    def of(cls, log: Log, discount: Any, horizon: Any, stages: Any = False) -> "Problem":
        """Checks the arguments."""
        if not isinstance(log, Log):
            raise ValueError(
                f"expected a log from `load` or `from_arrays`, got {type(log).__name__}"
            )
        if horizon is None and discount in (None, 1):
            if not log.terminated.all():
                raise ValueError("give a `discount` below 1, such as 0.9, or a `horizon`")
            horizon = 1
        discount = checks.number("discount", 1 if discount is None else discount, least=0, most=1)
        if horizon is not None:
            horizon = checks.count("horizon", horizon, most=MAX_HORIZON)
            rows, dim = log.states.shape
            needed = horizon * (40 * rows + (rows + 24 * dim) * len(log.labels))
            checks.fits_memory(f"a horizon of {horizon}", needed, "Use a discount alone.")
        own = count_stages(log, horizon, stages)
        # Where nothing terminates, a constant in the rewards is earned for sure. It would only
        # slow the iteration down, and loosen its tolerance.
        level = 0.0 if log.terminated.any() else float(log.rewards.mean())
        log = dataclasses.replace(log, rewards=log.rewards - level)
        steps = log.steps if own else None
        return cls(log, discount, own or horizon, np.ones(len(log.rewards)), steps, level=level)

    @property
    def actions(self) -> int:
        """A."""
        return len(self.log.labels)

    @property
    def blocks(self) -> int:
        """The number of stages with rows of their own, or 1."""
        return 1 if self.stages is None else self.horizon or 1

    @property
    def groups(self) -> np.ndarray:
        """Each row's action, told apart by its stage if that has its own weights, [n]."""
        stages = 0 if self.stages is None else np.minimum(self.stages, self.blocks)
        return stages * self.actions + self.log.actions

    @property
    def reaches(self) -> np.ndarray:
        """The discounted number of steps from each stage on, [stages]."""
        if self.horizon:
            return np.cumsum(self.discount ** np.arange(self.horizon))[::-1]
        return np.array([1 / (1 - self.discount)])

    @cached_property
    def bounds(self) -> np.ndarray:
        """On V, [stages, 2], from the rewards that were seen. An ending's comes at most once."""
        rewards, ends = self.log.rewards, self.log.terminated
        often, once = (
            np.array([x.min(initial=0), x.max(initial=0)]) for x in (rewards[~ends], rewards[ends])
        )
        return np.outer(self.reaches, often) + once

    def without(self, rows: np.ndarray) -> "Problem":
        """The same problem, in which the marked rows do not count."""
        return dataclasses.replace(self, counts=1.0 * ~rows)

    def counts_at(self, stage: int) -> np.ndarray:
        """How often each row counts for one stage, [n]."""
        return self.counts if self.stages is None else self.counts * (self.stages == stage)

    def own(self, table: np.ndarray) -> np.ndarray:
        """From [stages, n], each row's entry at its own stage, or else at the first."""
        if self.stages is None:
            return table[0]
        return table[np.minimum(self.stages, len(table) - 1), np.arange(len(self.stages))]

    def folds(self, random: np.random.Generator, count: int = FOLDS) -> np.ndarray:
        """Each row's, [n]. Episodes stay whole, unless they are too few."""
        episodes = self.log.episodes
        units = episodes if episodes.max() >= 2 * FOLDS - 1 else np.arange(len(episodes))
        return random.permutation(units.max() + 1)[units] % count

    def task(self, states: np.ndarray, next_states: Any, steps: float = math.inf) -> Task:
        """The loop's input, padded to the length of `states`, which similar logs share."""
        log, size = self.log, len(states)
        sources = np.arange(size) % len(log.rewards)
        batch = Transitions(
            states=states,
            actions=log.actions[sources].astype(np.int32),
            next_states=next_states,
            counts=np.pad(self.counts, (0, size - len(self.counts))),
            rewards=log.rewards[sources],
            discounts=self.discount * ~log.terminated[sources],
        )
        return Task(
            batch,
            stages=None if self.stages is None else self.stages[sources],
            bounds=self.bounds,
            rules=None if self.rules is None else self.rules[:, sources],
            penalties=np.zeros((size, self.actions))
            if self.penalties is None
            else self.penalties[sources],
            discount=np.asarray(self.discount),
            tolerance=np.asarray(self.tolerance),
            max_steps=np.asarray(self.horizon or min(20_000, int(100 + 50 / (1 - self.discount)))),
            horizon=self.horizon,
            steps=steps,
        )

    def solve(
        self,
        regressor: Regressor,
        columns: np.ndarray,
        width: int,
        earlier: Solved | None = None,
        steps: float = math.inf,
    ) -> Solved:
        """Iterates on these columns, padded to `width`, from any `earlier` solution, in float64."""
        log, size = self.log, len(self.log.rewards)
        checks.fits_memory("the fit", 96 * size * width, "Use fewer columns.")
        origin = np.take(log.states, columns, axis=1).mean(0, float)
        states, following = np.zeros((2, rounded_up(size), width))
        for padded, given in (states, log.states), (following, log.next_states):
            padded[:size, : len(columns)] = np.take(given, columns, axis=1) - origin
            padded[size:] = padded[0]
        guess = np.zeros((self.actions, 1 + width))
        if earlier:
            guess[:, 1 : 1 + len(columns)] = own = earlier.weights[0][:, columns]
            guess[:, 0] = earlier.intercepts[0] + own @ origin
        task = self.task(states, following, steps)
        outcome = in_float64(call_cached, iterate, task, regressor, guess.ravel())

        coef, shrunk = (x.reshape(len(x), -1, 1 + width) for x in (outcome.weights, outcome.shrunk))
        targets = outcome.targets[:, :size]
        residuals = np.array(targets)
        for stage, (left, slopes) in enumerate(zip(residuals, shrunk[..., 1:], strict=True)):
            left -= np.einsum("nk,nk->n", states[:size], slopes[log.actions])
            left -= group_means(left, log.actions, self.counts_at(stage))
        weights = np.zeros((*coef.shape[:2], len(log.features)))
        weights[..., columns] = coef[..., 1 : 1 + len(columns)]
        intercepts = coef[..., 0] - weights[..., columns] @ origin
        return Solved(weights, intercepts, targets, residuals, outcome, columns, regressor)


def rounded_up(count: int) -> int:
    """To one of four sizes for each doubling."""
    unit = 2 ** max(0, count.bit_length() - 3)
    return -(-count // unit) * unit
