"""The wait for a first result, for each edit after it, and in a second process; and peak memory.

Every figure is CPU time on one core, in a fresh process, counted after `import jax`.
"""

import argparse
import tempfile

from benchmarks.harness import print_table, run_fresh

OPENING = """
import json, resource, time
import jax, jax.numpy as jnp

times, start = {}, time.process_time()
import jsparserl as jsr
from jsparserl.agents import LassoFQI

def wait(name, env, agent, seeds=256, episodes=20_000, **options):
    global start
    jsr.estimate_regret(env, agent, episodes, seeds, progress=False, **options)
    times[name], start = time.process_time() - start, time.process_time()
"""
CLOSING = """
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
print(json.dumps(times | {"peak GB": peak}))
"""

# Of which only the first three matter. A state takes 4 bytes for each.
FACTORS = """
def step(key, x, action):
    following = jax.random.bernoulli(key, 0.5, x.shape).astype(float)
    return following, pay(x)[action], False

def pay(x):
    return jnp.stack([x[0] + x[1] / 2, x[2]])

env = jsr.envs.from_functions(
    lambda key: jax.random.bernoulli(key, 0.5, ({},)).astype(float), step, num_actions=2, horizon=3,
    state_features=lambda x: x, optimal_q=lambda stage, x: pay(x) + (2 - stage) * 15 / 16,
)
wait("first", env, LassoFQI(1000, pool=True, refit=False), 1)
"""
FIRST = {
    "table": "wait('first', jsr.envs.random_sparse(), LassoFQI(2000, 0.08))",
    "simulator": "wait('first', jsr.envs.continuous_sparse(), LassoFQI(2000), 16)",
    "structured": "wait('first', jsr.envs.hard(256, 2, 3, 0.5), LassoFQI(300, 0.05), 16)",
    "50,000 factors": FACTORS.format(50_000),
    "200,000 factors": FACTORS.format(200_000),
}
EDITS = """
class Empty(LassoFQI):
    pass

class Own(LassoFQI):
    def plan(self, key, state):
        return super().plan(key, state)

mdp, agent = jsr.envs.random_sparse(), LassoFQI(2000, 0.08)
wait("the same call", mdp, agent)
wait("300 seeds", mdp, agent, 300)
wait("record=", mdp, agent, record="weights")
wait("default λ", mdp, LassoFQI(2000))
wait("another d", jsr.envs.random_sparse(dim=384), agent)
for kind, name in ((Empty, "an empty subclass"), (Own, "a subclass with a method")):
    wait(name, mdp, kind(2000, 0.08))
    wait(f"{name}, again", mdp, kind(2000, 0.08))
"""


def waits(name):
    edits = EDITS if name == "table" else ""
    with tempfile.TemporaryDirectory() as cache:
        times = run_fresh(OPENING + FIRST[name] + edits + CLOSING, XDG_CACHE_HOME=cache)
        if "factors" not in name:
            again = run_fresh(OPENING + FIRST[name] + CLOSING, XDG_CACHE_HOME=cache)
            times["second process"] = again["first"]
    return [{"work": name, "measure": key, "value": value} for key, value in times.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=FIRST, default=list(FIRST)[:4])
    print_table([row for name in parser.parse_args().work for row in waits(name)])
