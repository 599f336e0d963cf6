"""Lasso-FQI on `envs.continuous_sparse` in NumPy: the benchmark's peer, and the tests' reference.

It reads the instance's numbers from the environment, and shares no code with the library.
"""

from typing import Any, NamedTuple

import numpy as np


class Instance(NamedTuple):
    """φ_k(x, a) = cos(omega[k]·x + offsets[a, k]), with two linear functions of φ[active]."""

    omega: np.ndarray
    offsets: np.ndarray
    active: np.ndarray
    reward: np.ndarray
    rightward: np.ndarray
    noise: float
    horizon: int

    @classmethod
    def of(cls, env: Any, dtype: Any = np.float64) -> "Instance":
        waves, model = env.actions.function.call, env.transition.call.args[0]
        active = [np.argmax(waves.frequencies == f) for f in model.active.frequencies]
        arrays = 2 * np.pi * waves.frequencies, 2 * np.pi * waves.phases
        omega, offsets, *linear = (x.astype(dtype) for x in (*arrays, *model[1:3]))
        return cls(omega, offsets, np.array(active), *linear, float(model.noise), env.horizon)

    def q(self, x: np.ndarray, columns: Any, weights: np.ndarray) -> np.ndarray:
        """φ[columns]ᵀweights for every action, [n, A]."""
        angles = np.outer(x, self.omega[columns])[:, None] + self.offsets[:, columns][None]
        return np.cos(angles, out=angles) @ weights.astype(x.dtype)

    def step(self, random: Any, x: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        offsets = self.offsets[:, self.active][actions]
        features = np.cos(np.outer(x, self.omega[self.active]) + offsets)
        side, place = random.random((2, len(x)), x.dtype)
        noise = self.noise * random.standard_normal(len(x), x.dtype)
        return np.where(side < features @ self.rightward, place, -place), (
            features @ self.reward + noise
        )

    def backward(self, rule: Any = None, nodes: int = 40_000) -> tuple[np.ndarray, float]:
        """By quadrature: Q's weights [H, s + 1] and the value of `rule(stage, x)`, or the best."""
        x, means = np.linspace(-1, 1, 2 * nodes + 1)[1::2], np.zeros(2)
        weights = np.zeros((self.horizon, len(self.active)))
        for stage in reversed(range(self.horizon)):
            weights[stage] = self.reward + (means[1] - means[0]) * self.rightward
            weights[stage, 0] += means[0]
            q = self.q(x, self.active, weights[stage])
            values = q.max(axis=1) if rule is None else (q * rule(stage, x)).sum(axis=1)
            means = values.reshape(2, -1).mean(axis=1)
        return weights, means.mean()


def lasso(solver: Any, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The default: a free constant, and λ = 1.4·sd(y)·√(2·log(2d)/n) on standardised columns."""
    size, dim = rows.shape
    means = rows.mean(axis=0)
    rows -= means
    scales = np.sqrt(np.einsum("ij,ij->j", rows, rows) / size)
    scales[0] = 1
    rows /= scales
    lam = 1.4 * targets.std() * np.sqrt(2 * np.log(2 * dim) / size)
    weights = solver(rows, targets - targets.mean(), float(lam) / 2) / scales
    weights[0] = targets.mean() - means @ weights
    return weights


def run(
    seed: int,
    instance: Instance,
    optimal: np.ndarray,
    solver: Any,
    explore: int,
    episodes: int,
    skips_zeros: bool = True,
    rollouts: int = 256,
) -> tuple[float, float]:
    """One seed's regret, and that of each greedy episode. `optimal` holds Q*'s weights."""
    random, horizon, dtype = np.random.default_rng(seed), instance.horizon, instance.omega.dtype
    count = len(instance.offsets)

    def q(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(weights) if skips_zeros else slice(None)
        return instance.q(x, used, weights[used])

    def gap(weights: np.ndarray | None) -> float:
        x, total = 2 * random.random(rollouts, dtype) - 1, 0.0
        for stage in range(horizon):
            scores = np.zeros((rollouts, count)) if weights is None else q(x, weights[stage])
            tied = scores == scores.max(axis=1, keepdims=True)
            best = instance.q(x, instance.active, optimal[stage])
            total += (best.max(axis=1) - best.mean(axis=1, where=tied)).mean()
            x = instance.step(random, x, (tied * random.random(tied.shape)).argmax(axis=1))[0]
        return total

    steps, x = [], 2 * random.random(explore, dtype) - 1
    for _ in range(horizon):
        actions = random.integers(count, size=explore)
        steps.append((x, actions, *instance.step(random, x, actions)))
        x = steps[-1][2]
    folds = [np.reshape(x, (horizon, horizon, -1)).swapaxes(0, 1) for x in zip(*steps, strict=True)]

    weights = np.zeros((horizon + 1, len(instance.omega)), dtype)
    for stage in reversed(range(horizon)):
        x, actions, following, rewards = (column[stage].ravel() for column in folds)
        rows = np.outer(instance.omega, x)  # so that its transpose is in the solvers' order
        rows += instance.offsets.T[:, actions]
        values = q(following, weights[stage + 1]).max(axis=1) if stage + 1 < horizon else 0
        targets = rewards + np.clip(values, 0, horizon).astype(dtype)
        weights[stage] = lasso(solver, np.cos(rows, out=rows).T, targets)
    last = gap(weights)
    return explore * gap(None) + (episodes - explore) * last, last


def scikit_learn(rows: np.ndarray, targets: np.ndarray, alpha: float) -> np.ndarray:
    from sklearn.linear_model import Lasso

    model = Lasso(alpha, fit_intercept=False, copy_X=False, tol=1e-3)
    return model.fit(np.asfortranarray(rows), targets, check_input=False).coef_


def celer(rows: np.ndarray, targets: np.ndarray, alpha: float) -> np.ndarray:
    from celer import Lasso

    return Lasso(alpha, fit_intercept=False, tol=1e-3).fit(rows, targets).coef_
