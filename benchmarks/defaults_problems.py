"""The problems of the scorecard. They come in groups of one shape, which share compilations.

The defaults were chosen on those marked `chosen_on`, and are judged on the others.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn import datasets

from jsparserl import envs


class Problem(NamedTuple):
    """An environment, and how long it is played."""

    name: str
    chosen_on: bool
    build: Callable[[], Any]
    episodes: int


def odd_units(columns: np.ndarray, seed: int) -> np.ndarray:
    """Each column with a scale between 0.01 and 100, and an origin of a few times that."""
    rng, size = np.random.default_rng(seed), columns.shape[-1]
    return (columns + rng.uniform(-5, 5, size)) * 10 ** rng.uniform(-2, 2, size)


def raw_contexts() -> Any:
    """Finitely many contexts in odd units, with little noise."""
    bandit = envs.contextual_bandit(32, arms=8, dim=15, sparsity=3, seed=1)
    raw = odd_units(bandit.features, 1)
    theta = bandit.theta * bandit.features.std(axis=(0, 1)) / raw.std(axis=(0, 1))
    return envs.contextual_bandit(raw, theta, noise=0.1)


def like_wine(rows: np.ndarray, labels: np.ndarray) -> Any:
    """Labelled rows at the size of the wine data, filled up with columns of noise."""
    rng = np.random.default_rng(0)
    chosen = np.resize(rng.permutation(len(rows)), 178)
    junk = odd_units(rng.normal(size=(178, 13 - rows.shape[1])), 2)
    return envs.from_labels(np.c_[rows[chosen], junk], labels[chosen])


def diabetes() -> Any:
    """Which third of the patients' progressions a patient falls in."""
    rows, progress = datasets.load_diabetes(return_X_y=True, scaled=False)
    return like_wine(rows, np.digitize(progress, np.quantile(progress, [1 / 3, 2 / 3])))


def clicks() -> Any:
    """Sparse flags, of which two make a click on one arm likely. Other clicks are rare."""
    rng = np.random.default_rng(0)
    flags = rng.random((178, 13)) < 0.12
    return envs.from_rewards(flags, rng.random((178, 3)) < 0.01 + 0.8 * flags[:, :3] * [1, 1, 0])


def plain_arms(means: Any, noise: float) -> Any:
    """Arms that share nothing."""
    return envs.linear_bandit(np.eye(len(means)), means, noise=noise)


BANDITS = [
    Problem("plain arms, low noise", True, lambda: plain_arms(np.linspace(1, 3, 8), 0.1), 1000),
    Problem("plain arms, costs", False, lambda: plain_arms(-np.geomspace(50, 90, 8), 20), 1000),
    Problem("contexts", True, lambda: envs.contextual_bandit(32, arms=8, dim=15, sparsity=3), 1000),
    Problem("contexts in odd units", False, raw_contexts, 1000),
    Problem("Gaussian, low noise", True, lambda: envs.gaussian_bandit(5, 32, 5, noise=0.05), 1000),
    Problem("Gaussian, short", False, lambda: envs.gaussian_bandit(5, 32, 5, 0.3, 1, 0.2), 1000),
    Problem("iris", True, lambda: like_wine(*datasets.load_iris(return_X_y=True)), 1000),
    Problem("rare clicks", True, clicks, 1000),
    Problem("wine", False, lambda: envs.from_labels(*datasets.load_wine(return_X_y=True)), 1000),
    Problem("diabetes", False, diabetes, 1000),
]
