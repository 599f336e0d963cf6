"""Every entry point answers for users' code as it is now, and leaves that code alone."""

import dataclasses
import functools
import gc
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import jsparserl as jsr
from jsparserl.agents import FQI, LSVIUCB, Agent, BanditAgent, Needs, Uniform
from jsparserl.common.compilation import cache
from jsparserl.common.pytree import enable_x64
from jsparserl.runs.recorders import Recorder

KEY = jax.random.key(0)
ARMS = jsr.envs.from_arrays(np.ones((1, 2, 1)), [[1.0, 0.0]], 1)
TWO_STEPS = jsr.envs.from_arrays(np.ones((1, 2, 1)), [[1.0, 0.0]], 2)
SETTING, TABLE = {"value": 0.125}, np.full(400, 0.125)  # JAX 0.12 treats over 1 kB apart


@jax.jit
def knob():
    """A global and a NumPy array, inside each kind of function whose traces JAX keeps."""
    return jax.lax.scan(add_table, jax.lax.cond(jnp.ones(()) > 0, read, read), length=1)[0]


def read():
    return jnp.asarray(SETTING["value"], float)


def add_table(total, _):
    return jnp.max(total + TABLE), None


def turn(value):
    SETTING["value"] = TABLE[:] = value / 2


def still(step, features=lambda x: x[None], horizon=1):
    return jsr.envs.from_functions(
        lambda key: jnp.zeros(()), step, state_features=features, num_actions=2, horizon=horizon
    )


class Leaning(Agent):
    def needs(self, known, episodes):
        return Needs(phases=2, data=None)

    def init(self, key, known, oracles, episodes):
        return 0.0

    def update(self, key, state, data):
        return knob()

    def plan(self, key, state):
        return jnp.array([[1 - state, state]]), 0


class LeaningOnArms(BanditAgent):
    def init(self, key, known):
        return ()

    def act(self, key, state, context):
        return jnp.array([1 - knob(), knob()])


def leaning_rule(zero, stage, state):
    return jnp.array([1 - knob(), knob()]) + zero


class WithPartial(Agent):
    def init(self, key, known, oracles, episodes):
        return jnp.zeros(())

    def plan(self, key, state):
        return jax.tree_util.Partial(leaning_rule, state), 1


@dataclasses.dataclass(frozen=True)
class Knob(Recorder):
    def finish(self, notes, ending):
        return {"knob": knob()}


def family(key):
    return jsr.envs.from_arrays(np.ones((1, 2, 1)), jnp.array([[2 * knob(), 0.0]]), 1)


def constant_fit(X, y, weights):
    return jnp.full(X.shape[1], knob())


show = jax.jit(lambda x: x + knob())
PAYS_KNOB = still(lambda key, x, a: (x, knob(), False), lambda x: knob()[None])
PAYS_ACTION = still(lambda key, x, a: (x, 1.0 * a, False))
PURE = jsr.regret_function(ARMS, Leaning(), 1)
BANDIT = jsr.envs.linear_bandit(np.eye(2), [1, 0])
READERS = {
    "family": lambda: jsr.estimate_regret(family, Uniform(), 1, 1).mean,
    "agent": lambda: jsr.estimate_regret(ARMS, Leaning(), 1, 1).mean,
    "bandit agent": lambda: jsr.estimate_regret(BANDIT, LeaningOnArms(), 1, 1).mean,
    "recorder": lambda: jsr.estimate_regret(ARMS, Uniform(), 1, 1, record=Knob()).records["knob"],
    "regressor": lambda: jsr.estimate_regret(
        TWO_STEPS, FQI(2, regressor=constant_fit), 9, 1, record="weights"
    ).records["weights"][0, 0],
    "fitted_q": lambda: jsr.fitted_q(TWO_STEPS, np.ones((1, 2, 1)), regressor=constant_fit)[0][0],
    "regret_function": lambda: PURE(KEY).final,
    "simulator": lambda: jsr.estimate_return(PAYS_KNOB, Uniform(), 1, 1).mean,
    "step": lambda: jsr.step(KEY, PAYS_KNOB, jsr.reset(KEY, PAYS_KNOB), 0)[1],
    "rollout": lambda: jsr.rollout(KEY, PAYS_KNOB, [0.5, 0.5]).rewards,
    "under jit": lambda: jax.jit(lambda key: jsr.rollout(key, PAYS_KNOB, [1, 0]).rewards)(KEY),
    "log": lambda: [(log := jsr.offline.collect(PAYS_KNOB, 2)).rewards, log.states[:, 0]],
}


@pytest.mark.parametrize("reader", READERS)
def test_an_edit_is_seen(reader):
    knob()  # the user's own trace, which holds JAX's copy of the array
    for value in (0.25, 0.75, 0.25):
        compiled = cache.counts.total()
        turn(value)
        np.testing.assert_allclose(READERS[reader](), value)
    assert cache.counts.total() == compiled  # back at the first value, nothing is compiled


def test_an_edit_to_a_partial_policy_is_seen():
    for value in (0.0, 1.0):
        turn(value)
        assert jsr.estimate_return(PAYS_ACTION, WithPartial(), 1, 2).mean == value


def test_a_redefined_host_callback_is_seen():
    def step(key, x, action):
        return x, jax.pure_callback(host[0], x, vmap_method="sequential"), False

    host = [lambda: np.float32(1)]
    env = still(step)
    for value in (1, 2):
        host[0] = lambda value=value: np.float32(value)
        assert jsr.estimate_return(env, Uniform(), 1, 1, rollouts=2).mean == value


def test_an_adapter_keeps_one_version_of_the_code():
    adapters = []
    for value in (0.25, 0.75):
        turn(value)
        adapters += [jsr.interop.to_gymnasium(PAYS_KNOB, observation=x) for x in ("features", show)]
    turn(2)
    for adapter, value in zip(adapters, (0.25, 0.25, 0.75, 0.75), strict=True):
        assert [adapter.reset()[0][0], adapter.step(0)[1]] == [value, value]


def test_an_agent_may_hold_an_mdp_and_read_it_with_numpy():
    class Told(Agent):
        def __init__(self, mdp):
            self.mdp = mdp

        def init(self, key, known, oracles, episodes):
            return ()

        def plan(self, key, state):
            return np.eye(2)[np.argmin(self.mdp.rewards, axis=1)], 1

    assert jsr.estimate_regret(ARMS, Told(ARMS), 3, 1).mean == 3


def test_a_fit_inside_a_float64_learner_keeps_the_simulators_precision():
    class Fitting(Agent):
        def needs(self, known, episodes):
            return Needs(2, longest=8, float64=True)

        def init(self, key, known, oracles, episodes):
            return known, jnp.zeros((1, 2))

        def plan(self, key, state):
            return [0.5, 0.5], 8

        def update(self, key, state, data):
            return state[0], jsr.fitted_q(state[0], data, regressor="least-squares").weights

        def report(self, state):
            return {"weights": state[1]}

    env = jsr.envs.from_functions(
        lambda key: 0.0,
        lambda key, x, a: (x, 1.0, False),
        lambda x, a: (jnp.arange(2) == a) * float(jnp.zeros(()).dtype.itemsize),
        num_actions=2,
        horizon=1,
    )
    weights = jsr.estimate_return(env, Fitting(), 9, 1, record="weights").records["weights"]
    np.testing.assert_allclose(weights, 1 / 4)


def test_an_edit_to_a_class_is_seen(monkeypatch):
    class Mine(Uniform):
        pass

    assert jsr.estimate_regret(ARMS, Mine(), 4, 1).mean == 2
    Mine.plan = lambda *_: (jnp.array([[1.0, 0.0]]), 0)
    assert jsr.estimate_regret(ARMS, Mine(), 4, 1).mean == 0
    assert jsr.estimate_regret(ARMS, Uniform(), 4, 1).mean == 2
    monkeypatch.setattr(
        Uniform, "plan", functools.wraps(Uniform.plan)(lambda *_: (jnp.array([[0.0, 1.0]]), 0))
    )
    assert jsr.estimate_regret(ARMS, Uniform(), 4, 1).mean == 4


def test_a_numpy_constant_follows_the_precision():
    second = np.array([[0.0, 1.0]])

    class Fixed(Agent):
        def init(self, key, known, oracles, episodes):
            return jnp.zeros((1, 2))

        def plan(self, key, state):
            return state + second, 1

    for precision in ("float32", "float64"):
        assert jsr.estimate_regret(ARMS, Fixed(), 10, 2, precision=precision).mean == 10


def test_every_learner_meets_the_same_simulator():
    """Ten steps of 0.1 reach 1 in float32, and fall short in float64, which LSVI-UCB needs."""
    env = still(lambda key, x, a: (x + 0.1, (x + 0.1 >= 1) * 1.0, False), horizon=10)
    results = [jsr.estimate_return(env, agent, 20, 2) for agent in (Uniform(), LSVIUCB())]
    assert [x.settings["precision"] for x in results] == ["float32", "float64"]
    assert [x.mean for x in results] == [20, 20]
    with enable_x64(True):
        assert jsr.estimate_return(env, Uniform(), 20, 2).mean == 0


def test_nan_is_not_an_ending():
    with pytest.raises(ValueError, match="NaN for terminated"):
        jsr.estimate_return(still(lambda key, x, a: (x, 1.0, x / x), horizon=4), Uniform(), 1, 2)


HANG = """
import jax, jax.numpy as jnp, numpy as np, jsparserl as jsr
from concurrent.futures import ThreadPoolExecutor

def ridge(X, y, weights):
    weighted = X * weights[:, None]
    return jnp.linalg.solve(weighted.T @ X + jnp.eye(X.shape[1]), weighted.T @ y)

mdp = jsr.envs.random_sparse(8, 32, 256, 4, 4)
assert jsr.estimate_regret(mdp, jsr.agents.LSVIUCB(schedule="doubling"), 4096, 4).mean > 0
run = jax.jit(jax.vmap(jsr.regret_function(mdp, jsr.agents.FQI(400, regressor=ridge), 1000)))
keys = jax.random.split(jax.random.key(0), 4)
finals = list(ThreadPoolExecutor(4).map(lambda _: np.asarray(run(keys).final), range(16)))
np.testing.assert_allclose(finals, [finals[0]] * 16)
"""


def test_batched_lapack_never_hangs_on_two_cores():
    prefix = "import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])"
    script = (prefix if hasattr(os, "sched_setaffinity") else "") + HANG
    subprocess.run([sys.executable, "-c", script], check=True, timeout=400)


def test_a_first_use_inside_a_users_jit_does_not_make_it_compile_twice():
    script = """
import jax, jsparserl as jsr
traces = []
double = jax.jit(lambda x: traces.append(jsr.solve_lasso) or 2 * x)
assert double(1.0) == double(1.0) and len(traces) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", ["cholesky", "inv", "eigvalsh", "svdvals", "det"])
def test_batched_lapack_keeps_its_values(name):
    jsr.optimal_value(ARMS)  # any first call puts the guard in place
    for shape in ((3, 2, 20, 20), (201, 3, 3)):
        roots = np.random.default_rng(0).normal(size=shape) / shape[-1]
        matrices = roots @ roots.swapaxes(-1, -2) + np.eye(shape[-1])
        found = jax.jit(getattr(jnp.linalg, name))(matrices)
        np.testing.assert_allclose(found, getattr(np.linalg, name)(matrices), rtol=1e-4, atol=1e-5)


def test_edits_are_seen_while_old_traces_are_dropped(monkeypatch):
    monkeypatch.setattr("jsparserl.common.workarounds._MOST_TRACING_SECONDS", -1)
    for value in 1, 2:
        turn(value)
        assert jsr.estimate_return(PAYS_KNOB, Uniform(), 1, 1).mean == value


@pytest.mark.slow
def test_memory_levels_off_over_many_edits():
    def after(values):
        for value in values:
            turn(value)
            assert jsr.estimate_return(PAYS_KNOB, Uniform(), 1, 1).mean == value
        gc.collect()
        return np.array(
            [psutil.Process().memory_info().rss / 1e6, len(psutil.Process().memory_maps(False))]
        )

    first, second = after(range(100)), after(range(100, 200))
    assert ((second - first) / 100 < [0.5, 0.5]).all()  # megabytes and mappings for each edit
