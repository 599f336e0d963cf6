"""The progress bar."""

import sys
from typing import Any


def progress_bar(seeds: int, show: bool | None) -> Any:
    """A tqdm bar on standard error; by default only in terminals and notebooks."""
    from tqdm import tqdm

    if show is None:
        show = "ipykernel" in sys.modules or sys.stderr.isatty()
    return tqdm(total=seeds, unit="seed", disable=not show, leave=False)
