"""Runs the manual's `jsparserl` commands as written, in order, in one empty folder."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from manual import PAGES, blocks

import jsparserl as jsr

NEED_OTHER_MACHINES = {"--full", "--scheduler"}


def write_readers_files(folder: Path) -> list[str]:
    """The files that the commands call the reader's own. Returns the study files' names."""
    mdp = jsr.envs.random_sparse(states=4, actions=4, dim=8, sparsity=3)
    jsr.envs.save(folder / "mine.npz", mdp)
    (folder / "mine.py").write_text(next(blocks(PAGES["agents"], "python")), encoding="utf-8")
    studies = [source for page in PAGES.values() for source in blocks(page, "toml")]
    names = [f"study{index or ''}.toml" for index in range(len(studies))]
    for name, source in zip(names, studies, strict=True):
        (folder / name).write_text(source, encoding="utf-8")
    return names


def commands() -> Iterator[list[str]]:
    for page in PAGES.values():
        for line in "".join(blocks(page, "sh")).splitlines():
            if line.startswith("jsparserl "):
                yield shlex.split(line, comments=True)


def passes(command: list[str], folder: Path) -> bool:
    """Prints one line, and the command's output only if it fails."""
    if NEED_OTHER_MACHINES.intersection(command):
        print(f"left   {shlex.join(command)}", flush=True)
        return True
    start = time.perf_counter()
    run = subprocess.run([sys.executable, "-m", *command], cwd=folder, capture_output=True)
    verdict = "FAILED" if run.returncode else "ok    "
    print(f"{verdict} {shlex.join(command)}: {time.perf_counter() - start:.0f} s", flush=True)
    if run.returncode:
        print(run.stdout.decode(), run.stderr.decode(), flush=True)
    return run.returncode == 0


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["JSPARSERL_CACHE"] = str(folder / "cache")
        checks = [["jsparserl", "sweep", name, "--dry-run"] for name in write_readers_files(folder)]
        failed = [command for command in (*checks, *commands()) if not passes(command, folder)]
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
