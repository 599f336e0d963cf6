"""Several devices, and accelerators that CI does not have."""

import os
import re
import subprocess
import sys
from collections import namedtuple
from types import SimpleNamespace

import jax
import jax.export
import numpy as np
import pytest

import jsparserl as jsr
from benchmarks.host_waits import accelerator_choices, traced_batch
from jsparserl.common import categorical
from jsparserl.common.pytree import enable_x64
from jsparserl.runs import devices
from jsparserl.runs.job import Job

RUN = """
import jsparserl as jsr
mdp = jsr.envs.random_sparse(4, 8, 32, 3, horizon=3, signal=0.4)
result = jsr.estimate_regret(mdp, jsr.agents.LassoFQI(60, 0.1), 2000, 19, batch_size=5)
"""


def test_four_devices_give_one_devices_numbers(tmp_path):
    script = RUN + "import jax; assert jax.device_count() == 4; result.save('four.nc')"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, env=environment)
    exec(RUN, here := {})
    four = jsr.load_result(tmp_path / "four.nc")
    np.testing.assert_allclose(four.curve, here["result"].curve, rtol=1e-5)


def assert_suits_accelerators(traced, platform):
    module = traced.lower(lowering_platforms=(platform,)).as_text()
    for product in re.findall(r"stablehlo\.dot_general.*", module):
        assert "precision = [HIGHEST, HIGHEST]" in product
    assert not re.search(r"custom_call @\w*callback|stablehlo\.(infeed|outfeed|send|recv)", module)
    return module


def table():
    return jsr.envs.random_sparse(4, 64, 32, 3, horizon=3)


LOOPS = {
    "visits": lambda: (table(), jsr.agents.LassoFQI(15), 1000),
    "tallies": lambda: (table(), jsr.agents.LassoFQI(600), 1000),
    "counts": lambda: (table(), jsr.agents.LassoFQI(10**6), 10**7),
    "simulator": lambda: (jsr.envs.continuous_sparse(dim=16), jsr.agents.LassoFQI(40), 100),
    "bandit": lambda: (jsr.envs.gaussian_bandit(), jsr.agents.LinTS(), 100),
    "rival": lambda: (table(), jsr.agents.RLSVI(), 100),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_batch_lowers_for_accelerators_at_full_precision_without_callbacks(name):
    job = Job.create(*LOOPS[name](), 8)
    with enable_x64(job.float64), jax.default_matmul_precision("bfloat16"):
        traced = traced_batch(job.loop, 8)[0]
        for platform in ["cuda"] if job.float64 else ["cuda", "tpu"]:
            assert "dot_general" in assert_suits_accelerators(traced, platform)


def test_environments_keep_full_precision_under_a_users_own_jit():
    def draw(key):
        return jsr.envs.random_sparse(4, 4, 8, 3, seed=key), bandit.known.draw(key)

    bandit = jsr.envs.gaussian_bandit()
    assert "dot_general" in assert_suits_accelerators(
        jax.jit(draw).trace(jax.random.key(0)), "cuda"
    )


def gpu(gigabytes):
    return SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": gigabytes * 1e9})


def test_a_few_seeds_do_not_bring_a_large_batchs_curves_to_the_host():
    mdp, agent = jsr.envs.random_sparse(4, 4, 8, 3), jsr.agents.LassoFQI(60)
    job = Job.create(mdp, agent, 20_000, 16, checkpoints=20_000)
    assert 16 <= devices.choose_batch_size((gpu(80),), job, 16) <= 256
    assert devices.choose_batch_size((gpu(80),), job, 4096) == 4096


def test_batches_follow_an_accelerators_memory():
    def size(gigabytes, count=1):
        loop = namedtuple("Loop", "checkpoints features")(
            np.zeros(48), jax.ShapeDtypeStruct((10**8,), "u1")
        )
        job = SimpleNamespace(
            float64=True, bytes_per_seed=10**6, work=10**6, loop=loop, smallest_batch=16
        )
        return devices.choose_batch_size((gpu(gigabytes),) * count, job, 10**6)

    assert (size(2), size(16), size(16, count=4)) == (512, 4096, 4 * 4096)
    with pytest.raises(ValueError, match=r"101\.0 MB"):
        size(0.1)


MDP = jsr.envs.random_sparse(4, 32, 128, 3, horizon=3)


@pytest.mark.slow
def test_an_automatic_batch_shrinks_until_it_fits(monkeypatch):
    job = Job.create(MDP, jsr.agents.LassoFQI(60, 0.3), 2000, 64)
    whole, compile_batch, widths = job.compile()(0), devices.compile_batch, []

    def hungry(loop, size, on):
        widths.append(size)
        program = compile_batch(loop, size, on)
        program.memory = lambda: size * 10**6
        return program

    monkeypatch.setattr(devices, "compile_batch", hungry)
    monkeypatch.setattr(devices, "concurrent_batches", lambda _: 1)
    monkeypatch.setattr(devices, "memory_per_device", lambda _: 50e6)
    np.testing.assert_allclose(job.compile()(0).curve, whole.curve, rtol=1e-5)
    assert widths[-1] <= 50 < widths[0]


def test_alias_tables_use_no_float_division():
    chances = np.float32([0.5, 0.2, 0.3, 0.0, 1e-4])
    assert not re.search(r"divide.*f32", jax.jit(categorical.alias_table).lower(chances).as_text())


def test_a_tpu_without_a_cpu_backend_sets_up_tables_and_names_what_it_lacks(monkeypatch):
    tpu = SimpleNamespace(platform="tpu", memory_stats=lambda: {"bytes_limit": 16e9})

    def local_devices(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return [tpu]

    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr(jax, "local_devices", local_devices)
    assert Job.create(MDP, jsr.agents.LassoFQI(60), 2000, 8).settings["precision"] == "float32"
    with pytest.raises(ValueError, match="JAX_PLATFORMS=tpu,cpu"):
        Job.create(MDP, jsr.agents.LassoFQI(10**9), 10**12, 8)


@pytest.mark.parametrize("lam", [0.3, 0.02], ids=["sparse", "dense"])
def test_an_accelerators_choices_give_a_cpus_numbers(lam):
    def run():
        agent = jsr.agents.LassoFQI(300, lam)
        return jsr.estimate_regret(MDP, agent, 2000, 16, batch_size=16, record="values")

    expected = run()
    with accelerator_choices():
        found = run()
    np.testing.assert_allclose(found.records["values"], expected.records["values"], atol=5e-3)
