"""The cited learners in NumPy: the benchmark's peers and the tests' references.

Every array ends in an axis of seeds, so that the inner loops are long. A learner has `q(rng)`, the
Q[H, S, A, seeds] that it is greedy for, and `learn(states, actions)`. They assume rewards that span
[0, 1] and that every action is available. None costs more as the episodes go by.
"""

import numpy as np


def value_iteration(model, gains):
    """Q_h = gains[h] + model·V_{h+1} in [0, H − h + 1], for model[S, S·A, seeds]."""
    horizon, (states, pairs, seeds) = len(gains), model.shape
    q = np.empty((horizon, states, pairs // states, seeds), model.dtype)
    values = np.zeros((states, seeds), model.dtype)
    for h in reversed(range(horizon)):
        stage = q[h].reshape(pairs, seeds)
        if model.flags.c_contiguous:
            np.einsum("yin,yn->in", model, values, out=stage)
        else:
            stage[:] = (values.T.copy()[:, None] @ model.transpose(2, 0, 1))[:, 0].T
        stage += gains[h]
        np.clip(stage, 0, horizon - h, out=stage)
        values = q[h].max(axis=1)
    return q


class Tabular:
    """Counts of the transitions of all stages, [S, S·A, seeds].

    With `apart`, each seed's lie together in memory, which suits a large table.
    """

    def __init__(self, rewards, horizon, seeds=1, dtype=float, apart=False):
        self.states, self.actions = rewards.shape
        self.rewards, self.seeds = rewards.reshape(-1, 1).astype(dtype), np.arange(seeds)
        self.after = np.arange(horizon - 1, -1, -1, dtype=dtype)[:, None, None]
        self.counts = np.zeros((self.states, rewards.size, seeds), dtype)
        if apart:
            self.counts = self.counts.transpose(2, 0, 1).copy().transpose(1, 2, 0)

    def learn(self, states, actions):
        cells = (states[1:] * self.states + states[:-1]) * self.actions + actions
        _, cell_step, seed_step = np.array(self.counts.strides) // self.counts.itemsize
        places = (cells * cell_step + self.seeds * seed_step).ravel()
        np.add.at(self.counts.ravel("K"), places, np.ones(len(places), self.counts.dtype))


class UCBVI(Tabular):
    """With the bonus c·(1/√n + (H − h)/n)."""

    def __init__(self, rewards, horizon, bonus, **batch):
        super().__init__(rewards, horizon, **batch)
        self.slow, self.fast = bonus * np.sign(self.after), bonus * self.after

    def q(self, rng=None):
        visits = self.counts.sum(axis=0)
        share = 1 / np.maximum(visits, 1)
        model, share = self.counts * share, np.ascontiguousarray(share)
        gains = self.slow * np.sqrt(share) + self.fast * share
        gains += np.where(visits > 0, self.rewards, np.inf)
        return value_iteration(model, gains)


class PSRL(Tabular):
    """With a Dirichlet(prior/S) prior."""

    def __init__(self, rewards, horizon, prior, **batch):
        super().__init__(rewards, horizon, **batch)
        self.prior, self.gains = prior / self.states, [self.rewards] * horizon

    def q(self, rng):
        mass = rng.standard_gamma(self.counts + self.prior, dtype=self.counts.dtype)
        return value_iteration(mass / mass.sum(axis=0), self.gains)


class LSVIUCB(Tabular):
    """With β_h = c·(H − h). Without features Λ is diagonal; with them it is solved afresh."""

    def __init__(self, rewards, horizon, bonus, ridge, features=None, **batch):
        super().__init__(rewards, horizon, **batch)
        self.scales, self.ridge = bonus * self.after, ridge
        self.features = None if features is None else features.reshape(rewards.size, -1)

    def gram(self):
        """Λ, with the seeds first, as LAPACK wants them."""
        weighted = self.features.T * self.counts.sum(axis=0).T[:, None]
        return self.ridge * np.eye(self.features.shape[1]) + weighted @ self.features

    def fit(self):
        """The linear model of the transitions [S, S·A, seeds], and √(φᵀΛ⁻¹φ)."""
        if self.features is None:
            share = 1 / (self.ridge + self.counts.sum(axis=0))
            return self.counts * share, np.sqrt(share, order="C")
        kernel = self.features @ np.linalg.solve(self.gram(), self.features.T[None])
        model = np.ascontiguousarray((kernel @ np.ascontiguousarray(self.counts.T)).T)
        return model, np.sqrt(np.einsum("nii->in", kernel), order="C")

    def q(self, rng=None):
        model, widths = self.fit()
        return value_iteration(model, self.rewards + self.scales * widths)


class RecursiveLSVIUCB(LSVIUCB):
    """Changes Λ⁻¹ and the next states' weights by rank one at each step, as jsparserl does."""

    def __init__(self, *arguments, **batch):
        super().__init__(*arguments, **batch)
        self.dim = dim = self.features.shape[1]
        start = np.eye(dim + self.states, dim) / self.ridge
        self.stacked = np.repeat(start[..., None], len(self.seeds), axis=2)
        self.squares = np.einsum("ia,ib->iab", self.features, self.features).reshape(-1, dim**2)

    def learn(self, states, actions):
        for pairs, following in zip(states[:-1] * self.actions + actions, states[1:], strict=True):
            feature = self.features.T.take(pairs, axis=1)
            errors = np.einsum("ijn,jn->in", self.stacked, feature)
            gain = errors[: self.dim] / (1 + np.einsum("in,in->n", errors[: self.dim], feature))
            errors[self.dim + following, self.seeds] -= 1
            self.stacked -= errors[:, None] * gain

    def fit(self):
        inverse, weights = self.stacked[: self.dim], self.stacked[self.dim :]
        return self.features @ weights, np.sqrt(self.squares @ inverse.reshape(self.dim**2, -1))


class RLSVI(LSVIUCB):
    """With σ_h = c·(H − h)."""

    def q(self, rng):
        model, widths = self.fit()
        if self.features is None:
            noise = widths * rng.standard_normal((len(self.scales), *widths.shape), widths.dtype)
        else:
            roots = np.linalg.cholesky(self.gram()).transpose(0, 2, 1)
            normals = rng.standard_normal((*roots.shape[:2], len(self.scales)))
            noise = (self.features @ np.linalg.solve(roots, normals)).T
        return value_iteration(model, self.rewards + self.scales * noise)


class QLearningUCB:
    """With the bonus c·(1/√t + (H − h)/t)."""

    def __init__(self, rewards, horizon, bonus, seeds=1, dtype=float):
        self.rewards, self.bonus = rewards.astype(dtype), bonus
        self.bounds = np.arange(horizon, 0, -1, dtype=dtype)[:, None]
        self.visits = np.zeros((horizon, *rewards.shape, seeds), dtype)
        self.table = self.bounds[..., None, None] + self.visits

    def q(self, rng=None):
        return self.table

    def learn(self, states, actions):
        horizon, width, choices, seeds = self.table.shape
        table, visits, after = self.table.reshape(-1), self.visits.reshape(-1), self.bounds - 1
        rows = (np.arange(horizon)[:, None] * width + states[:-1]) * choices * seeds
        rows += np.arange(seeds)
        best = np.maximum.reduce([table[rows[1:] + action * seeds] for action in range(choices)])
        place = rows + actions * seeds
        t = visits[place] = visits[place] + 1
        target = self.rewards[states[:-1], actions]
        target += self.bonus * (np.sign(after) / np.sqrt(t) + after / t)
        target[:-1] += np.minimum(best, self.bounds[1:])
        table[place] += (horizon + 1) / (horizon + t) * (target - table[place])


def greedy(q):
    """Uniform over the maximisers."""
    best = q.max(axis=2, keepdims=True)
    chosen = (q >= best - 8 * np.finfo(q.dtype).eps * np.abs(best)).astype(q.dtype)
    return chosen / chosen.sum(axis=2, keepdims=True)


def optimal_value(transitions, rewards, initial, horizon):
    """V*."""
    values = np.zeros(len(initial))
    for _ in range(horizon):
        values = (rewards + transitions @ values).max(axis=1)
    return initial @ values


def regret(learner, transitions, rewards, initial, horizon, episodes, seed):
    """The exact regret of each of the learner's seeds."""
    rng, total = np.random.default_rng(seed), 0.0
    best, example = optimal_value(transitions, rewards, initial, horizon), learner.q(rng)
    (_, width, choices, seeds), dtype = example.shape, example.dtype
    model, gains = transitions.reshape(-1, width).astype(dtype), rewards[..., None].astype(dtype)
    starts, moves = initial.cumsum()[:-1], np.ascontiguousarray(model.cumsum(axis=1)[:, :-1].T)
    states, actions = np.empty((horizon + 1, seeds), int), np.empty((horizon, seeds), int)
    lanes = np.arange(seeds)
    for _ in range(episodes):
        policy, values = greedy(learner.q(rng)), np.zeros((width, seeds), dtype)
        for rule in policy[::-1]:
            values = np.einsum("xan,xan->xn", rule, gains + (model @ values).reshape(rule.shape))
        total += best - initial @ values

        draws = rng.random((2 * horizon + 1, seeds), dtype)
        states[0] = np.searchsorted(starts, draws[-1], side="right")
        for h, rule in enumerate(policy):
            row, rest, actions[h] = states[h] * (choices * seeds) + lanes, draws[2 * h], 0
            for action in range(choices - 1):
                rest -= rule.take(row + action * seeds)
                actions[h] += rest >= 0
            totals = moves.take(states[h] * choices + actions[h], axis=1)
            (totals <= draws[2 * h + 1]).sum(axis=0, out=states[h + 1])
        learner.learn(states, actions)
    return total
