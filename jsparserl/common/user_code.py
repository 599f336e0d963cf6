"""Seeing every edit to a user's code.

A function can change without a new identity: through a global, a closure, or an array that is
edited in place. JAX would then reuse its old trace. So users' code is traced under a *version*,
which is part of the key of every trace that JAX keeps, also inside the user's own `jit`, `scan`
and `cond`. A version is None for this library's own code, a digest where tracing a few small
functions shows what they compute now, and otherwise a new object that matches nothing.
"""

import contextlib
import functools
import types
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import numpy as np

from jsparserl.common import workarounds

_version = jax.make_user_context()
_NO_CODE = (str, int, float, bytes, slice, type(None), np.ndarray, np.generic, np.dtype, jax.Array)
_TRUSTED = ("builtins", "dataclasses", "abc", "collections", "reprlib")
# What Python puts into any class, even an empty one.
_BOOKKEEPING = {"__module__", "__doc__", "__firstlineno__", "__static_attributes__"}
_BOOKKEEPING |= {"__annotations__", "__annotations_cache__", "__slotnames__"}


def version_of(*values: Any) -> Hashable:
    """The version under which to trace code that takes these values."""
    return (current_version() or object()) if holds_users_code(values) else None


def current_version() -> Hashable:
    """That of the code being traced."""
    return _version.value


@contextlib.contextmanager
def tracing(version: Hashable) -> Iterator[None]:
    """Inside, JAX reuses only the traces that were made under this version."""
    workarounds.convert_arrays_afresh()
    workarounds.keep_lapack_from_hanging()
    workarounds.keep_the_precision_of_literals()
    is_outermost = version is not None and current_version() is None
    bounded = workarounds.forgetting_old_traces() if is_outermost else contextlib.nullcontext()
    with bounded, _version(version), workarounds.embedding_constants():
        yield


def holds_users_code(value: Any) -> bool:
    """Whether anything in it can change while this library stays the same."""
    match value:
        case _ if isinstance(value, _NO_CODE):
            return False
        case type():
            return any(map(_is_users_class, value.__mro__))
        case types.FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            inner = [x for x in cells if x is not value]
            return not _is_trusted(value) or holds_users_code(inner)
        case functools.partial():
            return holds_users_code((value.func, value.args, value.keywords))
        case dict():
            return holds_users_code((type(value), *value.values()))
        case tuple() | list():
            return holds_users_code(type(value)) or any(map(holds_users_code, value))
    if hasattr(value, "__wrapped__"):  # jitted
        return holds_users_code(value.__wrapped__)
    if isinstance(value, Placeholder):
        return False
    ours = type(value).__module__ != "builtins" and hasattr(value, "__dict__")
    return not ours or holds_users_code((type(value), *vars(value).values()))


class Placeholder:
    """Stands for an array that has no value yet."""


def _is_users_class(kind: type) -> bool:
    """A user's subclass counts only if it adds something, and one of ours if it was patched."""
    if not _is_trusted(kind):
        return not vars(kind).keys() <= _BOOKKEEPING
    methods = (x for x in vars(kind).values() if isinstance(x, types.FunctionType))
    return not all(map(_is_trusted, methods))


def _is_trusted(code: Any) -> bool:
    # A function's `__module__` may have been copied from the one that it replaces.
    module = str(code.__module__ if isinstance(code, type) else code.__globals__.get("__name__"))
    return module in _TRUSTED or module.startswith(("jsparserl.", "namedtuple_"))
