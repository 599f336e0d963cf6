"""Stored batches follow the library's code, and not its prose."""

import ast
import json
import shutil
import subprocess
import sys
import tokenize

import pytest

import jsparserl as jsr
from jsparserl import _source
from jsparserl.studies.versions import without_prose
from tests.test_resume import counts, no_reports, stored, sweep  # noqa: F401

SWEEP = """
import json, jsparserl as jsr
jsr.studies.Study.save = lambda *_, **__: None
chain = {"name": "chain", "states": 3, "horizon": 3}
data = jsr.sweep(environment=chain, agents="uniform", episodes=10, num_seeds=2, out="out").dataset
print(json.dumps([int(data.attrs["reused_batches"]), float(data["regret"].mean())]))
"""
TRICKY = b"""
x = {"#": '"'}  # it's:
y = f(
    \"""kept\"""
)
class A:  # a
    \"""Left out.\"""
    z = 1
"""


def test_exactly_the_prose_of_every_file_is_left_out():
    for name, source in {**_source.ON_IMPORT, "tricky": TRICKY}.items():
        lines = source.splitlines(keepends=True)
        for node in ast.walk(ast.parse(source)):
            owner = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
            if owner and ast.get_docstring(node) is not None:
                for line in range(node.body[0].lineno - 1, node.body[0].end_lineno):
                    lines[line] = b"\n"
        text = [line.decode() for line in lines]
        for token in tokenize.tokenize(iter(lines).__next__):
            if token.type == tokenize.COMMENT:
                text[token.start[0] - 1] = token.line[: token.start[1]] + "\n"
        assert without_prose(source).decode().split() == "".join(text).split(), name


def test_an_edit_under_a_running_process_reuses_nothing(tmp_path, no_reports, monkeypatch):  # noqa: F811
    def edit(addition):
        files = _source.ON_IMPORT | {"__init__.py": _source.ON_IMPORT["__init__.py"] + addition}
        monkeypatch.setattr(_source, "read", lambda: files)

    sweep(tmp_path)
    edit(b"# a comment\n")
    assert counts(sweep(tmp_path)) == (0, 2)
    edit(b"x = 1\n")
    for _ in range(2):  # a module may have been reloaded in between
        with pytest.warns(UserWarning, match="restart Python"):
            assert counts(sweep(tmp_path)) == (2, 0)


def test_an_edit_of_the_library_is_noticed_and_loses_nothing(tmp_path):
    shutil.copytree(jsr.__path__[0], tmp_path / "jsparserl")
    file = tmp_path / "jsparserl" / "runs" / "job.py"
    original = file.read_text(encoding="utf-8")

    def run(source):
        file.write_text(source, encoding="utf-8")
        command = [sys.executable, "-c", SWEEP]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    _, regret = run(original)
    doubling = (
        "\n_run = Job.run\n"
        "Job.run = lambda *a: ((b, x._replace(curve=2 * x.curve)) for b, x in _run(*a))\n"
    )
    assert run(original + doubling) == [0, 2 * regret]
    assert run("# A comment.\n" + original.replace('"""', '"""Reworded. ', 1)) == [1, regret]
    assert len(stored(tmp_path / "out")) == 2
