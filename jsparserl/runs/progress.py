"""Saying what a long wait is for."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

_PATIENCE = 2.0  # seconds
_LOG_INTERVAL = 60.0


def progress_bar(seeds: int, show: bool | None) -> Any:
    """A tqdm bar on standard error. By default a log file gets it only once a minute."""
    from tqdm import tqdm

    pace = {} if show or _is_watched() else {"delay": _LOG_INTERVAL, "mininterval": _LOG_INTERVAL}
    return tqdm(total=seeds, unit="seed", disable=show is False, leave=False, **pace)


@contextlib.contextmanager
def announcing(activity: str, quiet: bool) -> Iterator[None]:
    """Writes a line to standard error if the block takes long."""
    from tqdm import tqdm

    write = tqdm.write if _is_watched() else print  # the first keeps a bar on the last line
    timer = threading.Timer(_PATIENCE, write, [f"jsparserl: {activity}..."], {"file": sys.stderr})
    if not quiet:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or sys.stderr.isatty()
