"""Nothing is lost and nothing stale is reused: real processes, signals and damaged files."""

import contextlib
import errno
import os
import shutil
import signal
import subprocess
import sys
import time
import types
from pathlib import Path

import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from click.testing import CliRunner

import jsparserl as jsr
from jsparserl.cli import main
from jsparserl.runs import devices
from jsparserl.runs.recorders import Recorder
from jsparserl.studies import runs
from jsparserl.studies.cache import BatchCache
from jsparserl.studies.digest import Digest
from tests.cheap_agents import Coin, SlowCoin, two_arms

ROOT = Path(__file__).parents[1]
STUDY = """\
episodes = 100
num_seeds = 256
batch_size = 4
environment = {name = "tests.cheap_agents:two_arms", gap = [1, 2]}
agents = "tests.cheap_agents:SlowCoin"
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture
def no_reports(monkeypatch):
    """Figures are most of the cost of a tiny study."""
    monkeypatch.setattr(jsr.studies.Study, "save", lambda *_, **__: None)


def stored(folder):
    return sorted(folder.rglob("[0-9]*.npz"))


def counts(study):
    return study.dataset.attrs["computed_batches"], study.dataset.attrs["reused_batches"]


def sweep(out, **keys):
    defaults = {"environment": two_arms(), "agents": Coin, "episodes": 100, "num_seeds": 16}
    return jsr.sweep(out=out, **{"batch_size": 8, **defaults, **keys})


@contextlib.contextmanager
def midway(folder, *arguments):
    """A slow command, once it has added two batches to the folder."""
    wanted, deadline = len(stored(folder)) + 2, time.monotonic() + 300
    with subprocess.Popen(
        [sys.executable, "-m", "jsparserl", *map(str, arguments)],
        env=os.environ | {"BATCH_SECONDS": "1"},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            while len(stored(folder)) < wanted:
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.05)
            yield process
        finally:
            process.kill()


@posix
@pytest.mark.slow
def test_a_sweep_survives_ctrl_c_kill_a_rival_and_a_full_disk(tmp_path, no_reports):
    study, out = tmp_path / "study.toml", tmp_path / "out"
    study.write_text(STUDY)
    with midway(out, "sweep", study, "--out", out) as process:
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert process.stderr.read().strip().startswith("Interrupted")
    with midway(out, "sweep", study, "--out", out) as process:
        with pytest.raises(ValueError, match="another run is using"):
            jsr.sweep(study, out)
        assert process.poll() is None
    before = {path: path.read_bytes() for path in stored(out)}

    limited = (
        "import resource; from jsparserl.cli import main; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)); main()"
    )
    command = [sys.executable, "-B", "-c", limited, "sweep", study, "--out", out]
    # The limit would leave half-written entries in the compilation cache too.
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    full = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (full.returncode, full.stderr.count("\n")) == (2, 1), full.stderr
    assert "cannot write to" in full.stderr
    assert {path: path.read_bytes() for path in out.rglob("*.npz")} == before

    resumed = jsr.sweep(study, out)
    assert counts(resumed) == (128 - len(before), len(before))
    xr.testing.assert_equal(resumed.dataset, jsr.sweep(study).dataset)


@posix
def test_a_single_run_resumes_and_extends(tmp_path):
    out = tmp_path / "run.nc"
    command = ["run", "--env", "tests.cheap_agents:two_arms", "--episodes", "100", "--no-plot"]
    command += ["--agent", "tests.cheap_agents:SlowCoin", "--batch-size", "4", "--out", str(out)]
    command += ["--record", "gap"]
    with midway(tmp_path, *command, "--num-seeds", 256):
        pass
    kept = len(stored(tmp_path))
    resumed = CliRunner().invoke(main, [*command, "--num-seeds", "256"])
    assert f"{64 - kept} computed, {kept} reused" in resumed.stderr
    assert list(tmp_path.iterdir()) == [out]

    longer = CliRunner().invoke(main, [*command, "--num-seeds", "262", "--first-seed", "2"])
    assert "2 computed, 64 reused" in longer.stderr
    unbroken = jsr.estimate_regret(
        two_arms(), SlowCoin(), 100, 262, first_seed=2, batch_size=4, record="gap"
    )
    xr.testing.assert_identical(jsr.load_result(out).to_xarray(), unbroken.to_xarray())
    changed = CliRunner().invoke(main, [*command, "--num-seeds", "8", "-a", "miss=0.3"])
    assert (changed.exit_code, "reused" in changed.stderr) == (0, False)


@posix
def test_a_result_that_another_process_has_locked_is_reused(tmp_path):
    out = tmp_path / "run.nc"
    command = ["run", "--env", "tests.cheap_agents:two_arms", "--agent", "tests.cheap_agents:Coin"]
    command += ["--num-seeds", "8", "--batch-size", "8", "--no-plot", "--out", str(out)]
    CliRunner().invoke(main, command)
    hold = f"import h5py; file = h5py.File({str(out)!r}, 'r+'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], **pipes) as holder:
        assert holder.stdout.readline() == b"\n"
        assert jsr.load_result(out).num_seeds == 8
        assert "0 computed, 1 reused" in CliRunner().invoke(main, command).stderr
        holder.communicate(b"\n")


@posix
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_killed_run_blocks_nobody(tmp_path, no_reports, monkeypatch, code):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    sweep(tmp_path)
    (tmp_path / "batches" / "lock").write_text("4242\nanother-host\n")
    monkeypatch.setattr("fcntl.flock", unsupported)
    assert counts(sweep(tmp_path, num_seeds=24)) == (1, 2)


def test_more_seeds_points_and_instances_compute_only_what_is_new(tmp_path, no_reports):
    def run(gap, **keys):
        return sweep(tmp_path, environment={"name": two_arms, "gap": gap}, **keys)

    assert counts(run(1, num_seeds=12)) == (2, 0)
    assert counts(run([1], episodes=1e2)) == (0, 2)
    assert counts(run([2, 1], num_seeds=24)) == (4, 2)
    assert counts(run([2, 1], num_seeds=24, instances=2)) == (6, 6)
    assert counts(run(1, agents={"name": Coin, "label": "renamed"})) == (0, 2)


def test_another_machine_keeps_the_first_ones_batch_size(tmp_path, no_reports, monkeypatch):
    monkeypatch.setattr(devices, "choose_batch_size", lambda *_, **__: 8)
    sweep(tmp_path, batch_size=None)
    monkeypatch.setattr(devices, "choose_batch_size", lambda *_, **__: 64)
    assert counts(sweep(tmp_path, batch_size=None, num_seeds=32)) == (2, 2)
    with pytest.warns(UserWarning, match="fixed the batch size at 8"):
        sweep(tmp_path, batch_size=None, num_seeds=8 * 33)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"episodes": 101},
        {"checkpoints": 3},
        {"record": "gap"},
        {"precision": "float64"},
        {"agents": Coin(miss=0.3)},
        {"environment": two_arms(horizon=2)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_changed_settings_reuse_nothing_and_lose_nothing(tmp_path, no_reports, change):
    sweep(tmp_path)
    assert counts(sweep(tmp_path, **change)) == (2, 0)
    assert counts(sweep(tmp_path)) == (0, 2)


def test_a_changed_file_or_library_is_not_mixed_in(tmp_path, no_reports, monkeypatch):
    file, regrets = tmp_path / "mine.npz", []
    for gap in (1, 2):
        jsr.envs.save(file, two_arms(gap))
        regrets.append(sweep(tmp_path, environment=file).dataset["regret"])
    np.testing.assert_array_equal(regrets[1], 2 * regrets[0])
    assert counts(sweep(tmp_path, environment=file)) == (0, 2)
    newer = runs.versions() | {"jax": "99"}
    monkeypatch.setattr(runs, "versions", lambda: newer)
    assert counts(sweep(tmp_path, environment=file)) == (2, 0)


@pytest.mark.parametrize("reader", ["family", "agent", "recorder"])
def test_a_file_that_a_users_code_reads_is_noticed(tmp_path, no_reports, reader):
    def read():
        return float(np.load(tmp_path / "number.npy"))

    class Reading(Coin):
        def init(self, key, known, oracles, episodes):
            return super().init(key, known, oracles, episodes) * read()

    class Noting(Recorder):
        def finish(self, notes, ending):
            return {"noted": np.float32(read())}

    keys, variable = {
        "family": ({"environment": lambda key: two_arms(gap=read())}, "regret"),
        "agent": ({"agents": Reading}, "regret"),
        "recorder": ({"record": Noting()}, "record_noted"),
    }[reader]
    studies = []
    for number in (1, 0.5, 1):
        np.save(tmp_path / "number.npy", number)
        studies.append(sweep(tmp_path, **keys))
    assert list(map(counts, studies)) == [(2, 0), (2, 0), (0, 2)]
    np.testing.assert_allclose(studies[1].dataset[variable], studies[0].dataset[variable] / 2, 1e-6)


NOTEBOOK = """
import functools, jax, numpy as np
RATE, TABLE = 0.5, np.zeros(2000)
@jax.jit
def helper(x, scale=2):
    "Doubles."
    return scale * x * RATE + TABLE[0]
def shifted(by):
    return lambda x: x + by
class Base:
    @staticmethod
    def start():
        return 1
class Mine(Base):
    def plan(self, x):
        return [helper(y) for y in x]  # a comment
agent = Mine()
agent.shift = functools.partial(shifted(3), 4)
"""


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("0.5", "0.6", True),
        ("np.zeros(2000)", "np.eye(2000)[1000]", True),
        ("scale * x", "scale + x", True),
        ("scale=2", "scale=3", True),
        ("return 1", "return 2", True),
        ("shifted(3)", "shifted(5)", True),
        (", 4)", ", 5)", True),
        ("# a comment", "\n\n", False),
        ("Doubles.", "Scales.", False),
        ("agent = ", "num_seeds = 5\nagent = ", False),
    ],
)
def test_edits_to_a_users_code_are_noticed(old, new, matters):
    def digest(source):
        namespace = {"__name__": "__main__"}
        exec(source, namespace)
        return Digest(namespace["agent"]).text

    assert (digest(NOTEBOOK) != digest(NOTEBOOK.replace(old, new))) == matters


class Slotted:
    __slots__ = ("rate",)

    def __init__(self, rate):
        self.rate = rate


def module(name, **attributes):
    made = types.ModuleType(name)
    vars(made).update(attributes)
    return made


def with_attribute(rate):
    def helper():
        return helper.rate

    helper.rate = rate
    return helper


def long(rate):
    """It differs only where a `repr` leaves numbers out."""
    return np.where(np.arange(2000) == 1000, rate, 1.0)


HOLDERS = {
    "frame": lambda rate: pd.DataFrame({"rate": long(rate)}),
    "sparse": lambda rate: scipy.sparse.csr_array(long(rate)[None]),
    "generator": np.random.default_rng,
    "slots": Slotted,
    "namespace": lambda rate: types.SimpleNamespace(rate=[rate]),
    "function": with_attribute,
    "module": lambda rate: module("mine", inner=module("mine.inner", rate=rate)),
    "special method": lambda rate: type("Table", (), {"__getitem__": lambda *_: rate})(),
}


@pytest.mark.parametrize("kind", HOLDERS)
def test_whatever_a_global_holds_is_noticed(kind):
    def digest(rate):
        namespace = {"__name__": "__main__", "held": HOLDERS[kind](rate)}
        exec("def family(key): return held.inner.rate", namespace)
        return Digest(namespace["family"]).text

    assert digest(2) == digest(2) != digest(3)


def test_the_settings_of_a_librarys_functions_are_noticed():
    first, again, other = (Digest(Coin(), optax.adam(x)).text for x in (0.1, 0.1, 0.2))
    assert first == again != other


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-40]),
        lambda path: shutil.copy(path.with_name("1.npz"), path),
    ],
    ids=["bit", "empty", "truncated", "misplaced"],
)
def test_a_damaged_batch_is_computed_again(tmp_path, no_reports, damage):
    first = sweep(tmp_path)
    damage(stored(tmp_path)[0])
    with pytest.warns(UserWarning, match="0.npz is damaged"):
        second = sweep(tmp_path)
    assert counts(second) == (1, 1)
    xr.testing.assert_equal(second.dataset, first.dataset)
    assert counts(sweep(tmp_path)) == (0, 2)


def test_the_first_batch_format_still_loads():
    folder = ROOT / "tests" / "fixtures"
    choices = BatchCache.earlier_choices(folder, "batches-v1")
    assert choices == {"batch_size": 2, "sampler": "counts", "precision": "float64"}
    outcome = BatchCache.of(folder, "batches-v1", choices).read(0)
    assert outcome.curve.tolist() == [[1, 2], [3, 4]]
    assert outcome.records["gap"].tolist() == [0.5, 0.25]
