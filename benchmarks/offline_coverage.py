"""How often `offline.evaluate`'s 95% interval holds the true value, over independent logs.

Each has 200 columns and uniform play for 10 steps an episode. Another policy is evaluated, at
γ = 0.8.

- Linear: all columns are uniform on [−1, 1], except that x0 is ±1. The next x0 is 1 with
  probability ½ + ¼·(x2 ± x1), with + for action 1. The reward is 1 + x0, plus standard normal noise
  times ½. Every policy's Q is linear. The policy takes action 1 where x1 > 0.
- Chain: the noisy chain, whose five bumps come near Q but cannot express it. The policy walks to
  the nearer end.
- Crude chain: the same with the position in place of the bumps, although Q is shaped like a U.
"""

import argparse
from functools import partial

import numpy as np

import jsparserl as jsr

DISCOUNT, STEPS = 0.8, 10


def as_log(states, actions, rewards):
    """From [episodes, steps] arrays, with one more step of states."""
    now, then = (x.reshape(actions.size, -1) for x in (states[:, :-1], states[:, 1:]))
    episodes = np.arange(actions.size) // STEPS
    return jsr.offline.from_arrays(now, actions.ravel(), rewards.ravel(), then, episodes=episodes)


def linear_log(seed, episodes, columns):
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, (episodes, STEPS + 1, columns))
    actions = random.integers(2, size=(episodes, STEPS))
    x[:, 1:, 0] += (x[:, :-1, 2] + (2 * actions - 1) * x[:, :-1, 1]) / 2
    x[..., 0] = np.sign(x[..., 0])
    return as_log(x, actions, 1 + x[:, :-1, 0] + random.normal(0, 0.5, actions.shape))


def policy(states):
    return np.eye(2)[1 * (states[:, 1] > 0)]


def linear_value():
    """x0 has mean 0 at first, and E|x1|/2 = ¼ afterwards."""
    return (1 + DISCOUNT / 4) / (1 - DISCOUNT)


def chain_log(seed, episodes, columns, crude=False):
    random = np.random.default_rng(seed)
    actions, places = (
        random.integers(2, size=(episodes, STEPS)),
        [random.integers(20, size=episodes)],
    )
    for moves in ((2 * actions - 1) * np.where(random.random(actions.shape) < 0.9, 1, -1)).T:
        places.append((places[-1] + moves).clip(0, 19))
    places = np.transpose(places)
    x = random.standard_normal((episodes, STEPS + 1, columns))
    bumps = np.exp(-((places[..., None] - np.linspace(0, 20, 5)) ** 2) / 50)
    x[..., 0] = places
    if not crude:
        x[..., :5] = bumps / bumps.sum(axis=-1, keepdims=True)
    return as_log(x, actions, 1.0 * (places[:, :-1] % 19 == 0))


def chain_policy(states):
    return np.eye(2)[1 * (states[:, 3] > 0.9 * states[:, 1])]


def chain_value():
    places = np.arange(20)
    ahead, back = (
        np.eye(20)[(places + x * np.sign(places - 9.5)).clip(0, 19).astype(int)] for x in (1, -1)
    )
    return np.linalg.solve(
        np.eye(20) - DISCOUNT * (0.9 * ahead + 0.1 * back), places % 19 == 0
    ).mean()


PROBLEMS = {
    "linear": (linear_log, policy, linear_value),
    "chain": (chain_log, chain_policy, chain_value),
    "crude": (partial(chain_log, crude=True), lambda x: np.eye(2)[1 * (x[:, 0] > 9)], chain_value),
}


def main():
    from benchmarks.harness import print_table

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--episodes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS), choices=PROBLEMS)
    arguments, rows = parser.parse_args(), []
    for name in arguments.problems:
        make, target, truth = PROBLEMS[name]
        for episodes in arguments.episodes:
            logs = (make(seed, episodes, 200) for seed in range(arguments.logs))
            values = [jsr.offline.evaluate(log, target, DISCOUNT, resamples=50) for log in logs]
            errors = np.array([value.mean for value in values]) / truth() - 1
            low, high = np.transpose([value.interval() for value in values])
            rows.append(
                {
                    "Problem": name,
                    "Episodes": episodes,
                    "Bias": f"{errors.mean():+.1%}",
                    "Mean absolute error": f"{np.abs(errors).mean():.1%}",
                    "Covered": f"{np.mean((low < truth()) & (truth() < high)):.0%}",
                }
            )
    print_table(rows)


if __name__ == "__main__":
    main()
