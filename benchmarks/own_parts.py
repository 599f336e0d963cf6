"""Each hand-written part against the general one that could replace it, in whole runs.

Times are CPU seconds of a fresh process on one core, so a first call includes its compilation.
"""

import argparse

from benchmarks import harness

REPLACEMENTS = {
    "gamma": "gamma.dirichlets = lambda key, a: jax.nn.softmax(jax.random.loggamma(key, a), 0)",
    "normal": "gamma.normals = jax.random.normal",
    "Threefry": """
own = bits.threefry
def cipher(key, high, low):
    if not is_traced(key, high, low):
        return own(key, high, low)
    return threefry2x32_p.bind(*jax.numpy.broadcast_arrays(key[0], key[1], high, low))
bits.threefry = cipher
""",
    "one-episode path": """
choose = kinds.choose_collector
kinds.choose_collector = lambda *given: choose(*given[:-1], False)
""",
    "chosen features": "FunctionFeatures._computes_columns_apart = lambda *_: False",
}

# The arguments of `estimate_regret`.
CHAIN = "envs.chain(), agents.{}(), 1000, {}"
CASES = [
    ("gamma", CHAIN.format("PSRL", 32)),
    ("normal", CHAIN.format("RLSVI", 256)),
    ("Threefry", CHAIN.format("RLSVI", 256)),
    ("Threefry", "envs.random_sparse(8, 16, 64, 3), agents.LassoFQI(400, 0.1), 10**4, 8192"),
    ("one-episode path", CHAIN.format("UCBVI", 512)),
    ("chosen features", "envs.continuous_sparse(), agents.LassoFQI(2000), 20_000, 32"),
]

SCRIPT = """
import json, time, jax
from jax.extend.random import threefry2x32_p
from jsparserl import agents, envs, estimate_regret
from jsparserl.common import bits, gamma
from jsparserl.common.pytree import is_traced
from jsparserl.features.functions import FunctionFeatures
from jsparserl.runs import kinds
{replacement}
def seconds():
    start = time.process_time()
    estimate_regret({arguments}, progress=False)
    return time.process_time() - start
print(json.dumps([seconds(), min(seconds(), seconds())]))
"""


def compare(part, arguments):
    ours, theirs = (
        harness.run_fresh(SCRIPT.format(replacement=patch, arguments=arguments))
        for patch in ("", REPLACEMENTS[part])
    )
    return {
        "part": part,
        "run": arguments,
        "first call, s": ours[0],
        "replaced, first call": theirs[0],
        "later call, s": ours[1],
        "replaced, later call": theirs[1],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=REPLACEMENTS, default=list(REPLACEMENTS))
    parts = parser.parse_args().parts
    harness.print_table([compare(*case) for case in CASES if case[0] in parts])
