"""Compiled programs, kept in memory and on disk.

The key is the lowered code itself, so a program that would give other numbers has another key.
JSPARSERL_CACHE names the folder, or is "off" to keep nothing.
"""

import collections
import contextlib
import functools
import hashlib
import os
import platform
import re
import stat
import threading
from pathlib import Path
from typing import Any, Literal

import jax
import jaxlib
from jax.experimental import serialize_executable

from jsparserl.common import workarounds
from jsparserl.common.files import replacing

Effort = Literal["low", "normal", "high"]

MOST_IN_MEMORY = 96  # each holds megabytes, and dozens of a process's limited memory mappings
MOST_BYTES_ON_DISK = 500e6

counts: collections.Counter[str] = collections.Counter()  # programs "compiled" and "loaded"

_executables: collections.OrderedDict[str, Any] = collections.OrderedDict()
_lock = threading.Lock()
_OURS = re.compile(r"[0-9a-f]{40}$|\.[0-9a-f]{40}\..*\.tmp$")  # entries, and cut-off writes
_CHECKSUM_BYTES = 32


def folder() -> Path | None:
    """Where programs are kept, or None if caches are off."""
    chosen = os.environ.get("JSPARSERL_CACHE", "")
    if chosen.lower() == "off":
        return None
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.path.expanduser(chosen) or home / "jsparserl") / "programs"


def cores() -> int:
    """The CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def says_it_all(code: str) -> bool:
    """Whether lowered code determines its results. A host callback's Python is not in it."""
    return not re.search(r"@\w*callback|jax\.const", code)


def settings() -> str:
    """All of JAX's, since any of them may change a result."""
    return repr(sorted(jax.config.values.items()))


def executable(lowered: Any, devices: tuple[Any, ...], effort: Effort = "normal") -> Any:
    """A lowered function, compiled: from memory, else from disk, else by XLA.

    On a CPU, "low" effort compiles three times sooner and runs three times slower. "high" takes
    twice as long, which pays where a long loop updates large arrays in place.
    """
    code, place = lowered.as_text(), folder()
    if place is None or not says_it_all(code):
        return _compile(lowered, devices, effort)
    types = str(lowered.in_avals), str(lowered.out_info)  # the code shows a key as integers
    key = hashlib.sha256(repr((code, types, effort, _target(devices))).encode()).hexdigest()[:40]
    with _lock:
        compiled = _executables.pop(key, None)
    compiled = compiled or _load(place / key, lowered, devices)
    if compiled is None:
        compiled = _compile(lowered, devices, effort)
        if not _jax_keeps_programs():
            _store(place / key, compiled)
    with _lock:
        _executables[key] = compiled
        if len(_executables) > MOST_IN_MEMORY:
            _executables.popitem(last=False)
    return compiled


def _compile(lowered: Any, devices: tuple[Any, ...], effort: Effort) -> Any:
    counts["compiled"] += 1
    if devices[0].platform != "cpu":
        return lowered.compile()
    options: dict[str, Any] = {
        "xla_cpu_parallel_codegen_split_count": min(cores(), 32),
        "xla_cpu_prefer_vector_width": 512,
    }
    if effort == "low":
        options["xla_backend_optimization_level"] = 0
    if effort == "high":
        # Each core has its own seeds, and sharing a small kernel costs more than running it.
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    if effort != "high" and jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    return lowered.compile(options)


def _target(devices: tuple[Any, ...]) -> Any:
    """All that machine code depends on besides its source. A cluster's nodes may share a folder."""
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
    hardware = [(device.id, device.device_kind) for device in devices]
    versions = jax.__version__, jaxlib.__version__, devices[0].client.platform_version
    return flags, settings(), hardware, versions, _processor()


@functools.cache
def _processor() -> Any:
    if platform.system() != "Linux":
        return platform.node()
    text = Path("/proc/cpuinfo").read_text(encoding="utf-8")
    return sorted(set(re.findall(r"^(?:flags|Features|model name).*", text, flags=re.M)))


def _load(path: Path, lowered: Any, devices: tuple[Any, ...]) -> Any:
    """None for a missing or damaged entry, which is then written anew."""
    try:
        with path.open("rb") as file:
            if not (_is_private(path.parent.stat()) and _is_private(os.fstat(file.fileno()))):
                return None
            content = file.read()
    except OSError:
        return None
    checksum, program = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    if checksum != hashlib.sha256(path.name.encode() + program).digest():
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the entries used last are removed last
    counts["loaded"] += 1
    with _lock, workarounds.without_false_alarms():
        return serialize_executable.deserialize_and_load(
            program, lowered.in_tree, lowered.out_tree, devices[0].client, devices
        )


def _is_private(status: os.stat_result) -> bool:
    """Whether nobody else could have put machine code there."""
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return os.name != "posix" or (status.st_uid == os.geteuid() and not shared)


def _jax_keeps_programs() -> bool:
    """Whether the user turned JAX's own cache on. A program from there is written without code."""
    return bool(jax.config.values["jax_compilation_cache_dir"])


def _store(path: Path, compiled: Any) -> None:
    """A full or read-only disk, or a program that JAX cannot write, only costs time."""
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        program = serialize_executable.serialize(compiled)[0]
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds machine code
        if not _is_private(path.parent.stat()):
            return
        with replacing(path) as scratch:
            scratch.touch(mode=0o600)
            scratch.write_bytes(hashlib.sha256(path.name.encode() + program).digest() + program)
        entries = [
            (entry.stat(), entry) for entry in path.parent.iterdir() if _OURS.match(entry.name)
        ]
        kept = 0
        for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
            kept += status.st_size
            if kept > MOST_BYTES_ON_DISK:
                entry.unlink()
