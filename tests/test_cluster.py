"""A real Dask scheduler and two worker processes on 127.0.0.1."""

import concurrent.futures
import contextlib
import json
import os
import socket
import subprocess
import sys
import time

import dask
import distributed
import pytest
import xarray as xr

import jsparserl as jsr
from tests.cheap_agents import Coin, SlowCoin, two_arms

STUDY = {
    "environment": {"name": two_arms, "gap": [1, 2]},
    "agents": SlowCoin,
    "episodes": 100,
    "num_seeds": 64,
    "batch_size": 4,
}


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The scheduler's address, a client and the workers, which cannot import these tests."""
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "jsparserl").symlink_to(jsr.__path__[0])  # the copy under test, even if not installed
    environment = os.environ | {"BATCH_SECONDS": "0.2", "PYTHONPATH": ""}
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            options = [
                "--host",
                "127.0.0.1",
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
            ]
            command = [sys.executable, "-m", "dask", *arguments, *options]
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, env=environment))
            stack.callback(process.kill)
            return process

        file = folder / "scheduler.json"
        start("scheduler", "--port", "0", "--scheduler-file", file)
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        workers = [
            start("worker", address, "--no-nanny", "--nthreads", "1", "--local-directory", folder)
            for _ in range(2)
        ]
        client = stack.enter_context(distributed.Client(address))
        client.wait_for_workers(2, timeout=300)
        yield address, client, workers


@pytest.mark.slow
def test_killing_a_worker_changes_no_number(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(jsr.studies.Study, "save", lambda *_, **__: None)  # figures cost seconds
    address, client, workers = cluster
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(jsr.sweep, STUDY, tmp_path, scheduler=address)
        wait_for(lambda: running.done() or len(list(tmp_path.rglob("[0-9]*.npz"))) >= 4)
        wait_for(lambda: running.done() or all(client.processing().values()))
        assert not running.done(), running.result()
        workers[0].kill()
        remote = running.result()
    assert len(client.nthreads()) == 1
    assert remote.dataset.attrs["computed_batches"] == 32
    xr.testing.assert_equal(remote.dataset, jsr.sweep(STUDY).dataset)


def test_a_client_runs_tuning_and_reports_a_workers_error(cluster):
    agents = [
        {"name": Coin, "label": "tuned", "tune": {"miss": [0.3, 0.1]}},
        {"name": Coin, "label": "broken", "miss": 2},
    ]
    studies = []
    for scheduler in (cluster[1], None):
        with pytest.warns(UserWarning, match="broken.*no finite regret"):
            studies.append(jsr.sweep(STUDY, agents=agents, num_seeds=8, scheduler=scheduler))
    xr.testing.assert_equal(studies[0].dataset, studies[1].dataset)
    assert len(studies[0].failures) == 2


def test_results_and_studies_are_saved_while_a_client_is_open(cluster, tmp_path):
    assert distributed.default_client() is cluster[1]
    study = jsr.sweep(STUDY, tmp_path, num_seeds=4, scheduler=cluster[1])
    xr.testing.assert_identical(jsr.studies.load_study(tmp_path).dataset, study.dataset)
    result = jsr.estimate_regret(two_arms(), Coin(), 100, 8)
    result.save(tmp_path / "run.nc")
    assert jsr.load_result(tmp_path / "run.nc").mean == result.mean


def test_an_absent_scheduler_is_named():
    with socket.socket() as held, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        held.bind(("127.0.0.1", 0))  # ours, and not listening
        with pytest.raises(ValueError, match="no Dask scheduler answers"):
            jsr.sweep(STUDY, scheduler=f"tcp://127.0.0.1:{held.getsockname()[1]}")
