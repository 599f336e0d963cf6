"""Kinds of log whose true values are known, for `offline_coverage` and the tests.

Each has a policy that writes the log, a fixed policy to evaluate, and the features in which that
policy's Q is exactly linear, if there are any. Columns that a kind does not name are noise.
"""

import numpy as np
from scipy.special import expit

import jsparserl as jsr


def chances(share):
    return np.column_stack([1 - share, share])


def draw(random, probabilities):
    return (probabilities.cumsum(axis=1)[:, :-1] < random.random((len(probabilities), 1))).sum(1)


class Kind:
    episodes, steps, columns, actions = 2000, 1, 20, 2
    discount, horizon, terminates, noise = None, 1, True, 1.0
    has_overlap, logs_propensities, simulated = True, False, 60_000

    def first(self, random, count):
        return random.standard_normal((count, self.columns))

    def following(self, random, x, a):
        return self.first(random, len(x))

    def paid(self, random, mean):
        return mean + self.noise * random.standard_normal(len(mean))

    def logging(self, x, step=0):
        return np.full((len(x), self.actions), 1 / self.actions)

    def policy(self, x):
        return chances(np.ones(len(x)))

    def log(self, seed):
        random, rows = np.random.default_rng(seed), []
        x = self.first(random, self.episodes)
        for step in range(self.steps):
            a = draw(random, offered := self.logging(x, step))
            reward, then = self.paid(random, self.reward(x, a, step)), self.following(random, x, a)
            ends = np.full(len(x), self.terminates and step == self.steps - 1)
            rows.append((x, a, reward, then, ends, np.arange(len(x)), offered[range(len(x)), a]))
            x = then
        by_episode = (np.stack(x, axis=1) for x in zip(*rows, strict=True))
        *parts, propensities = (x.reshape(-1, *x.shape[2:]) for x in by_episode)
        propensities = propensities if self.logs_propensities else None
        return jsr.offline.from_arrays(*parts, propensities=propensities)

    def truth(self, policy, effort=1):
        """Of a function (states, step) -> probabilities, by simulation with mean rewards."""
        random, total, discount = np.random.default_rng(2**31), 0, self.discount or 1
        x = self.first(random, self.simulated * effort)
        for step in range(self.horizon or 12):
            a = draw(random, policy(x, step))
            # These kinds have settled by the last step, which then stands for all later ones.
            is_rest = not self.horizon and step == 11
            total += discount**step * self.reward(x, a, step).mean() / (1 - discount * is_rest)
            x = self.following(random, x, a) if self.steps > 1 else x
        return total


class Continuing(Kind):
    episodes, steps, discount, horizon, terminates, simulated = 200, 10, 0.8, None, False, 8000


class Linear(Continuing):
    """x0 is ±1 and pays. x2 and the action times x1 move it."""

    noise = 0.5

    def first(self, random, count):
        x = random.uniform(-1, 1, (count, self.columns))
        return np.column_stack([np.sign(x[:, 0]), x[:, 1:]])

    def following(self, random, x, a):
        then = self.first(random, len(x))
        push = (x[:, 2] + (2 * a - 1) * x[:, 1]) / 2
        then[:, 0] = np.sign(random.uniform(-1, 1, len(x)) + push)
        return then

    def reward(self, x, a, step):
        return 1 + x[:, 0]

    def policy(self, x):
        return chances(1.0 * (x[:, 1] > 0))

    def features(self, x):
        return x[:, :3]


class Curved(Continuing):
    """Severity costs its square, treatment lowers it, and the sicker are treated more often."""

    def following(self, random, x, a):
        then = self.first(random, len(x))
        then[:, 0] = 0.6 * x[:, 0] + 0.3 - 0.6 * a + 0.7 * then[:, 0]
        return then

    def reward(self, x, a, step):
        return 3 - 0.5 * x[:, 0] ** 2 + np.cos(2 * x[:, 1]) - 0.1 * a

    def logging(self, x, step=0):
        return chances(0.2 + 0.6 * expit(1.5 * x[:, 0]))

    def policy(self, x):
        return chances(np.zeros(len(x)))

    def features(self, x):
        return np.column_stack([x[:, 0], x[:, 0] ** 2, np.cos(2 * x[:, 1])])


class Threshold(Continuing):
    """Rewards, effects and the logged actions all jump at thresholds."""

    def following(self, random, x, a):
        then = self.first(random, len(x))
        then[:, 0] += a * np.where(x[:, 1] > 0.3, 0.8, -0.4)
        return then

    def reward(self, x, a, step):
        return 2.0 * (x[:, 0] > 0.5) - a * (x[:, 1] < -0.7)

    def logging(self, x, step=0):
        return chances(np.where(x[:, 0] > 0.5, 0.7, 0.35))

    def features(self, x):
        return np.column_stack([x[:, 0] > 0.5, x[:, 1] > 0.3, x[:, 1] < -0.7])


class Staged(Kind):
    """A trial of two stages, with logged propensities. The effect of x0 changes its sign."""

    episodes, steps, horizon, logs_propensities = 500, 2, 2, True

    def following(self, random, x, a):
        then = self.first(random, len(x))
        then[:, 1] += 0.5 * a + 0.5 * x[:, 1]
        return then

    def reward(self, x, a, step):
        return a * x[:, 0] * (1 - 2 * step) + step * x[:, 1]

    def policy(self, x):
        return chances(1.0 * (x[:, 0] > 0))

    def features(self, x):
        return x[:, :2]


class Rare(Kind):
    """0.7% of 10,000 offers are clicked, among 34 items, of which two are better."""

    episodes, columns, actions, simulated = 10_000, 30, 34, 20_000

    def first(self, random, count):
        return 1.0 * (random.random((count, self.columns)) < 0.02)

    def reward(self, x, a, step):
        return np.where(a < 2, 0.018, 0.0063)

    def paid(self, random, mean):
        return 1.0 * (random.random(len(mean)) < mean)

    def policy(self, x):
        return np.eye(self.actions)[np.zeros(len(x), int)]

    def features(self, x):
        return x[:, :0]


class PoorOverlap(Kind):
    """The mild are all but never treated, and the treatment would harm them."""

    has_overlap = False

    def reward(self, x, a, step):
        return x[:, 0] + a * (0.5 - np.maximum(-0.5 - x[:, 0], 0) * 1.5)

    def logging(self, x, step=0):
        return chances(expit(5 * x[:, 0]))


class OneStep(Kind):
    """Both the outcome and the choice bend with x0, so a straight line is confounded."""

    def reward(self, x, a, step):
        return a * (0.3 + 0.5 * x[:, 1]) - x[:, 0] ** 2

    def logging(self, x, step=0):
        return chances(np.where(abs(x[:, 0]) > 1, 0.75, 0.3))

    def features(self, x):
        return np.column_stack([x[:, 0] ** 2, x[:, 1]])


class NoEffect(Continuing):
    """None of five actions changes anything, though the state decides which is taken."""

    actions = 5

    def following(self, random, x, a):
        then = self.first(random, len(x))
        then[:, 0] = 0.6 * x[:, 0] + 0.8 * then[:, 0]
        return then

    def reward(self, x, a, step):
        return x[:, 0] - 0.5 * x[:, 0] ** 2

    def logging(self, x, step=0):
        odds = np.exp(np.outer(np.tanh(x[:, 0]), np.linspace(-0.7, 0.7, 5)))
        return odds / odds.sum(axis=1, keepdims=True)

    def policy(self, x):
        return np.eye(5)[np.full(len(x), 4)]

    def features(self, x):
        return np.column_stack([x[:, 0], x[:, 0] ** 2])

    def truth(self, policy, effort=1):
        return -0.5 / (1 - self.discount)


class Sepsis(Kind):
    """ICU-Sepsis for 20 steps. The fixed policy takes the clinicians' commonest dose."""

    episodes, horizon, actions, has_overlap = 500, 20, 25, False

    def __init__(self):
        self.mdp = mdp = jsr.envs.icu_sepsis(self.horizon)
        self.states, self.clinicians = np.asarray(mdp.state_features), np.asarray(mdp.exploratory)
        self.moves = np.asarray(mdp.outcomes.probabilities, float)
        self.successors = np.asarray(mdp.outcomes.successors)
        self.places = {row.tobytes(): place for place, row in enumerate(self.states)}

    def log(self, seed):
        random, rows = np.random.default_rng(seed), []
        x = draw(random, np.tile(self.mdp.initial, (self.episodes, 1)))
        patients = np.arange(self.episodes)
        for _ in range(self.horizon):
            a = draw(random, self.clinicians[x])
            then = self.successors[x, a, draw(random, self.moves[x, a])]
            rows.append((self.states[x], a, then == 714, self.states[then], then > 712, patients))
            x, patients = then[then < 713], patients[then < 713]
        return jsr.offline.from_arrays(*(np.concatenate(x) for x in zip(*rows, strict=True)))

    def logging(self, x, step=0):
        return self.clinicians[[self.places[row.tobytes()] for row in x]]

    def policy(self, x):
        return np.eye(self.actions)[self.logging(x).argmax(axis=1)]

    def truth(self, policy, effort=1):
        values, rewards = np.zeros(len(self.states)), np.asarray(self.mdp.rewards)
        for step in reversed(range(self.horizon)):
            x, a = np.nonzero(rule := policy(self.states, step))
            q = rewards[x, a] + np.sum(self.moves[x, a] * values[self.successors[x, a]], axis=1)
            values = np.bincount(x, rule[x, a] * q, len(values))
        return float(values @ np.asarray(self.mdp.initial))


KINDS = {
    "linear": Linear,
    "curved": Curved,
    "threshold": Threshold,
    "staged": Staged,
    "rare-reward": Rare,
    "poor-overlap": PoorOverlap,
    "one-step": OneStep,
    "no-effect": NoEffect,
    "sepsis": Sepsis,
}


def acting(kind, fit):
    """A fit as a policy for `truth`. Its log may have lacked some actions."""

    def policy(x, step):
        rule = np.zeros((len(x), kind.actions))
        rule[:, fit.labels] = fit.probabilities(x, step)
        return rule

    return policy


def correct_model(kind, log):
    """Least-squares temporal differences on the true features: the value and its standard error."""
    stages = kind.steps if kind.terminates else 1

    def terms(x, steps, probabilities):
        own = np.column_stack([np.ones(len(x)), kind.features(x)])
        blocks = probabilities[:, None] * np.eye(stages)[steps % stages][:, :, None]
        return (blocks[..., None] * own[:, None, None]).reshape(len(x), -1)

    first, discounts = log.states[log.first_rows], (kind.discount or 1) * ~log.terminated
    now = terms(log.states, log.steps, np.eye(kind.actions)[log.actions])
    change = now - discounts[:, None] * terms(
        log.next_states, log.steps + 1, kind.policy(log.next_states)
    )
    starts = terms(first, np.zeros(len(first), int), kind.policy(first))
    weights = np.linalg.solve(now.T @ change, now.T @ log.rewards)
    dual = now @ np.linalg.solve(change.T @ now, starts.sum(axis=0))
    returns = starts @ weights + np.bincount(log.episodes, dual * (log.rewards - change @ weights))
    return returns.mean(), returns.std(ddof=1) / np.sqrt(len(returns))
