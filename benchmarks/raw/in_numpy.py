"""SparseQ on CartPole in vectorised NumPy and float32, with the same sizes and schedule.

It does less than the library: its selection is stepwise, with plain variances.
"""

import itertools

import numpy as np

HORIZON, MEMORY, BUMPS, DISCOUNT, SHARED = 200, 4096, 256, 0.985, 3.0
F = np.float32


def play(rng, episodes, distractors, q):
    states = np.hstack(
        [rng.uniform(-0.05, 0.05, (episodes, 4)), rng.normal(size=(episodes, distractors))], dtype=F
    )
    alive, steps = np.ones(episodes, bool), []
    while alive.any() and len(steps) < HORIZON:
        actions = rng.integers(2, size=episodes) if q is None else q(states).argmax(axis=1)
        _, speed, angle, spin = states[:, :4].T
        push = (20 * actions - 10 + 0.05 * spin**2 * np.sin(angle)) / 1.1
        turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (2 / 3 - np.cos(angle) ** 2 / 22)
        following = 0.9 * states + 0.19**0.5 * rng.standard_normal(states.shape, F)
        rates = np.stack([speed, push - turn * np.cos(angle) / 22, spin, turn], axis=1)
        following[:, :4] = states[:, :4] + 0.02 * rates * alive[:, None]
        ended = (abs(following[:, 0]) > 2.4) | (abs(following[:, 2]) > 0.2094)
        steps.append((states, actions, following, ended, alive))
        states, alive = following, alive & ~ended
    *data, happened = (np.stack(part, axis=1) for part in zip(*steps, strict=True))
    return [part[happened] for part in data], happened.sum() / episodes


def select(states, actions, following, ended, held):
    z, sign = (states - states.mean(0)) / states.std(0), (2 * actions - 1).astype(F)
    changes, rows = following - states, len(z)
    changes = (changes - changes.mean(0)) / changes.std(0)
    curves = np.stack([z, z**2 - 1, z**2 * z - 3 * z]).clip(-5, 5)
    curves /= curves.std(axis=1, keepdims=True)
    while len(held) < 12:
        pairs = [z[:, i] * z[:, j] for i, j in itertools.combinations(held, 2)]
        terms = np.column_stack(
            [sign**2, sign, *curves[..., held], z[:, held] * sign[:, None], *pairs]
        )
        targets = np.column_stack([ended.astype(F), changes[:, held]])
        gram = terms.T @ terms + np.eye(len(terms.T), dtype=F)
        left = targets - terms @ np.linalg.solve(gram, terms.T @ targets)
        left /= np.sqrt(left.var(0) + 1e-3)
        partners = np.column_stack([sign, z[:, held]])
        series = (partners[:, :, None] * left[:, None]).reshape(rows, -1)
        scores = np.hstack([z.T @ series / series.std(0), *(curve.T @ left for curve in curves)])
        scores = (scores**2).max(axis=1) / rows / 8  # about what drifting inflates them by
        moved = terms.T @ changes
        scores = np.maximum(scores, np.sum(moved * np.linalg.solve(gram, moved), axis=0) / 4)
        scores[held] = 0
        if scores.max() < 30:
            break
        held = [*held, scores.argmax()]
    return held


def basis(rng, states, held):
    centre, scale = states[:, held].mean(0), states[:, held].std(0)
    sample = (rng.permutation(states[:, held])[:1024] - centre) / scale
    place, distances = np.sum(sample**2, 1).argmin(), np.full(len(sample), np.inf, F)
    centres, reaches = [], []
    for _ in range(min(BUMPS, 1 + len(states) // 4)):
        centres.append(sample[place])
        distances = np.minimum(distances, np.sum((sample - sample[place]) ** 2, axis=1))
        place = distances.argmax()
        reaches.append(distances[place] ** 0.5)
    centres, sharpness = np.array(centres), 1 / (2 * 1.4**2 * np.array(reaches) * reaches[-1])
    table = (
        np.vstack([2 * centres.T, -np.ones(len(centres), F), -np.sum(centres**2, 1)]) * sharpness
    )

    def features(x):
        z = (x[:, held] - centre) / scale
        powers = np.column_stack([z, np.sum(z**2, 1), np.ones(len(z), F)]) @ table
        return np.exp(np.maximum(powers, -30))

    return features


def plan(features, states, actions, following, ended, weights, q, optimism):
    order, top = np.argsort(actions), 1 / (1 - DISCOUNT)
    here, ahead, weights = features(states[order]), features(following[order]), weights[order]
    parts = slice(np.sum(actions == 0)), slice(np.sum(actions == 0), None)
    identity, discounts = np.eye(len(here.T), dtype=F), F(DISCOUNT) * ~ended[order]
    own = np.linalg.inv([(here[p].T * weights[p]) @ here[p] + identity for p in parts])
    shared = np.linalg.inv(np.sum(identity - own, axis=0) + identity / SHARED)
    values = F(top) if q is None else q(following[order]).max(axis=1)
    for _ in range(int(1.5 * top) + 2):
        targets = 1 + discounts * np.clip(values, 0, top)
        level = F(optimism * top + (1 - optimism) * np.average(targets, weights=weights))
        totals = weights * (targets - level)
        coef = np.array(
            [inverse @ (totals[p] @ here[p]) for inverse, p in zip(own, parts, strict=True)]
        )
        coef += own @ (shared @ coef.sum(axis=0))
        values = level + np.maximum(ahead @ coef[0], ahead @ coef[1])
    return lambda x: level + features(x) @ coef.T


def run(seed, episodes=100, distractors=100, rollouts=32):
    """The last policy's return. Like the library, it evaluates every policy."""
    rng, q, held, played, seen = np.random.default_rng(seed), None, [], 0, []
    while True:
        value, count = play(rng, rollouts, distractors, q)[1], max(2, -(-played // 4))
        if (played := played + count) >= episodes:
            return value
        seen.append(play(rng, count, distractors, q)[0])
        data = [np.concatenate(part) for part in zip(*seen, strict=True)]
        chances = np.where(data[3], 1, min(1, MEMORY / len(data[3]))).astype(F)
        kept = rng.random(len(chances)) < chances
        data = [part[kept] for part in data]
        if held := select(*data, held):
            optimism = 1.25 * played < episodes
            q = plan(basis(rng, data[0], held), *data, 1 / chances[kept], q, optimism)
