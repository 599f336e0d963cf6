"""The bandit learners in plain NumPy and scikit-learn: the tests' reference, and the peers to time.

A learner's `choose` gives the probabilities of round t's arms [K, d], with t from 1.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.blas import dger
from sklearn.linear_model import Lasso


class Draws(NamedTuple):
    """All the randomness of one seed, with a first axis of rounds."""

    arms: Any  # [N, K, d]
    available: Any  # [N, K]
    means: Any  # [N, K]
    noise: Any  # [N], added to the reward
    picks: Any  # [N]: uniform numbers that select the arm
    normals: Any  # [N, d], for Thompson sampling


def gaussian_draws(
    seed: int, rounds: int, arms: int, dim: int, sparsity: int, correlation: float, noise: float
) -> Draws:
    """A seed of `gaussian_bandit`, with its default `max_norm`."""
    rng, theta = np.random.default_rng(seed), np.zeros(dim)
    theta[rng.choice(dim, sparsity, replace=False)] = rng.uniform(1, 2, sparsity)
    shown = np.sqrt(1 - correlation) * rng.standard_normal((rounds, arms, dim))
    shown += np.sqrt(correlation) * rng.standard_normal((rounds, 1, dim))
    shown /= np.maximum(1, np.linalg.norm(shown, axis=2, keepdims=True) / 10)
    others = noise * rng.normal(size=rounds), rng.random(rounds), rng.normal(size=(rounds, dim))
    return Draws(shown, np.ones((rounds, arms), bool), shown @ theta, *others)


def play(learner: Any, draws: Draws) -> np.ndarray:
    """The cumulative regret, [N]."""
    gaps = []
    for t, (arms, available, means, noise, pick, normals) in enumerate(
        zip(*draws, strict=True), start=1
    ):
        choice = learner.choose(t, arms, available, normals)
        arm = np.searchsorted(np.cumsum(choice)[:-1], pick, side="right")
        gaps.append(means[available].max() - choice @ means)
        learner.learn(t, arms, arm, means[arm] + noise)
    return np.cumsum(gaps)


def greedy(scores: np.ndarray, available: np.ndarray) -> np.ndarray:
    """Even over the best available arms."""
    best = available & (scores >= scores[available].max() - 1e-12)
    return best / best.sum()


class GrowingLasso:
    """scikit-learn's Lasso on the rows so far, warm-started and without its checks of the input."""

    def __init__(self, rounds: int, dim: int, tol: float) -> None:
        self.model = Lasso(fit_intercept=False, warm_start=True, tol=tol, max_iter=1_000_000)
        self.rows, self.targets = np.zeros((rounds, dim)), np.zeros(rounds)
        self.size, self.coef = 0, np.zeros(dim)

    @property
    def data(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rows[: self.size], self.targets[: self.size]

    def refit(self, row: np.ndarray, target: float, alpha: float) -> None:
        self.rows[self.size], self.targets[self.size] = row, target
        self.size += 1
        X, y = self.data
        self.model.alpha = alpha
        self.coef = self.model.fit(np.asfortranarray(X), y, check_input=False).coef_

    def violation(self) -> float:
        """How far the fit is from optimal, as a share of the penalty."""
        X, y = self.data
        slope = X.T @ (X @ self.coef - y) / (max(self.size, 1) * self.model.alpha)
        return (np.abs(slope + np.sign(self.coef)) - (self.coef == 0)).max()


class SALasso:
    def __init__(self, shape: tuple[int, ...], tol: float, lam0: float) -> None:
        rounds, _, self.dim = shape
        self.lasso, self.lam0 = GrowingLasso(rounds, self.dim, tol), lam0
        self.weights = np.zeros(self.dim)

    def choose(self, t, arms, available, normals):
        return greedy(arms @ self.weights, available)

    def learn(self, t, arms, arm, reward):
        alpha = self.lam0 * np.sqrt((4 * np.log(t) + 2 * np.log(self.dim)) / t)
        self.lasso.refit(arms[arm], reward, alpha)
        self.weights = self.lasso.coef


class ThresholdedLasso(SALasso):
    def learn(self, t, arms, arm, reward):
        alpha = self.lam0 * np.sqrt(2 * np.log(max(t, 2)) * np.log(self.dim) / t)
        self.lasso.refit(arms[arm], reward, alpha)
        kept = np.abs(self.lasso.coef) > 4 * alpha
        kept &= np.abs(self.lasso.coef) > 4 * alpha * np.sqrt(kept.sum())
        (X, y), self.weights = self.lasso.data, np.zeros(self.dim)
        lengths = np.linalg.norm(X[:, kept], axis=0)
        self.weights[kept] = np.linalg.lstsq(X[:, kept] / lengths, y)[0] / lengths


class DRLasso(SALasso):
    def __init__(self, shape, tol, explore: float, lam0: float, clip: float) -> None:
        super().__init__(shape, tol, lam0)
        self.explore, self.clip = explore, clip

    def choose(self, t, arms, available, normals):
        self.rate = np.sqrt((np.log(t) + np.log(self.dim)) / t)
        share = 1 if t < 10 else min(1, self.explore * self.rate)
        best, self.available = greedy(arms @ self.weights, available), available
        self.choice = share * available / available.sum() + (1 - share) * best
        return self.choice

    def learn(self, t, arms, arm, reward):
        mean = arms[self.available].mean(axis=0)
        surprise = (reward - arms[arm] @ self.weights) / (self.available.sum() * self.choice[arm])
        target = np.clip(mean @ self.weights + surprise, -self.clip, self.clip)
        self.lasso.refit(mean, target, self.lam0 * self.rate)
        self.weights = self.lasso.coef


class LassoBandit:
    """`width` is p, the weights of one arm: all d by default, and on data a row's length."""

    def __init__(self, shape, tol, q, h, lam1, lam2, width: int | None = None) -> None:
        rounds, arms, self.dim = shape
        self.width = width or self.dim
        self.h, self.lam1, self.lam2 = h, lam1, lam2
        self.forced_fits = [GrowingLasso(rounds, self.dim, tol) for _ in range(arms)]
        self.fits = [GrowingLasso(rounds, self.dim, tol) for _ in range(arms)]
        self.rough, self.weights = np.zeros((2, arms, self.dim))
        self.lasso = self.fits[0]
        self.forced = {
            (2**n - 1) * arms * q + j: i - 1
            for n in range(rounds.bit_length())
            for i in range(1, arms + 1)
            for j in range(q * (i - 1) + 1, q * i + 1)
        }

    def choose(self, t, arms, available, normals):
        if t in self.forced and available[self.forced[t]]:
            return np.eye(len(arms))[self.forced[t]]
        rough = (arms * self.rough).sum(axis=1)
        kept = available & (rough >= rough[available].max() - self.h / 2)
        return greedy((arms * self.weights).sum(axis=1), kept)

    def learn(self, t, arms, arm, reward):
        if self.forced.get(t) == arm:
            self.forced_fits[arm].refit(arms[arm], reward, self.lam1)
            self.rough[arm] = self.forced_fits[arm].coef
        self.lasso = self.fits[arm]
        self.lasso.refit(arms[arm], reward, self.lam2 * np.sqrt(np.log(t * self.width) / t))
        self.weights[arm] = self.lasso.coef


class LinTS:
    """Keeps a root of V⁻¹ and changes it by rank one in place, as jsparserl does."""

    def __init__(self, shape, tol, v: float, ridge: float = 1.0) -> None:
        self.v, self.weights = v, np.zeros(shape[2])
        self.root = np.eye(shape[2], order="F") / np.sqrt(ridge)

    def choose(self, t, arms, available, normals):
        return greedy(arms @ (self.weights + self.v * (self.root @ normals)), available)

    def learn(self, t, arms, arm, reward):
        whitened = arms[arm] @ self.root
        direction, variance = self.root @ whitened, 1 + whitened @ whitened
        self.weights += (reward - arms[arm] @ self.weights) / variance * direction
        dger(-1 / (variance + variance**0.5), direction, whitened, a=self.root, overwrite_a=True)


class LinUCB:
    """Keeps V⁻¹ itself, by the formula of Sherman and Morrison."""

    def __init__(self, shape, tol, bonus: float, ridge: float = 1.0) -> None:
        self.bonus, self.moments = bonus, np.zeros(shape[2])
        self.inverse = np.eye(shape[2], order="F") / ridge

    def choose(self, t, arms, available, normals):
        self.solved = arms @ self.inverse
        self.squares = np.vecdot(arms, self.solved)
        return greedy(self.solved @ self.moments + self.bonus * np.sqrt(self.squares), available)

    def learn(self, t, arms, arm, reward):
        direction = self.solved[arm]
        dger(-1 / (1 + self.squares[arm]), direction, direction, a=self.inverse, overwrite_a=True)
        self.moments += reward * arms[arm]
