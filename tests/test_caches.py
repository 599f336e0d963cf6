"""Edits compile little, and no cache gives a stale number."""

import json
import os
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparserl as jsr
from jsparserl.agents import LassoFQI, Uniform
from jsparserl.common.compilation import cache
from jsparserl.common.compilation.stages import call_cached
from jsparserl.runs import devices, progress

MDP = jsr.envs.random_sparse(4, 32, 128, 3, horizon=3)
ARMS = jsr.envs.from_arrays(np.ones((1, 2, 1)), [[1.0, 0.0]], 1)


def programs(mdp, agent, episodes=2000, seeds=64, **options):
    """How many programs a run compiles or loads."""
    before = cache.counts.total()
    jsr.estimate_regret(mdp, agent, episodes, seeds, **options)
    return cache.counts.total() - before


def test_edits_compile_only_what_they_change():
    class Mine(LassoFQI):
        pass

    programs(MDP, LassoFQI(150, 0.3))
    for seeds in (300, 24, 1):
        assert not programs(MDP, LassoFQI(150, 0.3), seeds=seeds)
    assert not programs(jsr.envs.random_sparse(4, 32, 128, 3, 3, 0.9, 4), LassoFQI(180, 0.4), 777)
    assert not programs(MDP, LassoFQI(150))
    assert not programs(MDP, Mine(150))
    assert programs(MDP, LassoFQI(150), record=["weights", "value_error", "policy"]) <= 1


def test_the_full_solver_takes_over_with_the_same_numbers():
    class Full(LassoFQI):
        """With code of its own, it gets the full solver from the start."""

        def report(self, state):
            return super().report(state)

    def weights(agent):
        return jsr.estimate_regret(MDP, agent, 2000, 64, record="weights").records["weights"]

    assert np.count_nonzero(weights(LassoFQI(150, 0.01))[:, 0], axis=1).min() > 32
    for lam in (0.3, 0.01):
        np.testing.assert_array_equal(weights(LassoFQI(150, lam)), weights(Full(150, lam)))


def test_programs_that_differ_only_in_a_callback_or_a_large_constant_are_told_apart():
    for value in (1.0, 2.0):
        table = np.append(np.zeros(50_000, "f4"), np.float32(value))
        inner = jax.jit(lambda x, table=table: x * jnp.asarray(table)[x.astype(int) + 49_999])
        assert call_cached(jax.jit(lambda x, inner=inner: inner(x)), np.float32(1)) == value
        calling = jax.jit(lambda x, v=value: jax.pure_callback(lambda _: np.float32(v), x, x))
        assert call_cached(calling, np.float32(1)) == value


def test_a_changed_array_is_a_changed_mdp():
    mdp = jsr.envs.from_arrays(np.ones((1, 2, 1)), [[1.0, 0.0]], 1)
    before = jsr.estimate_regret(mdp, Uniform(), 4, 1)
    mdp.rewards[0, 0] = 3
    after = jsr.estimate_regret(mdp, Uniform(), 4, 1)
    assert (before.mean, after.mean) == (2, 6)
    assert before.settings["fingerprint"] != after.settings["fingerprint"]


SCRIPT = """
import json, jax
settings = dict(jax.config.values)
import jsparserl as jsr
from jsparserl.common.compilation import cache
mean = jsr.estimate_regret(jsr.envs.chain(3, 3), jsr.agents.Uniform(), 100, 4).mean
assert all(jax.config.values[name] == value for name, value in settings.items())
print(json.dumps([mean, cache.counts["compiled"], cache.counts["loaded"]]))
"""


def test_a_second_process_compiles_nothing_and_a_cut_entry_heals(tmp_path):
    def run():
        unset = ("JSPARSERL_CACHE", "JAX_COMPILATION_CACHE_DIR")
        env = {k: v for k, v in os.environ.items() if k not in unset}
        command = [sys.executable, "-c", SCRIPT]
        env["XDG_CACHE_HOME"] = str(tmp_path)
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        assert "cpu_aot_loader" not in done.stderr
        return json.loads(done.stdout)

    mean, compiled, loaded = run()
    assert (loaded, compiled > 0) == (0, True)
    entry = next((tmp_path / "jsparserl" / "programs").iterdir())
    entry.write_bytes(entry.read_bytes()[:-100])
    assert run() == [mean, 1, compiled - 1]
    assert run() == [mean, 0, compiled]


@pytest.mark.slow
def test_a_program_from_jaxs_own_cache_is_not_stored_again(tmp_path):
    jaxs = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    for folder in ("first", "second", "second"):  # the third run would load programs without code
        env = os.environ | jaxs | {"JSPARSERL_CACHE": str(tmp_path / folder)}
        done = subprocess.run([sys.executable, "-c", SCRIPT], env=env, capture_output=True)
        assert done.returncode == 0, done.stderr


def add(amount):
    return call_cached(jax.jit(lambda x: x + amount), np.float32(0))


def test_the_folder_is_bounded_and_keeps_the_newest(tmp_path, monkeypatch):
    monkeypatch.setenv("JSPARSERL_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_jax_keeps_programs", lambda: False)
    add(101.5)
    (oldest,) = cache.folder().iterdir()
    (mine := cache.folder() / "notes.txt").write_text("not the cache's")
    for path in (oldest, mine):
        os.utime(path, (0, 0))
    monkeypatch.setattr(cache, "MOST_BYTES_ON_DISK", 2.5 * oldest.stat().st_size)
    add(102.5), add(103.5)
    assert len(list(cache.folder().iterdir())) == 3
    assert (oldest.exists(), mine.exists()) == (False, True)


def test_a_folder_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("JSPARSERL_CACHE", str(tmp_path / "file"))
    monkeypatch.setattr(cache, "_jax_keeps_programs", lambda: False)
    assert add(104.5) == 104.5


@pytest.fixture
def stored(tmp_path):
    """Runs a small program in a new process, and says how many it compiled and loaded."""
    script = (
        "import os, sys, numpy, jax; from jsparserl.common.compilation import cache, stages; {}\n"
        "assert stages.call_cached(lambda x: x + 1, numpy.float32(1)) == 2\n"
        "print(cache.counts['compiled'], cache.counts['loaded'])"
    )
    env = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}

    def run(first="pass"):
        command = [sys.executable, "-c", script.format(first)]
        output = subprocess.check_output(command, env=env | {"JSPARSERL_CACHE": str(tmp_path)})
        return tuple(map(int, output.split()))

    assert run() == (1, 0)
    return run


def test_a_hit_needs_no_stderr_or_temporary_folder_and_the_same_settings(stored):
    assert stored("import tempfile; tempfile.tempdir = '/missing'; os.close(2)") == (0, 1)
    assert stored("jax.config.update('jax_numpy_dtype_promotion', 'strict')") == (1, 0)


def test_code_that_others_could_have_written_is_not_loaded(stored, tmp_path):
    assert stored("me = os.geteuid(); os.geteuid = lambda: me + 1") == (1, 0)
    (tmp_path / "programs").chmod(0o770)
    assert stored() == (1, 0)


def test_the_switch_turns_every_cache_off(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("JSPARSERL_CACHE", "off")
    counts = [cache.counts["compiled"]]
    for _ in range(2):
        jsr.estimate_regret(ARMS, Uniform(), 4, 1)
        counts.append(cache.counts["compiled"])
    assert counts[2] - counts[1] == counts[1] - counts[0] > 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("show", [None, False])
def test_a_long_compilation_says_so_in_a_log(show, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE", 0.0)
    compile_batch = devices.compile_batch
    monkeypatch.setattr(devices, "compile_batch", lambda *a: time.sleep(0.2) or compile_batch(*a))
    jsr.estimate_regret(ARMS, Uniform(), 4, 1, progress=show)
    assert ("compiling" in capsys.readouterr().err) == (show is None)
