"""What must be the same for stored batches to be reused: the libraries, and our own code."""

import functools
import hashlib
import re
import sys
import uuid
import warnings

from jsparserl import _source
from jsparserl.runs.results.result import library_versions

# Parsing the package would add half a second to every command, so prose is found by its form.
_LONG_STRING = rb'"""(?:[^"\\]++|\\.|"(?!""))*+"""'
_STRING = rb"|".join([_LONG_STRING, rb"'''.*?'''", rb'"(?:[^"\\]|\\.)*"', rb"'(?:[^'\\]|\\.)*'"])
_COMMENT = re.compile(rb"(%s)|#[^\n]*" % _STRING, re.DOTALL)
_DOCSTRING = re.compile(rb"(\A|:)\s*?^ *%s *$" % _LONG_STRING, re.DOTALL | re.MULTILINE)


def without_prose(source: bytes) -> bytes:
    """Python source without its comments, docstrings and empty lines."""
    code = _DOCSTRING.sub(rb"\1", _COMMENT.sub(rb"\1", source.replace(b"\r\n", b"\n")))
    return b"\n".join(filter(None, map(bytes.rstrip, code.splitlines())))


def _digest(files: dict[str, bytes]) -> str:
    code = [(name, without_prose(source)) for name, source in files.items()]
    return hashlib.sha256(repr(code).encode()).hexdigest()[:24]


@functools.cache
def versions() -> dict[str, str]:
    """Of this process. A worker must have the same."""
    python = "{}.{}".format(*sys.version_info)
    return library_versions() | {"python": python, "jsparserl's code": _digest(_source.ON_IMPORT)}


def edit_since_import() -> str:
    """Empty, unless our code has changed under this process: then a text that nothing else has.

    Which modules were loaded, or reloaded, before the edit cannot be told.
    """
    now = _source.read()
    if now == _source.ON_IMPORT or _digest(now) == _digest(_source.ON_IMPORT):
        return ""
    warnings.warn(
        "jsparserl's code has changed since it was imported, so this process may still run the old "
        "code. Its batches are not reused until you restart Python.",
        stacklevel=2,
    )
    return uuid.uuid4().hex
