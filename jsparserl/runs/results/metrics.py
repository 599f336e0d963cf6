"""What a run measured, and how. The defaults are what older files mean by saying nothing."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jsparserl.runs.results import statistics

METRICS = ("regret", "return")
_METHODS = {"gaps": "rollouts that sum suboptimality gaps", "returns": "rollouts that sum rewards"}


def metric(settings: Mapping[str, Any]) -> str:
    """One of METRICS."""
    return settings.get("metric", "regret")


def unit(settings: Mapping[str, Any]) -> str:
    """What a run counts: a bandit has rounds."""
    return "round" if "arms" in settings.get("sizes", ()) else "episode"


def environment_title(name: str, settings: Mapping[str, Any]) -> str:
    """An environment's name, or its sizes where the name only says how it was built."""
    if not (name.startswith("from_") and name.endswith("()")):
        return name.removesuffix("()")
    sizes = [f"{x:,} {k}" for k, x in settings.get("sizes", {}).items() if isinstance(x, int)]
    kind = "Bandit" if unit(settings) == "round" else "Environment"
    return f"{kind} with {', '.join(sizes)}"


def per_episode(curve: np.ndarray, checkpoints: np.ndarray) -> np.ndarray:
    """From totals [..., C], the means of the episodes since the checkpoint before."""
    return np.diff(curve, prepend=0) / np.diff(checkpoints, prepend=0)


def method(settings: Mapping[str, Any]) -> str:
    """How policies were evaluated, in words. It is empty if that was exact."""
    return _METHODS.get(settings.get("evaluation", "exact"), "")


def is_signed(settings: Mapping[str, Any]) -> bool:
    """Whether a number can be negative, as a return can, and a regret that comes from returns."""
    return metric(settings) == "return" or settings.get("evaluation") == "returns"


def mean_estimator(settings: Mapping[str, Any]) -> Callable[..., statistics.Estimate]:
    """`statistics.interval`, cut at 0 unless the numbers can be negative."""
    return statistics.interval if is_signed(settings) else statistics.mean_regret


def evaluation_share(units: np.ndarray, variances: np.ndarray) -> float:
    """The share of the variance between independent units that their own rollouts explain."""
    if len(units) < 2:
        return np.nan
    noise, total = np.mean(variances, dtype=float), np.var(units, ddof=1)
    return 0.0 if noise == 0 else float(noise / np.maximum(noise, total))  # both are estimates
