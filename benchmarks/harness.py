"""Timing and printing that all benchmarks share."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

CACHE_VARIABLES = "JAX_COMPILATION_CACHE_DIR", "JSPARSERL_CACHE"
CHECKOUT = Path(__file__).resolve().parents[1]


def seconds(work: Callable[[], Any]) -> float:
    """The wall time of one call, until JAX has finished."""
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def timed(work: Callable[[], Any], repeats: int = 3) -> tuple[float, float]:
    """The best time of `repeats` calls, and how much longer the first took: its compilation."""
    first = seconds(work)
    best = min(seconds(work) for _ in range(repeats))
    return best, max(0.0, first - best)


class Race(NamedTuple):
    """The medians of two measurements, and the ratio of the first to the second in each round."""

    first: float
    second: float
    ratios: np.ndarray

    @property
    def ratio(self) -> str:
        """The median, with the range."""
        return "{:.3g} ({:.3g} to {:.3g})".format(*np.quantile(self.ratios, [0.5, 0, 1]))


def race(first: Callable[[], float], second: Callable[[], float], rounds: int = 5) -> Race:
    """Takes two measurements in turns, so that both see the same spells of a shared machine."""
    firsts, seconds = np.transpose([(first(), second()) for _ in range(rounds)])
    return Race(float(np.median(firsts)), float(np.median(seconds)), firsts / seconds)


class Contest(NamedTuple):
    """One piece of work, done by jsparserl and by a peer. A call returns how much it did."""

    ours: Callable[[], float]
    theirs: Callable[[], float]
    unit: str
    peer: str
    agreement: Callable[[], str]  # what shows that both sides did the same, once they have run


def rate(work: Callable[[], float], least: float = 0.7) -> float:
    """The amount for each CPU second, over calls that take at least so many seconds."""
    start, done = time.process_time(), 0.0
    while (elapsed := time.process_time() - start) < least:
        done += work()
    return done / elapsed


def run_fresh(script: str, *arguments: Any, **variables: str) -> Any:
    """Runs Python source in a new process on one core (Linux).

    Args:
        script: its last line of output must be JSON.
        arguments: its `sys.argv[1:]`.
        variables: environment variables. `XDG_CACHE_HOME` is an empty folder unless given.

    Returns:
        That last line, parsed.
    """
    chosen = str(max(os.sched_getaffinity(0)))
    command = ["taskset", "-c", chosen, sys.executable, "-c", script, *map(str, arguments)]
    inherited = {k: v for k, v in os.environ.items() if k not in CACHE_VARIABLES}
    with tempfile.TemporaryDirectory() as cache:
        env = inherited | {"PYTHONPATH": str(CHECKOUT), "XDG_CACHE_HOME": cache} | variables
        output = subprocess.check_output(command, cwd=CHECKOUT, env=env, text=True)
    return json.loads(output.splitlines()[-1])


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def print_table(rows: Sequence[dict[str, Any]]) -> None:
    """A Markdown table, under a line that names the hardware."""
    device = jax.devices()[0].device_kind
    print(f"\n{platform.machine()}, {cores()} cores, JAX {jax.__version__} on {device}\n")
    print("| " + " | ".join(rows[0]) + " |\n|" + "---|" * len(rows[0]))
    for row in rows:
        print("| " + " | ".join(map(_cell, row.values())) + " |", flush=True)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
