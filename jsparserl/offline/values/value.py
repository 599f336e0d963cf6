"""A policy's estimated value, its interval, and the difference between two."""

import dataclasses
from typing import Any

import numpy as np
from scipy.special import stdtrit

from jsparserl.common import checks
from jsparserl.common.tables import text_table
from jsparserl.offline.fit import Fit

_PRIOR_ROWS = 10  # what the noise of all rows counts for, beside that of the few that matter


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A policy's estimated return from the start states, or how much it exceeds another's."""

    mean: float
    estimates: dict[str, float]  # by method; the doubly robust one is the mean
    influences: np.ndarray  # [episodes]: what each adds to the estimate's error
    shocks: np.ndarray  # [n]: what a typical residual in each row would add
    skews: np.ndarray  # [n]: the skewness of such residuals
    # For bias, by the reason. Each widens the interval on both sides.
    allowances: dict[str, float] = dataclasses.field(default_factory=dict)
    margins: tuple[float, float] = (0.0, 0.0)  # below and above, where refits stand for a fit
    inflation: float = 1.0  # of the variance, for the same reason
    uncovered: float = 0.0  # the share of the policy's choices that the log hardly covers
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    source: tuple[Any, ...] = ()  # what must be the same for two values to be paired
    q: Fit | None = None  # the policy's Q function
    resamples: int = 200

    @property
    def standard_error(self) -> float:
        """Of the noise alone."""
        return float(np.sqrt(self._variance()[0]))

    @property
    def reasons(self) -> list[str]:
        """Why the interval is wider than the noise alone makes it, if it is by 2% or more."""
        return [x for x, size in self.allowances.items() if not size < 0.04 * self.standard_error]

    @property
    def resampled(self) -> np.ndarray:
        """The estimate on resamples of the episodes, to first order, [resamples]."""
        random, count = np.random.default_rng(self.settings["seed"]), len(self.influences)
        errors = [random.choice(self.influences, count).sum() for _ in range(self.resamples)]
        return self.mean + np.array(errors)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """A score interval, which leans to the side of rare outcomes, widened by the allowances."""
        level = checks.number("level", level, least=0, most=1, strict=True)
        variance, freedom = self._variance()
        quantile = stdtrit(freedom, (1 + level) / 2)
        # Were the true value higher by Δ, its variance would be higher by slope·Δ.
        slope = np.sum(self.shocks**3 * self.skews) / max(np.sum(self.shocks**2), 1e-300)
        lean = quantile**2 * slope / 2
        half = np.sqrt(quantile**2 * variance + lean**2) + sum(self.allowances.values())
        centre, (below, above) = self.mean + lean, self.margins
        return float(centre - half - below), float(centre + half + above)

    def difference(self, other: "Value") -> "Value":
        """This value less another from the same log, with an interval that pairs the episodes."""
        if not isinstance(other, Value) or self.source != other.source:
            raise ValueError("two values must have the same log, discount, horizon and starts")
        reasons, names = self.allowances | other.allowances, (self.settings, other.settings)
        return dataclasses.replace(
            self,
            mean=self.mean - other.mean,
            estimates={name: x - other.estimates[name] for name, x in self.estimates.items()},
            influences=self.influences - other.influences,
            shocks=self.shocks - other.shocks,
            allowances={x: self.allowances.get(x, 0) + other.allowances.get(x, 0) for x in reasons},
            margins=(self.margins[0] + other.margins[1], self.margins[1] + other.margins[0]),
            inflation=max(self.inflation, other.inflation),
            uncovered=max(self.uncovered, other.uncovered),
            settings=self.settings | {"policy": " less ".join(x["policy"] for x in names)},
            q=None,
        )

    def summary(self) -> dict[str, Any]:
        """The estimates, the 95% interval and the settings, as JSON values."""

        def number(value: float) -> float | None:
            return None if np.isnan(value) else value

        return {
            "mean": self.mean,
            "interval": list(map(number, self.interval())),
            "estimates": {name: number(value) for name, value in self.estimates.items()},
            "widened": self.allowances,
            "uncovered": self.uncovered,
            "selected": self.q.selected if self.q else [],
        } | self.settings

    def __repr__(self) -> str:
        low, high = self.interval()
        digits = 5 if high - low > 1e-3 * abs(self.mean) or not high > low else 10
        rows = {"value": f"{self.mean:.{digits}g}"}
        rows["95% interval"] = f"{low:.{digits}g} to {high:.{digits}g}"
        if self.reasons:
            rows["widened"] = "; ".join(
                f"by {self.allowances[x]:.3g}, as {x}" for x in self.reasons
            )
        rows |= {name: f"{x:.{digits}g}" for name, x in self.estimates.items() if not np.isnan(x)}
        rows["poorly covered"] = f"{self.uncovered:.0%} of the policy's choices"
        shown = {name: x for name, x in self.settings.items() if x is not None and name != "seed"}
        return text_table(rows | shown)

    def _variance(self) -> tuple[float, float]:
        """With its degrees of freedom. A few heavy rows say little about their own noise."""
        count, squares = len(self.influences), self.shocks**2
        if count < 2:
            return np.nan, np.nan
        seen, typical = np.sum(self.influences**2) * count / (count - 1), squares.sum()
        heavy = typical**2 / max(np.sum(squares**2), 1e-300)
        pooled = (heavy * seen + _PRIOR_ROWS * typical) / (heavy + _PRIOR_ROWS)
        freedom = min(count - 1, heavy + _PRIOR_ROWS) if typical else count - 1
        return max(seen, pooled) * self.inflation, freedom
