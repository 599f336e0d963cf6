"""Lasso-FQI on a simulator with 512 features, against NumPy with scikit-learn.

Both sides use float32, evaluate each policy by 256 rollouts, and compute only the features that a
fit uses.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jsparserl as jsr
from benchmarks import numpy_simulator
from benchmarks.harness import Contest

EXPLORE, EPISODES, SEEDS = 2000, 20_000, 64


def as_users_write_it(env):
    """The same MDP through `from_functions`, with `jnp.cos` and `jax.random`."""
    instance = numpy_simulator.Instance.of(env, np.float32)
    omega, offsets, active = (jnp.asarray(x) for x in instance[:3])
    optimal = jnp.asarray(instance.backward()[0], jnp.float32)

    def step(key, x, action):
        features = jnp.cos(omega[active] * x + offsets[:, active][action])
        side, place, noise = jax.random.uniform(key, (3,), minval=1e-7)
        reward = features @ instance.reward + instance.noise * jax.scipy.special.ndtri(noise)
        return jnp.where(side < features @ instance.rightward, place, -place), reward, False

    return jsr.envs.from_functions(
        lambda key: jax.random.uniform(key, minval=-1),
        step,
        lambda x, action: jnp.cos(omega * x + offsets[action]),
        num_actions=env.num_actions,
        horizon=env.horizon,
        optimal_q=lambda stage, x: jnp.cos(omega[active] * x + offsets[:, active]) @ optimal[stage],
        reward_range=(0, 1),
    )


def contest(wrap):
    built_in, regrets = jsr.envs.continuous_sparse(), ([], [])
    env, instance = wrap(built_in), numpy_simulator.Instance.of(built_in, np.float32)
    settings = instance, instance.backward()[0], numpy_simulator.scikit_learn, EXPLORE, EPISODES

    def ours():
        agent = jsr.agents.LassoFQI(EXPLORE, pool=False, refit=False)
        result = jsr.estimate_regret(env, agent, EPISODES, SEEDS, progress=False)
        assert not result.unconverged.any()
        regrets[0].append(result.mean)
        return SEEDS

    def theirs():
        regrets[1].append(numpy_simulator.run(len(regrets[1]), *settings)[0])
        return 1

    def agreement():
        return "regrets of {:,.0f} and {:,.0f}".format(*map(np.mean, regrets))

    return Contest(ours, theirs, "seeds", "NumPy and scikit-learn", agreement)


CONTESTS = {
    "simulator, built in": partial(contest, lambda env: env),
    "simulator, from_functions": partial(contest, as_users_write_it),
}
