"""Runs the manual's Python blocks and the package's docstring examples, all in one process.

Each page runs from top to bottom in one namespace, in an empty folder of its own.
"""

import argparse
import contextlib
import doctest
import functools
import importlib
import io
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from manual import PAGES, ROOT, blocks


def run_page(page: Path) -> int:
    """Returns the number of blocks that ran."""
    sources, namespace = list(blocks(page, "python", "py")), {"__name__": "__main__"}
    for source in sources:
        exec(compile(source, page, "exec"), namespace)
    return len(sources)


def run_docstrings() -> int:
    """Returns the number of examples that ran. Modules without any are not imported."""
    results = [
        doctest.testmod(importlib.import_module(module_name(path)), verbose=False, report=False)
        for path in sorted((ROOT / "jsparserl").rglob("*.py"))
        if ">>>" in path.read_text(encoding="utf-8")
    ]
    if failed := sum(result.failed for result in results):
        raise AssertionError(f"{failed} docstring examples failed")
    return sum(result.attempted for result in results)


def module_name(path: Path) -> str:
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def passes(name: str, run: Callable[[], int]) -> bool:
    """Prints one line, and what the examples printed only if they fail."""
    import matplotlib.pyplot as plt

    printed, start = io.StringIO(), time.process_time()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.path.insert(0, folder)  # as for a Python started there
        try:
            with contextlib.redirect_stdout(printed):
                count = run()
        except (Exception, SystemExit):
            print(f"FAILED {name}\n{printed.getvalue()}{traceback.format_exc()}", flush=True)
            return False
        finally:
            sys.path.remove(folder)
            plt.close("all")
    print(f"ok     {name}: {count} examples, {time.process_time() - start:.1f} CPU s", flush=True)
    return True


def main() -> int:
    runs = {name: functools.partial(run_page, page) for name, page in PAGES.items()}
    runs["docstrings"] = run_docstrings
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", help=f"any of {', '.join(runs)}; by default all")
    names = [Path(page).stem for page in parser.parse_args().pages] or list(runs)
    if unknown := [name for name in names if name not in runs]:
        parser.error(f"no page is called {unknown[0]}; choose from {', '.join(runs)}")

    os.environ["MPLBACKEND"] = "agg"
    os.environ.setdefault("JSPARSERL_CACHE", str(ROOT / ".jax_cache" / "jsparserl"))
    failed = [name for name in names if not passes(name, runs[name])]
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
