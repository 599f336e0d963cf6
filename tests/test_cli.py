"""The commands as users type them."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import jsparserl as jsr
from jsparserl.cli import main
from tests.small_mdps import random_arrays

SMALL = "-e states=4 -e actions=8 -e dim=32 -e sparsity=3 -e signal=0.4 --horizon 3"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def test_run_gives_pythons_numbers_a_table_a_plot_and_a_file(tmp_path):
    line = f"run {SMALL} -a explore-episodes=60 -a lam=0.1 --episodes 2e3 --num-seeds 7"
    line += " --agent Lasso-FQI --batch-size 5"
    assert "mean regret" in command(line).stdout
    printed = json.loads(command(line + " --json").stdout)
    mdp = jsr.envs.random_sparse(4, 8, 32, 3, horizon=3, signal=0.4)
    expected = jsr.estimate_regret(mdp, jsr.agents.LassoFQI(60, 0.1), 2000, 7, batch_size=5)
    assert printed["mean"] == expected.mean == jsr.load_result("run.nc").mean
    assert set(jsr.load_result("run.nc").checkpoints) == {*expected.checkpoints, 60}
    assert 60 not in expected.checkpoints
    assert {"interval", "num_seeds", "episodes", "optimal_value"} <= set(printed)
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")
    assert command("plot run.nc --log --out curve.pdf").exit_code == 0
    assert (tmp_path / "curve.pdf").read_bytes().startswith(b"%PDF")


def test_run_on_a_file_and_on_gymnasium():
    arrays = random_arrays(0)
    np.savez("mine.npz", P=arrays["transitions"], R=arrays["rewards"], xi=arrays["initial"])
    expected = {
        "mine.npz --horizon 3": float(jsr.optimal_value(jsr.envs.from_arrays(**arrays))),
        "FrozenLake-v1 --horizon 20 -e map_name=4x4": 0.1991327,
    }
    for env, value in expected.items():
        ran = command(f"run --env {env} --agent uniform --num-seeds 1 --json --no-plot")
        assert json.loads(ran.stdout)["optimal_value"] == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --agent laso-fqi", "Did you mean 'lasso-fqi'"),
        ("run --env random-spars", "Did you mean 'random-sparse'"),
        ("run -e dimm=4", "Did you mean 'dim'"),
        ("run -a lam", "NAME=VALUE"),
        ("run --horizon 3 -e horizon=4", "given twice"),
        ("run --agent :Mine", "module:name"),
        ("run --episodes -3", "at least 1"),
        ("run --num-seeds 2.5", "whole number"),
        ("run --env missing.npz", "missing.npz"),
        ("run -e dim=1e12", "of memory"),
        ("run --plot curve.doc", ".png"),
        ("plot run.nc", "damaged"),
    ],
)
def test_bad_input_exits_with_2_and_harms_no_file(tmp_path, line, message):
    (tmp_path / "run.nc").write_bytes(b"earlier")
    ran = command(line)
    assert (ran.exit_code, ran.stdout) == (2, "")
    assert message in ran.stderr
    assert (tmp_path / "run.nc").read_bytes() == b"earlier"


def test_output_survives_an_encoding_without_greek():
    ran = CliRunner(charset="cp1252").invoke(main, ["inspect", "gaussian-bandit", "-e", "dim=8"])
    assert (ran.exit_code, "u03c3_min" in ran.stdout) == (0, True)


def python(script, **environment):
    kept = {name: value for name, value in os.environ.items() if "_CACHE" not in name}
    ran = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=kept | environment
    )
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


@pytest.mark.slow
def test_the_command_line_caches_its_compilations(tmp_path):
    script = "from jsparserl.cli import main; main('run --agent uniform --no-plot'.split())"
    python(script, XDG_CACHE_HOME=str(tmp_path), JSPARSERL_CACHE="", JAX_COMPILATION_CACHE_DIR="")
    assert list((tmp_path / "jsparserl" / "programs").iterdir())


def test_importing_has_no_side_effects():
    python("""
import sys
import jsparserl as jsr, jsparserl.cli
assert "jax" not in sys.modules
import jax
from jax._src import xla_bridge
before = dict(jax.config.values)
for package in (jsr, jsr.agents, jsr.envs, jsr.theory):
    for name in set(package.__all__) - {"sweep"}:  # a sweep's result is made of tables
        getattr(package, name)
assert all(jax.config.values[name] == value for name, value in before.items())
assert not xla_bridge.backends_are_initialized()
assert not {"matplotlib", "pandas", "xarray", "gymnasium", "distributed"} & set(sys.modules)
""")
