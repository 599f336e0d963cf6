"""How often 95% intervals hold the true mean, and how often they are marked as in doubt."""

import numpy as np
from scipy import stats

from jsparserl.runs.results import statistics

EXPERIMENTS = 4000
random = np.random.default_rng(0)


def rarely_failing(size):
    return random.normal(300, 20, size) + 8000 * (random.random(size) < 0.025)


# How to draw the samples, their true mean, and the numbers of seeds to try.
CASES = {
    "normal": (lambda size: random.normal(size=size), 0, (10, 20)),
    "exponential": (lambda size: random.exponential(size=size), 1, (5, 20)),
    "lognormal, σ = 1.5": (lambda size: random.lognormal(0, 1.5, size), np.exp(1.125), (20, 400)),
    "rare failures": (rarely_failing, 500, (40, 120, 400)),
}

if __name__ == "__main__":
    print("| Samples | Seeds | Student's | Ours | Marked |\n|---|--:|--:|--:|--:|")
    for name, (draw, mean, counts) in CASES.items():
        for seeds in counts:
            samples = draw((EXPERIMENTS, seeds))
            student = stats.ttest_1samp(samples, mean, axis=1).pvalue > 0.05
            ours = [statistics.interval(row, warn=False) for row in samples]
            covered = [x.low <= mean <= x.high for x in ours]
            marked = [statistics.is_doubt(x.caveat) for x in ours]
            shares = " | ".join(f"{np.mean(x):.0%}" for x in (student, covered, marked))
            print(f"| {name} | {seeds} | {shares} |")
