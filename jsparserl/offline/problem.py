"""A log with its discount or horizon, laid out for the compiled loop on some of its columns."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from jsparserl.common import checks
from jsparserl.common.compilation.stages import call_cached
from jsparserl.common.pytree import in_float64
from jsparserl.core.data.transitions import Transitions
from jsparserl.offline.iteration import TOLERANCE, Outcome, Task, iterate
from jsparserl.offline.log import Log
from jsparserl.regressors.base import Regressor

MAX_HORIZON = 10_000


class Solved(NamedTuple):
    """An outcome in the log's own rows, columns and units."""

    weights: np.ndarray  # [stages, A, p]
    intercepts: np.ndarray  # [stages, A]
    targets: np.ndarray  # [stages, n]
    residuals: np.ndarray  # [stages, n]: before any refit
    outcome: Outcome

    @property
    def kept(self) -> np.ndarray:
        """The columns that have a weight."""
        return np.flatnonzero(self.weights.any(axis=(0, 1)))


@dataclasses.dataclass(frozen=True)
class Problem:
    """V is needed at the log's n next states, and then at `starts`."""

    log: Log
    discount: float
    horizon: int | None
    starts: np.ndarray  # [s, p]
    counts: np.ndarray  # [n]: how often each row counts
    rules: np.ndarray | None = None  # [stages or 1, n + s, A + 1]
    penalties: np.ndarray | None = None  # [n + s, A]
    tolerance: float = TOLERANCE

    @classmethod
    def of(cls, log: Log, discount: Any, horizon: Any) -> "Problem":
        """Checks the arguments."""
        if not isinstance(log, Log):
            raise ValueError(
                f"expected a log from `load` or `from_arrays`, got {type(log).__name__}"
            )
        if horizon is None and discount in (None, 1):
            raise ValueError("give a `discount` below 1, such as 0.9, or a `horizon`")
        discount = checks.number("discount", 1 if discount is None else discount, least=0, most=1)
        if horizon is not None:
            horizon = checks.count("horizon", horizon, most=MAX_HORIZON)
            rows, dim = log.states.shape
            needed = horizon * (40 * rows + (rows + 24 * dim) * len(log.labels))
            checks.fits_memory(f"a horizon of {horizon}", needed, "Use a discount alone.")
        return cls(log, discount, horizon, log.states[:0], np.ones(len(log.rewards)))

    def padded(self, counts: np.ndarray) -> np.ndarray:
        """Counts [..., n], with 0 for the rows that let similar logs share a compilation."""
        rows = len(self.log.rewards)
        return np.pad(counts, [(0, 0)] * (counts.ndim - 1) + [(0, rounded_up(rows) - rows)])

    def task(self, columns: np.ndarray, width: int, steps: float = math.inf) -> Task:
        """The loop's input on these columns, padded to `width` and measured from their means."""
        log, rows, starts = self.log, len(self.log.rewards), len(self.starts)
        checks.fits_memory("the fit", 96 * rows * width, "Use fewer columns.")
        sources, extra = (np.arange(rounded_up(count)) % (count or 1) for count in (rows, starts))
        order, origin = np.concatenate([sources, rows + extra]), self._origin(columns)

        def chosen(states: np.ndarray, places: np.ndarray) -> np.ndarray:
            values = np.take(states, columns, axis=1)[places] - origin
            return np.pad(values, [(0, 0), (0, width - len(columns))])

        batch = Transitions(
            states=chosen(log.states, sources),
            actions=log.actions[sources].astype(np.int32),
            next_states=chosen(log.next_states, sources),
            counts=self.padded(self.counts),
            rewards=log.rewards[sources],
            discounts=self.discount * ~log.terminated[sources],
        )
        return Task(
            batch,
            starts=chosen(self.starts, extra),
            bounds=self._bounds(),
            rules=None if self.rules is None else self.rules[:, order],
            penalties=np.zeros((len(order), len(log.labels)))
            if self.penalties is None
            else self.penalties[order],
            discount=np.asarray(self.discount),
            tolerance=np.asarray(self.tolerance),
            max_steps=np.asarray(self.horizon or min(20_000, int(100 + 50 / (1 - self.discount)))),
            horizon=self.horizon,
            steps=steps,
        )

    def guess(self, earlier: Solved | None, columns: np.ndarray, width: int) -> np.ndarray:
        """An earlier solution's Q as the loop's weights on these columns."""
        weights = np.zeros((len(self.log.labels), 1 + width))
        if earlier:
            weights[:, 1 : 1 + len(columns)] = own = earlier.weights[0][:, columns]
            weights[:, 0] = earlier.intercepts[0] + own @ self._origin(columns)
        return weights.ravel()

    def solve(
        self,
        regressor: Regressor,
        columns: np.ndarray,
        width: int,
        earlier: Solved | None = None,
        steps: float = math.inf,
    ) -> Solved:
        """Iterates on these columns, in float64, from an `earlier` solution if there is one."""
        log, task, size = self.log, self.task(columns, width, steps), len(self.log.rewards)
        guess = self.guess(earlier, columns, width)
        outcome = in_float64(call_cached, iterate, task, regressor, guess)
        coef, shrunk = (x.reshape(len(x), -1, 1 + width) for x in (outcome.weights, outcome.shrunk))
        targets, states = outcome.targets[:, :size], task.batch.states[:size]
        residuals = targets - [np.einsum("nk,nk->n", states, x[log.actions, 1:]) for x in shrunk]
        counts = np.maximum(np.bincount(log.actions, self.counts), 1)
        residuals -= [
            (np.bincount(log.actions, x * self.counts) / counts)[log.actions] for x in residuals
        ]
        weights = np.zeros((*coef.shape[:2], len(log.features)))
        weights[..., columns] = coef[..., 1 : 1 + len(columns)]
        intercepts = coef[..., 0] - weights[..., columns] @ self._origin(columns)
        return Solved(weights, intercepts, targets, residuals, outcome)

    def _origin(self, columns: np.ndarray) -> np.ndarray:
        return np.take(self.log.states, columns, axis=1).mean(0, float)

    def _bounds(self) -> np.ndarray:
        """From the rewards that were seen. Those of terminated steps come at most once."""
        rewards, ends = self.log.rewards, self.log.terminated
        if self.horizon:
            steps = np.cumsum(self.discount ** np.arange(self.horizon))[::-1]
        else:
            steps = np.array([1 / (1 - self.discount)])
        often, once = (
            np.array([x.min(initial=0), x.max(initial=0)]) for x in (rewards[~ends], rewards[ends])
        )
        return np.outer(steps, often) + once


def rounded_up(count: int) -> int:
    """To one of four sizes for each doubling."""
    unit = 2 ** max(0, count.bit_length() - 3)
    return -(-count // unit) * unit
