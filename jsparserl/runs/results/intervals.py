"""The arithmetic of confidence intervals. `statistics.py` checks the input and words the answer.

The first axis of `units` is independent, and `tail` is the chance of a miss on each side.
"""

import math

import numpy as np


def standardised(units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns with mean 0 and mean square 1, or all 0 if constant, and what divided them."""
    centred = units - units[:1]  # so that a constant column becomes exactly 0
    centred -= centred.mean(axis=0, keepdims=True)
    spread = np.sqrt(np.einsum("i...,i...->...", centred, centred) / len(units))
    centred /= np.where(spread > 0, spread, 1)
    return centred, spread


def skewness(standard: np.ndarray) -> np.ndarray:
    """Of standardised columns."""
    return np.einsum("i...,i...,i...->...", standard, standard, standard) / len(standard)


def mean_ends(units: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Student's interval, with each arm stretched by the second-order term of the ABC interval.

    With a = skewness/(6√n) and w = a ± z, that puts an end w + 2a·w² standard errors from the
    mean. (exp(4aw) − 1)/(4a) agrees to that order, and grows with the level for every a.
    """
    from scipy.special import exprel, ndtri, stdtrit

    count, mean = len(units), units.mean(axis=0)
    if count == 1:
        return mean * np.nan, mean * np.nan
    standard, spread = standardised(units)
    a, z = skewness(standard) / (6 * math.sqrt(count)), -ndtri(tail)
    error = spread / math.sqrt(count - 1) * -stdtrit(count - 1, tail) / z
    low, high = (mean + error * w * exprel(4 * a * w) for w in (a - z, a + z))
    return np.minimum(low, mean), np.maximum(high, mean)


def not_below_zero(low: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """The lower ends of mean regrets, cut at 0 in the columns that have no negative sample."""
    return np.where(samples.min(axis=0) >= 0, np.maximum(low, 0), low)


def simultaneous_tail(units: np.ndarray, tail: float) -> float:
    """The pointwise tail at which Gaussians with the columns' correlations are all covered."""
    from scipy.special import ndtr

    standard, spread = standardised(units.reshape(len(units), -1))
    root = np.asarray(np.linalg.qr(standard, mode="r")) / math.sqrt(len(units))
    random, bonferroni = np.random.default_rng(0), tail / max(1, int((spread > 0).sum()))
    if tail < 0.001:  # too far out for 10,000 draws
        return bonferroni
    largest = [np.abs(random.normal(size=(1000, len(root))) @ root).max(axis=1) for _ in range(10)]
    return float(np.clip(ndtr(-np.quantile(largest, 1 - 2 * tail)), bonferroni, tail))


def slope_ends(
    units: np.ndarray, weights: np.ndarray, tail: float, resamples: int, seed: int
) -> tuple[float, float]:
    """Bootstrap percentiles of log(the columns' means)·weights."""
    from scipy.special import ndtr, stdtrit

    count, random = len(units), np.random.default_rng(seed)
    if count == 1:
        return np.nan, np.nan
    means, step = [], max(1, 10**6 // count)  # resamples are drawn many at a time
    for start in range(0, resamples, step):
        draws = random.integers(count, size=(min(step, resamples - start), count))
        means.append(np.array([np.bincount(rows, minlength=count) for rows in draws]) @ units)
    again = np.concatenate(means) / count
    defined = (again > 0).all(axis=1)
    slopes = np.log(np.where(defined[:, None], again, 1)) @ weights
    # Percentiles are too narrow in small samples, by as much as z is smaller than Student's t.
    tail = ndtr(stdtrit(count - 1, tail) * math.sqrt(count / (count - 1)))
    low = np.quantile(np.where(defined, slopes, -np.inf), tail, method="lower")
    high = np.quantile(np.where(defined, slopes, np.inf), 1 - tail, method="higher")
    return low, high
