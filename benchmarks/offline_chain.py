"""What `offline.fitted_q`'s policies are worth on the noisy chain, with its defaults.

Each log has 800 transitions of uniform play, and 1,000 columns of noise. At γ = 0.9 the optimal
value is 5.42, and uniform play's is 1.
"""

import argparse

import numpy as np

import jsparserl as jsr

DISCOUNT, TRANSITIONS = 0.9, 800
PLACES = np.arange(20)
BUMPS = np.exp(-((PLACES[:, None] - np.linspace(0, 20, 5)) ** 2) / 50)
BUMPS /= BUMPS.sum(axis=1, keepdims=True)
REWARDS = 1.0 * (PLACES % 19 == 0)


def features(random, places, basis=BUMPS):
    return np.hstack([basis[places], random.standard_normal((len(places), 1000))])


def independent_log(seed, rows=TRANSITIONS, basis=BUMPS):
    """Each transition starts in a uniform state."""
    random = np.random.default_rng(seed)
    places, actions = random.integers(20, size=rows), random.integers(2, size=rows)
    moved = (places + (2 * actions - 1) * np.where(random.random(rows) < 0.9, 1, -1)).clip(0, 19)
    now, then = (features(random, x, basis) for x in (places, moved))
    return jsr.offline.from_arrays(now, actions, REWARDS[places], then)


def episodic_log(seed):
    """Episodes of 20 steps, which cover the chain less evenly."""
    return jsr.offline.collect(jsr.envs.noisy_chain(horizon=20), TRANSITIONS // 20, seed=seed)


def worth(fit):
    """The greedy policy's value, by linear algebra. Each state is seen with 100 draws of noise."""
    rows = features(np.random.default_rng(2**20), PLACES.repeat(100))
    rightward = 0.1 + 0.8 * fit.probabilities(rows)[:, 1].reshape(20, -1).mean(1, keepdims=True)
    left, right = (np.eye(20)[(PLACES + move).clip(0, 19)] for move in (-1, 1))
    moves = left + rightward * (right - left)
    return np.linalg.solve(np.eye(20) - DISCOUNT * moves, REWARDS).mean()


def main():
    from benchmarks.harness import print_table

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=100)
    seeds, rows = range(parser.parse_args().logs), []
    for name, make in {"independent": independent_log, "40 episodes": episodic_log}.items():
        values = np.array(
            [worth(jsr.offline.fitted_q(make(seed), DISCOUNT, resamples=0)) for seed in seeds]
        )
        error = values.std(ddof=1) / np.sqrt(len(values))
        mean, good = f"{values.mean():.2f} ± {error:.2f}", f"{np.mean(values > 5):.0%}"
        rows.append({"Transitions": name, "Mean ± its standard error": mean, "Over 5": good})
    print_table(rows)


if __name__ == "__main__":
    main()
