"""The installed JAX computes correctly, and a release that does not is refused."""

import subprocess
import sys
import tomllib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from packaging.requirements import Requirement

from jsparserl.common.pytree import enable_x64


@pytest.mark.parametrize(("dtype", "count"), [("float32", 32_769), ("float64", 16_385)])
def test_a_mapped_sum_of_squares_is_right_in_every_row(dtype, count):
    """JAX 0.10.2 gets one row wrong."""
    rng = np.random.default_rng(0)
    rows, matrix = rng.normal(size=(count, 3)).astype(dtype), rng.normal(size=(3, 3)).astype(dtype)
    with enable_x64(dtype == "float64"), jax.default_matmul_precision("highest"):
        found = jax.jit(jax.vmap(lambda row: jnp.sum((matrix @ row) ** 2)))(rows)
    np.testing.assert_allclose(found, np.sum((rows @ matrix.T) ** 2, axis=1), rtol=1e-4, atol=1e-5)


def test_installing_avoids_the_faulty_release():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    wanted = {r.name: r.specifier for r in map(Requirement, project["project"]["dependencies"])}
    for name in ("jax", "jaxlib"):
        assert list(wanted[name].filter(["0.10.1", "0.10.2", "0.11.0"])) == ["0.10.1", "0.11.0"]


def test_the_faulty_release_is_refused_at_first_use():
    program = """import jax, jaxlib.version, jsparserl as jsr
jaxlib.version.__version__ = "0.10.2"
jsr.envs.chain()"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ImportError: JAX 0.10.2 computes some sums wrongly" in run.stderr
