"""Lasso-FQI on a simulator in seeds per second, against NumPy with scikit-learn or celer.

Both sides use every core and float32, and evaluate each policy by 256 rollouts. The peer computes
only the features that a fit uses, as jsparserl does. "plain NumPy" computes all of them.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

import jsparserl as jsr
from benchmarks import numpy_simulator
from benchmarks.harness import CHECKOUT, cores, print_table, race, run_fresh, seconds

EXPLORE, EPISODES, SEEDS = 2000, 20_000, 256
SOLVERS = {"scikit-learn": numpy_simulator.scikit_learn, "celer": numpy_simulator.celer}
WIDE = """
import json, resource, time
import jsparserl as jsr

start = time.perf_counter()
env, agent = jsr.envs.continuous_sparse(dim=10_000), jsr.agents.LassoFQI(2000, pool=True)
result = jsr.estimate_regret(env, agent, 20_000, 8, progress=False)
assert not result.unconverged.any()
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
print(json.dumps({"seeds": 8, "seconds": time.perf_counter() - start, "peak GB": peak}))
"""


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


def peer_rate(solver, skips_zeros, barrier=None, duration=2.0):
    instance = numpy_simulator.Instance.of(jsr.envs.continuous_sparse(), np.float32)
    settings = instance, instance.backward()[0], SOLVERS[solver], EXPLORE, EPISODES, skips_zeros
    with threadpool_limits(1):
        numpy_simulator.run(0, *settings)
        if barrier:
            barrier.wait()
        start, done = time.perf_counter(), 0
        while time.perf_counter() - start < duration:
            numpy_simulator.run(done, *settings)
            done += 1
    return done / (time.perf_counter() - start)


def compare(name, env, solver, skips_zeros, pool, barrier):
    def theirs():
        task = peer_rate, solver, skips_zeros, barrier
        return sum(worker.result() for worker in [pool.submit(*task) for _ in range(cores())])

    def run():
        result = jsr.estimate_regret(
            env, jsr.agents.LassoFQI(EXPLORE), EPISODES, SEEDS, progress=False
        )
        assert not result.unconverged.any()

    with mock.patch.dict(os.environ, JSPARSERL_CACHE="off"):
        jax.clear_caches()
        first = seconds(run)
    run()
    rates = race(lambda: SEEDS / seconds(run), theirs, rounds=3)
    return {
        "environment": name,
        "jsparserl, seeds/s": rates.first,
        "peer": f"{'' if skips_zeros else 'plain '}NumPy with {solver}",
        "peer, seeds/s": rates.second,
        "ratio": rates.ratio,
        "first call's wait, s": first - SEEDS / rates.first,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", action="store_true", help="d = 10,000 with 8,000 rows a fit")
    if parser.parse_args().memory:
        return print_table([run_fresh(CHECKOUT, WIDE)])
    env = jsr.envs.continuous_sparse()
    context = multiprocessing.get_context("spawn")  # forking after JAX has started hangs
    with context.Manager() as manager, ProcessPoolExecutor(cores(), context) as pool:
        solver = max(SOLVERS, key=lambda name: pool.submit(peer_rate, name, True).result())
        shared = pool, manager.Barrier(cores())
        print_table(
            [
                compare("continuous_sparse", env, solver, True, *shared),
                compare("continuous_sparse", env, solver, False, *shared),
                compare("from_functions", as_users_write_it(env), solver, True, *shared),
            ]
        )


if __name__ == "__main__":
    main()
