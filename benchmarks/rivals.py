"""Episodes a second of the cited learners against NumPy, exact regret included.

The MDPs are `envs.chain()`, with 5 states, 2 actions and H = 10, and a random table of 30 states
and 8 actions. Their features are one-hot, so both sides keep a diagonal Λ, in float32. One row
rotates the chain's features, so that both need the d×d matrices and float64. NumPy is
vectorised over seeds, at the fastest of a few batch sizes and layouts.
"""

from functools import partial

import numpy as np

import jsparserl as jsr
from benchmarks import rivals_numpy
from benchmarks.harness import Contest, rate

BONUS, NOISE = 0.3, 0.2
# The agent, and its parameters in NumPy.
LEARNERS = {
    "UCBVI": (lambda: jsr.agents.UCBVI(1.0), (1.0,)),
    "QLearningUCB": (lambda: jsr.agents.QLearningUCB(1.0), (1.0,)),
    "LSVIUCB": (lambda: jsr.agents.LSVIUCB(BONUS, ridge=BONUS**2), (BONUS, BONUS**2)),
    "RLSVI": (lambda: jsr.agents.RLSVI(NOISE, ridge=NOISE**2), (NOISE, NOISE**2)),
    "PSRL": (lambda: jsr.agents.PSRL(1.0), (1.0,)),
}


def larger_table():
    random = np.random.default_rng(0)
    rewards = random.random((30, 8))
    rewards = (rewards - rewards.min()) / np.ptp(rewards)
    return jsr.envs.from_arrays(random.dirichlet(np.full(30, 0.2), (30, 8)), rewards, 10)


def rotated_chain():
    mdp = jsr.envs.chain()
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((mdp.dim, mdp.dim)))[0]
    return jsr.envs.from_arrays(mdp.transitions, mdp.rewards, mdp.horizon, mdp.features @ rotation)


def contest(name, build, seeds, episodes):
    mdp, (agent, parameters), dtype = build(), LEARNERS[name], np.float32
    if not mdp.known.actions.one_hot:
        name, parameters, dtype = f"Recursive{name}", (*parameters, mdp.features), np.float64
    learner = partial(
        getattr(rivals_numpy, name), mdp.rewards, mdp.horizon, *parameters, dtype=dtype
    )
    arrays, results = (mdp.transitions, mdp.rewards, mdp.initial, mdp.horizon), []

    def ours():
        results.append(jsr.estimate_regret(mdp, agent(), episodes, seeds, progress=False).mean)
        return seeds * episodes

    def theirs(batch, layout):
        length = max(8, 16 * seeds // batch)  # all episodes cost the same
        rivals_numpy.regret(learner(seeds=batch, **layout), *arrays, length, 0)
        return batch * length

    def agreement():
        found = rivals_numpy.regret(learner(seeds=16), *arrays, episodes, 0).mean()
        return f"regrets of {results[-1]:.1f} and {found:.1f}"

    layouts = [{}] if name == "QLearningUCB" else [{}, {"apart": True}]
    batches = [partial(theirs, factor * seeds, x) for factor in (1, 4, 16) for x in layouts]
    fastest = max(batches, key=lambda batch: rate(batch, 0.2))
    return Contest(ours, fastest, "episodes", "NumPy, vectorised over seeds", agreement)


CONTESTS = {
    **{f"{name}, chain": partial(contest, name, jsr.envs.chain, 512, 500) for name in LEARNERS},
    "LSVIUCB, rotated chain": partial(contest, "LSVIUCB", rotated_chain, 128, 500),
    **{f"{name}, 30 × 8": partial(contest, name, larger_table, 64, 200) for name in LEARNERS},
}
