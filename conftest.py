"""Keeps all tests in temporary folders, and makes the manual's examples tests.

With `pytest README.md docs`, a page runs from top to bottom in one namespace.
"""

import atexit
import contextlib
import doctest
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import pytest
from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser, PythonCodeBlockParser

import jsparserl as jsr

ROOT = Path(__file__).parent
NEED_OTHER_MACHINES = {"--full", "--scheduler"}
os.environ.setdefault("MPLBACKEND", "agg")

# Workers and subprocesses inherit the environment, and so share the first process's folder.
if not os.environ.get("JSPARSERL_TEST_CACHE"):
    os.environ["JSPARSERL_TEST_CACHE"] = tempfile.mkdtemp(prefix="jsparserl-tests-")
    atexit.register(shutil.rmtree, os.environ["JSPARSERL_TEST_CACHE"], ignore_errors=True)
CACHES = Path(os.environ["JSPARSERL_TEST_CACHE"]).expanduser().resolve()
os.environ.update(
    JSPARSERL_TEST_CACHE=str(CACHES),
    JSPARSERL_CACHE=str(CACHES / "jsparserl"),
    XDG_CACHE_HOME=str(CACHES),
    MPLCONFIGDIR=str(CACHES / "matplotlib"),
    HYPOTHESIS_STORAGE_DIRECTORY=str(CACHES / "hypothesis"),
    DASK_TEMPORARY_DIRECTORY=str(CACHES / "dask"),
    PYTHONPATH=os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
)
if os.environ.get("JAX_COMPILATION_CACHE_DIR"):
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(CACHES / "jax")


@pytest.fixture(scope="module", autouse=True)
def working_folder(tmp_path_factory):
    """Where files with relative names go, such as a command's run.nc."""
    folder = tmp_path_factory.mktemp("working")
    with contextlib.chdir(folder):
        yield folder


def pytest_addoption(parser):
    parser.addoption("--commands", action="store_true", help="run the manual's commands too")


def first_example(page: str, language: str) -> str:
    document = Sybil([CodeBlockParser(language, print)]).parse(ROOT / "docs" / page)
    return next(document.examples()).parsed


@pytest.fixture(scope="module")
def readers_folder(working_folder):
    """The working folder, with the files that the manual calls the reader's own."""
    import matplotlib.pyplot as plt
    import pandas as pd

    folder = working_folder
    jsr.envs.save(folder / "mine.npz", jsr.envs.random_sparse(4, 4, 8, 3))
    (folder / "mine.py").write_text(first_example("agents.md", "python"), encoding="utf-8")
    (folder / "walk.py").write_text(first_example("studies.md", "python"), encoding="utf-8")
    (folder / "study.toml").write_text(first_example("studies.md", "toml"), encoding="utf-8")
    log = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 3)), columns=["x", "y", "reward"])
    log["episode"], log["action"] = log.index // 4, log.index % 3
    log["reward"] += log["x"] * log["action"]
    log.assign(terminated=False).to_csv(folder / "log.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder
    plt.close("all")


def run_commands(example):
    if not example.namespace["pytestconfig"].option.commands:
        pytest.skip("commands run at full size: pass --commands")
    for line in example.parsed.replace("\\\n", "").splitlines():
        if line.startswith("jsparserl "):
            words = shlex.split(line, comments=True)
            if not NEED_OTHER_MACHINES.intersection(words):
                subprocess.run([sys.executable, "-m", *words], check=True)


def check_study(example):
    jsr.studies.list_cells(tomllib.loads(example.parsed))


pytest_collect_file = Sybil(
    [
        PythonCodeBlockParser(doctest_optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE),
        CodeBlockParser("sh", run_commands),
        CodeBlockParser("toml", check_study),
    ],
    patterns=["README.md", "docs/*.md"],
    fixtures=["pytestconfig", "readers_folder"],
    setup=lambda namespace: namespace.update(__name__="__main__"),
).pytest()
