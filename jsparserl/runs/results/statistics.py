"""Confidence intervals that say what they are, and when not to trust them.

Every function takes samples whose first axis runs over independent units. With `over="seeds"` a
unit is one run. With `over="instances"` the samples are [instances, seeds, ...] and a unit is an
instance's mean over its seeds, since runs on one instance are not independent draws of instances.
"""

import dataclasses
import math
import warnings
from typing import Any

import numpy as np

from jsparserl.common import checks
from jsparserl.common.containers import to_numpy
from jsparserl.runs.results import intervals

__all__ = [
    "Estimate",
    "FewSeedsWarning",
    "exponent",
    "interval",
    "paired_difference",
    "quantile",
]

# An interval is in doubt below 10 units or 4·skewness², which is about four rare failures:
# docs/statistics.md has the coverage on either side. The advice leaves room, so that a second
# sample of that size is seldom in doubt again.
_FEWEST, _PER_SQUARED_SKEWNESS = 10, 4
_ADVISED, _ADVISED_PER_SQUARED_SKEWNESS = 20, 10
_ROUNDING = 1e-6  # float32 runs of one deterministic learner differ by less, relative to the mean
DOUBT_MARK = "†"
DOUBT_NOTE = f"{DOUBT_MARK} too few samples to trust the interval"


class FewSeedsWarning(UserWarning):
    """There are too few seeds or instances for an interval to cover as often as it claims."""


@dataclasses.dataclass(frozen=True, eq=False)
class Estimate:
    """A value with its confidence interval: floats, or arrays for several quantities at once.

    Attributes:
        value: the estimate.
        low: the interval's lower end.
        high: its upper end.
        quantity: what was estimated, such as "mean" or "exponent over 10,000 to 1e+09".
        kind: what the interval is, such as "pointwise 95% interval over 64 seeds".
        caveat: why the interval may cover less often than it claims, or None.
    """

    value: Any
    low: Any
    high: Any
    quantity: str
    kind: str
    caveat: str | None

    def __str__(self) -> str:
        value, low, high = (
            np.array2string(np.asarray(x), formatter={"float_kind": "{:.6g}".format})
            for x in (self.value, self.low, self.high)
        )
        note = f"; {self.caveat}" if self.caveat else ""
        return f"{self.quantity}: {value} ({self.kind}: {low} to {high}{note})"


def interval(
    samples: Any,
    level: float = 0.95,
    *,
    over: str = "seeds",
    simultaneous: bool = False,
    warn: bool = True,
) -> Estimate:
    """The mean over the first axis, with Student's interval corrected for skewness.

    With n samples, the normal and Student quantiles z and t, a = skewness/(6√n) and w = a ± z, an
    end lies (t/z)·(exp(4aw) − 1)/(4a) standard errors from the mean. That agrees to second order
    with the BCa bootstrap, and is Student's interval when the skewness is 0. A simultaneous band is
    sized by the largest of Gaussians that are correlated as the means are.

    Args:
        samples: such as `result.final` or `result.curve`.
        level: the interval's coverage.
        over: "seeds", or "instances" for samples [instances, seeds, ...].
        simultaneous: cover all the means at once, rather than each by itself.
        warn: raise a `FewSeedsWarning` as well as filling in `.caveat`.

    Returns:
        An `Estimate`, in the shape of one row of `samples`.
    """
    return _mean("mean", _units("samples", samples, over), level, over, simultaneous, warn)


def mean_regret(samples: Any, level: float = 0.95, over: str = "seeds", **options: Any) -> Estimate:
    """`interval` for a regret, whose mean cannot be negative: the lower end is cut at 0."""
    found = interval(samples, level, over=over, **options)
    low = intervals.not_below_zero(found.low, _units("samples", samples, over))
    return _estimate((found.value, low, found.high), found.quantity, found.kind, found.caveat)


def is_doubt(caveat: Any) -> bool:
    """Whether a caveat says that there are too few units. Figures and tables mark those."""
    return str(caveat).startswith("too few")


def paired_difference(
    first: Any,
    second: Any,
    level: float = 0.95,
    *,
    over: str = "seeds",
    simultaneous: bool = False,
    warn: bool = True,
) -> Estimate:
    """The mean of `first` − `second`, whose row i ran on the same instance or seed.

    What the two share, such as an instance's difficulty, drops out.

    Args:
        first: samples [seeds, ...].
        second: samples of the same shape.
        level: the interval's coverage.
        over: "seeds", or "instances" for samples [instances, seeds, ...].
        simultaneous: cover all the means at once.
        warn: give a `FewSeedsWarning` as well as filling in `.caveat`.

    Returns:
        An `Estimate`, in the shape of one row.
    """
    first, second = _units("first", first, over), _units("second", second, over)
    if first.shape != second.shape:
        raise ValueError(
            f"a paired comparison needs the same {over} on both sides, but the shapes are "
            f"{first.shape} and {second.shape}"
        )
    return _mean("mean paired difference", first - second, level, over, simultaneous, warn)


def unpaired_difference(first: Estimate, second: Estimate) -> Estimate:
    """The difference of two independent means. Their intervals' arms add as errors do."""
    value = first.value - second.value
    low = value - np.hypot(first.value - first.low, second.high - second.value)
    high = value + np.hypot(first.high - first.value, second.value - second.low)
    caveat = next((x.caveat for x in (first, second) if is_doubt(x.caveat)), None)
    kind = "unpaired " + first.kind.partition(" over ")[0]
    return _estimate((value, low, high), "difference of means", kind, caveat)


def quantile(
    samples: Any, q: float, level: float = 0.95, *, over: str = "seeds", warn: bool = True
) -> Estimate:
    """The q-quantile, between two order statistics that cover it for any distribution.

    An end is infinite where there are too few samples to bound it.

    Args:
        samples: [seeds, ...], such as `result.final`.
        q: between 0 and 1.
        level: the interval's coverage.
        over: "seeds", or "instances" for samples [instances, seeds, ...].
        warn: give a `FewSeedsWarning` as well as filling in `.caveat`.

    Returns:
        An `Estimate`.
    """
    from scipy.stats import binom

    q = checks.number("q", q, least=0, most=1, strict=True)
    units, tail = np.sort(_units("samples", samples, over), axis=0), _tail(level)
    count, beyond = len(units), np.full_like(units[:1], np.inf)
    ranks = int(binom.ppf(tail, count, q)), int(binom.isf(tail, count, q)) + 1
    low, high = np.concatenate([-beyond, units, beyond])[list(ranks)]
    needed = math.floor(math.log(tail) / math.log(max(q, 1 - q))) + 1
    caveat = None
    if count < needed:
        caveat = _doubt(f"too few {over}: bounding this quantile takes {needed:,}", warn, 3)
    value = np.quantile(units, q, axis=0, method="inverted_cdf")
    kind = _kind("pointwise distribution-free", level, count, over)
    return _estimate((value, low, high), f"{q:g} quantile", kind, caveat)


def exponent(
    x: Any,
    samples: Any,
    level: float = 0.95,
    *,
    window: tuple[float, float] | None = None,
    over: str = "seeds",
    resamples: int = 2000,
    seed: int = 0,
    warn: bool = True,
) -> Estimate:
    """The least-squares slope of log(mean) on log(x), with a bootstrap interval.

    Whole rows are resampled, so the columns may share their seeds, as a curve's checkpoints do.
    The interval holds sampling noise alone: it does not say that the means follow a power law.

    Args:
        x: [X], such as `result.checkpoints`.
        samples: [seeds, X], or [instances, seeds, X].
        level: the interval's coverage.
        window: the smallest and largest x to fit, both included; all of x by default.
        over: "seeds", or "instances" for samples [instances, seeds, ...].
        resamples: of the bootstrap.
        seed: of the bootstrap.
        warn: give a `FewSeedsWarning` as well as filling in `.caveat`.

    Returns:
        An `Estimate` of the slope.
    """
    units, tail = _units("samples", samples, over), _tail(level)
    x = np.asarray(to_numpy("x", x), float)
    resamples = checks.count("resamples", resamples, least=100, most=10**6)
    checks.finite("x", x)
    if x.ndim != 1 or units.shape[1:] != x.shape:
        raise ValueError(f"samples need one column for each of x's {x.size} values")
    if window is not None:
        if np.shape(window) != (2,) or np.asarray(window).dtype.kind not in "iuf":
            raise ValueError(f"window must be the smallest and largest x to fit, got {window!r}")
        inside = (window[0] <= x) & (x <= window[1])
        x, units = x[inside], units[:, inside]
    if len(np.unique(x)) < 2:
        raise ValueError("an exponent needs at least two different values of x in its window")
    count, means = len(units), units.mean(axis=0)
    if (bad := (x <= 0) | (means <= 0)).any():
        raise ValueError(f"an exponent needs a positive x and mean, unlike at x = {x[bad][0]:g}")

    centred = np.log(x) - np.log(x).mean()
    weights = centred / (centred @ centred)
    seed = checks.count("seed", seed, least=0)
    low, high = intervals.slope_ends(units, weights, tail, resamples, seed)
    influence = 1 + units @ (weights / means)  # to first order, the slope moves as its mean does
    return _estimate(
        (np.log(means) @ weights, low, high),
        f"exponent over {x.min():,g} to {x.max():,g}",
        _kind("bootstrap", level, count, over),
        _caveat(influence, over, warn, 4),
    )


def _mean(
    quantity: str, units: np.ndarray, level: float, over: str, simultaneous: bool, warn: bool
) -> Estimate:
    tail = _tail(level)
    if checks.flag("simultaneous", simultaneous):
        tail = intervals.simultaneous_tail(units, tail)
    return _estimate(
        (units.mean(axis=0), *intervals.mean_ends(units, tail)),
        quantity,
        _kind("simultaneous" if simultaneous else "pointwise", level, len(units), over),
        _caveat(units, over, warn, 5),
    )


def _caveat(units: np.ndarray, over: str, warn: bool, depth: int) -> str | None:
    count, over = len(units), _unit(over)
    if count == 1:
        return f"an interval needs two {over}"
    standard, spread = intervals.standardised(units)
    varies = spread > _ROUNDING * np.abs(units.mean(axis=0))
    if not varies.any():
        # No warning: for a learner that uses no data, a width of 0 is the truth.
        return (
            f"all {count:,} {over} agree; unless nothing is random, an outcome as common as "
            f"{100 * -math.expm1(math.log(0.05) / count):.2g}% may have been missed"
        )
    skewness = float(np.abs(np.where(varies, intervals.skewness(standard), 0)).max())
    if count >= max(_FEWEST, _PER_SQUARED_SKEWNESS * skewness**2):
        return None
    advised = math.ceil(max(_ADVISED, _ADVISED_PER_SQUARED_SKEWNESS * skewness**2))
    cause = f", with a skewness of {skewness:.1f}" * (advised > _ADVISED)
    message = (
        f"too few {over} to trust the interval: there are {count:,}{cause}; use at least "
        f"{advised:,}"
    )
    return _doubt(message, warn, depth)


def _doubt(message: str, warn: bool, depth: int) -> str:
    if warn:
        warnings.warn(message, FewSeedsWarning, stacklevel=depth)
    return message


def _units(name: str, samples: Any, over: str) -> np.ndarray:
    try:
        values = np.asarray(to_numpy(name, samples), float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be an array of numbers, such as result.final") from None
    if values.ndim == 0 or values.size == 0:
        raise ValueError(f"{name} must have at least one row, got shape {values.shape}")
    checks.finite(name, values)
    return values.mean(axis=1) if _unit(over) == "instances" and values.ndim > 1 else values


def _unit(over: str) -> str:
    return checks.choice("value of over", over, ("seeds", "instances"))


def _tail(level: float) -> float:
    return (1 - checks.number("level", level, least=0, most=1, strict=True)) / 2


def _kind(method: str, level: float, count: int, over: str) -> str:
    unit = _unit(over).removesuffix("s" * (count == 1))
    return f"{method} {100 * level:g}% interval over {count:,} {unit}"


def _estimate(numbers: tuple[Any, ...], quantity: str, kind: str, caveat: str | None) -> Estimate:
    value, low, high = (float(x) if np.ndim(x) == 0 else x for x in numbers)
    return Estimate(value, low, high, quantity, kind, caveat)
