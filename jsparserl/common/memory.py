"""How much memory this process may still take."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which has no name in version 2: the limit, the use, and the prefix in memory.stat.
_CGROUP_NAMES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def free_memory() -> int:
    """The bytes left by the machine, by `ulimit -v` and by the cgroups of a container or job."""
    rooms = psutil.virtual_memory().available, *_room_under_ulimit(), *_room_in_cgroups()
    return max(0, min(rooms))


def _room_under_ulimit() -> Iterator[int]:
    if hasattr(psutil, "RLIMIT_AS"):  # other systems do not enforce it
        process = psutil.Process()
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
        if limit != psutil.RLIM_INFINITY:
            yield limit - process.memory_info().vms


def _room_in_cgroups() -> Iterator[int]:
    """The limit of every group above this process's own binds too."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_NAMES:
            continue
        limit_file, use_file, prefix = _CGROUP_NAMES[controller]
        own = Path(path.lstrip("/"))
        for group in (_CGROUPS / controller / level for level in (own, *own.parents)):
            # A container hides the levels above it, and "max" is no limit.
            with contextlib.suppress(OSError, ValueError):
                limit, use = (int((group / name).read_text()) for name in (limit_file, use_file))
                stat = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                # Cached files count as use, but are dropped on demand.
                cached = sum(int(stat.get(f"{prefix}{x}_file", 0)) for x in ("active", "inactive"))
                yield limit - use + cached
