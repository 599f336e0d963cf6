"""A log with its discount or horizon, laid out for the compiled loop on some of its columns."""

import dataclasses
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jsparserl.common import checks
from jsparserl.common.compilation.parts import call_cached
from jsparserl.common.pytree import in_float64
from jsparserl.offline.iteration import TOLERANCE, Backup, Method, Outcome, iterate
from jsparserl.offline.log import Log
from jsparserl.offline.regressions import Rows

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

    @cached_property
    def layout(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's place among the blocks, the row in each place, and each block's action.

        Padding repeats row 0. Sizes are rounded up, so that similar logs share a compilation.
        """
        actions, counts = self.log.actions, np.bincount(self.log.actions)
        size = 2 ** max(3, int(math.log2(len(actions) / len(counts) / 8)))
        blocks = rounded_up(len(actions) // size + len(counts))
        owned = -(-counts // size)
        shifts = size * (np.cumsum(owned) - owned) - (np.cumsum(counts) - counts)
        places = np.argsort(np.argsort(actions, kind="stable")) + shifts[actions]
        sources = np.zeros(blocks * size, int)
        sources[places] = np.arange(len(actions))
        return places, sources.reshape(blocks, size), actions[sources[::size]]

    def spread(self, counts: np.ndarray) -> np.ndarray:
        """Counts [..., n] as [..., blocks, size], with 0 for the padding."""
        places, sources, _ = self.layout
        return counts[..., sources] * (places[sources].ravel() == np.arange(sources.size)).reshape(
            sources.shape
        )

    def arrays(self, columns: np.ndarray, width: int) -> tuple[Rows, Backup, np.ndarray]:
        """The loop's input on these columns, padded to `width`, and the origin that they have."""
        log, (_, sources, owners) = self.log, self.layout
        rows, actions, starts = len(log.rewards), len(log.labels), len(self.starts)
        checks.fits_memory("the fit", 64 * sources.size * width, "Use fewer columns.")
        order = np.concatenate(
            [sources.ravel(), rows + np.arange(rounded_up(starts)) % (starts or 1)]
        )
        states, following = (np.take(x, columns, axis=1) for x in (log.states, log.next_states))
        following, origin = (
            np.concatenate([following, self.starts[:, columns]]),
            states.mean(0, float),
        )

        def padded(values: np.ndarray) -> np.ndarray:
            return np.pad(
                values - origin, [(0, 0)] * (values.ndim - 1) + [(0, width - len(columns))]
            )

        backup = Backup(
            rewards=log.rewards[sources],
            discounts=self.discount * ~log.terminated[sources],
            states=padded(following[order]),
            bounds=self._bounds(),
            rules=None if self.rules is None else self.rules[:, order],
            penalties=np.zeros((len(order), actions))
            if self.penalties is None
            else self.penalties[order],
            discount=np.asarray(self.discount),
            tolerance=np.asarray(self.tolerance),
            max_steps=np.asarray(self.horizon or min(20_000, int(100 + 50 / (1 - self.discount)))),
            horizon=self.horizon,
        )
        owners = np.eye(actions)[owners]
        return Rows(padded(states[sources]), owners, self.spread(self.counts)), backup, origin

    def solve(self, method: Method, columns: np.ndarray, width: int, guess: Any = None) -> Solved:
        """Iterates on these columns, in float64. `guess` is an earlier outcome's values."""
        rows, backup, origin = self.arrays(columns, width)
        guess = np.zeros(len(backup.states)) if guess is None else guess
        outcome = in_float64(call_cached, iterate, rows, backup, method, guess)
        coef, intercepts, targets, *_, shrunk = outcome.stages
        fitted = rows.states @ shrunk[:, self.layout[2]].transpose(1, 2, 0)
        residuals = targets - fitted.transpose(2, 0, 1)
        shares = rows.counts.sum(axis=1) @ rows.owners
        levels = (residuals * rows.counts).sum(axis=2) @ rows.owners / np.maximum(shares, 1)
        residuals -= levels[:, self.layout[2], None]
        weights = np.zeros((*intercepts.shape, len(self.log.features)))
        weights[..., columns] = coef[..., : len(columns)]
        targets, residuals = (
            x.reshape(len(x), -1)[:, self.layout[0]] for x in (targets, residuals)
        )
        intercepts = intercepts - weights[..., columns] @ origin
        return Solved(weights, intercepts, targets, residuals, outcome)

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
