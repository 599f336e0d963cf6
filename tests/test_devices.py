"""Several devices, and accelerators that CI does not have."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.export
import numpy as np
import pytest

import jsparserl as jsr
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


@pytest.mark.parametrize(
    ("platform", "explore"), [("cuda", 15), ("tpu", 15), ("tpu", 600), ("cuda", 10**6)]
)
def test_the_batch_lowers_for_accelerators_at_full_precision_without_callbacks(platform, explore):
    mdp = jsr.envs.random_sparse(4, 64, 32, 3, horizon=3)
    simulation = Job.create(mdp, jsr.agents.LassoFQI(explore), 10**7, 8).simulation
    batch = devices.batch_function(simulation.program, tuple(jax.devices()[:1]))
    with enable_x64(simulation.float64), jax.default_matmul_precision("bfloat16"):
        arguments = np.zeros(2, "u4"), np.arange(8, dtype="u4"), simulation.inputs
        module = jax.export.export(batch, platforms=[platform])(*arguments).mlir_module()
    products = re.findall(r"stablehlo\.dot_general.*", module)
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
    assert not re.search(r"custom_call @\w*callback|stablehlo\.(infeed|outfeed|send|recv)", module)


def test_batches_follow_an_accelerators_memory():
    def size(gigabytes, count=1):
        stats = {"bytes_limit": gigabytes * 1e9}
        gpu = SimpleNamespace(platform="gpu", memory_stats=lambda: stats)
        return devices.choose_batch_size((gpu,) * count, 10**6, 10**8, 10**6)

    assert (size(2), size(16), size(16, count=4)) == (512, 4096, 4 * 4096)
    with pytest.raises(ValueError, match=r"101\.0 MB"):
        size(0.1)
