"""Executes the notebooks, each in a fresh kernel and an empty temporary folder.

JSPARSERL_NOTEBOOK_SIZE is "small" unless it is set, to "normal" or "large".
"""

import argparse
import os
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"
CELL_SECONDS = 600


def passes(path: Path, keep: Path | None, source: str) -> bool:
    """Prints one line, or the cell that failed."""
    notebook, start = nbformat.read(path, as_version=4), time.perf_counter()
    nbformat.validate(notebook)
    if any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells):
        print(f"FAILED {path.name}: clear its outputs before committing it")
        return False
    first = notebook.cells[0]
    first.source = first.source.replace('SOURCE = ""', f"SOURCE = {source!r}")
    # With no folders to search, the kernel is this interpreter and not one that the user installed.
    kernels = KernelSpecManager(kernel_dirs=[])
    manager = AsyncKernelManager(kernel_spec_manager=kernels, ip="127.0.0.1")
    client = NotebookClient(notebook, manager, timeout=CELL_SECONDS)
    try:
        with tempfile.TemporaryDirectory() as folder:
            client.execute(cwd=folder, cleanup_kc=True)
    except (CellExecutionError, CellTimeoutError) as error:
        print(f"FAILED {path.name}\n{error}", flush=True)
        return False
    finally:
        if keep:
            keep.mkdir(parents=True, exist_ok=True)
            nbformat.write(notebook, keep / path.name)
    print(f"ok     {path.name}: {time.perf_counter() - start:.0f} s", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="how their file names start; by default all")
    parser.add_argument("--keep", type=Path, help="a folder for the executed copies")
    parser.add_argument("--source", default="", help="the first cell's SOURCE, to install from")
    arguments = parser.parse_args()
    if arguments.keep and arguments.keep.resolve() == NOTEBOOKS:
        parser.error("--keep would overwrite the notebooks: choose another folder")
    paths = []
    for name in arguments.names or [""]:
        found = sorted(NOTEBOOKS.glob(f"{Path(name).stem}*.ipynb"))
        paths += found or parser.error(f"no notebook's name starts with {name!r}")

    if os.environ.setdefault("JSPARSERL_NOTEBOOK_SIZE", "small") == "small":
        # At this size nearly all the time is compilation, so it is done without optimising.
        flags = "--xla_backend_optimization_level=0"
        if metadata.version("jaxlib").startswith("0.10."):
            flags += " --xla_cpu_use_fusion_emitters=false"
        os.environ.setdefault("XLA_FLAGS", flags)
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    os.environ.pop("MPLBACKEND", None)  # the kernel's own backend renders the figures
    failed = [path for path in paths if not passes(path, arguments.keep, arguments.source)]
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
