"""The memory guard sees the limits of a shell, a container and a cluster's job."""

import subprocess
import sys

import pytest

from jsparserl.common import memory

V1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"
V2 = "memory.max", "memory.current", "inactive_file"


@pytest.mark.parametrize(
    ("membership", "names", "limits"),
    [
        ("0::/job/step", V2, {"job/step": "max", "job": 9000}),
        ("0::/job/step", V2, {"job/step": 9000, "job": 20_000}),
        ("0::/", V2, {"": 9000}),
        ("5:cpu:/\n4:memory:/job/step\n0::/", V1, {"memory/job/step": 2**63, "memory/job": 9000}),
        ("4:memory:/hidden/by/the/container", V1, {"memory": 9000}),
    ],
)
def test_the_tightest_cgroup_binds(tmp_path, monkeypatch, membership, names, limits):
    (tmp_path / "membership").write_text(membership + "\n")
    for group, limit in limits.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        (tmp_path / group / names[0]).write_text(f"{limit}\n")
        (tmp_path / group / names[1]).write_text("5000\n")
        (tmp_path / group / "memory.stat").write_text(f"anon 3000\n{names[2]} 2000\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.free_memory() == 9000 - 3000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
def test_a_job_past_ulimit_is_refused_with_its_size():
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (7 * 10**9,) * 2); "
        "from jsparserl.cli import main; "
        "main('run --env chain -e states=20000 --horizon 5 --agent ucbvi --episodes 9'.split())"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr.count("\n")) == (2, 1), ran.stderr
    assert "a single seed of this job would need about" in ran.stderr
    assert "GB of memory" in ran.stderr
