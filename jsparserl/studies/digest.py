"""A digest of values and of the code behind them, which is the same in every process.

Results are stored under it, so an edit to an agent's method, to a helper that it calls or to a
constant that it reads must change it, in a file or in a notebook. Comments must not.
"""

import dataclasses
import functools
import hashlib
import pickle
import re
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jsparserl.common.pytree import Node

_EMPTY_CELL = types.CellType()


class Digest:
    """Walks objects and the user's code. A library stands as its name: `versions` covers ours.

    Attributes:
        modules: the names of the modules, not installed, whose code was met.
    """

    def __init__(self, *roots: Any) -> None:
        self.modules: set[str] = set()
        self._packages = {str(getattr(root, "__module__", "")).split(".")[0] for root in roots}
        self._hash = hashlib.sha256()
        # It holds each object, so that no other can take its id.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._feed(roots)

    @property
    def text(self) -> str:
        """In hexadecimal."""
        return self._hash.hexdigest()[:24]

    def _feed(self, value: Any) -> None:
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        if isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype != object:
            self._feed(f"{value.dtype}{value.shape}")
            self._hash.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, int | float | complex | str | bytes | None):
            self._hash.update(f"{value!r},".encode())
        elif isinstance(value, tuple | list):
            self._hash.update(f"[{len(value)}".encode())
            for item in value:
                self._feed(item)
        elif id(value) in self._seen:
            self._feed(("again", self._seen[id(value)][0]))
        else:
            self._seen[id(value)] = len(self._seen), value
            self._feed(self._parts(value))

    def _parts(self, value: Any) -> Any:
        """What an object consists of."""
        match value:
            case Mapping():
                return list(value.items())
            case set() | frozenset():
                return sorted(value, key=repr)
            case type():
                return self._class_parts(value)
            case types.FunctionType():
                return self._function_parts(value)
            case types.MethodType():
                return value.__func__, value.__self__
            case types.ModuleType():
                return value.__name__
            case functools.cached_property():
                return value.func
            case property():
                return value.fget
            case Node():
                fields = dataclasses.fields(value)  # type: ignore[arg-type]
                return type(value), [getattr(value, field.name) for field in fields]
        if hasattr(value, "__wrapped__"):  # jitted, cached, or a static or class method
            return value.__wrapped__
        try:
            return value.__reduce_ex__(4)  # its whole state, as pickle would see it
        except (TypeError, RuntimeError, pickle.PicklingError):  # a lock or an open file, say
            return type(value), getattr(value, "__dict__", None)

    def _class_parts(self, kind: type) -> Any:
        if not self._is_read(kind.__module__):
            return kind.__module__, kind.__qualname__
        members = [
            (name, member)
            for name, member in sorted(vars(kind).items())
            if not name.startswith("__") or isinstance(member, types.FunctionType)
        ]
        return kind.__qualname__, kind.__bases__, members

    def _function_parts(self, function: types.FunctionType) -> Any:
        module = function.__globals__.get("__name__", "__main__")
        closure = [cell.cell_contents for cell in function.__closure__ or () if cell != _EMPTY_CELL]
        if not self._is_read(module):
            # A function that a library made, such as optax.sgd(0.1), has its settings in a closure.
            made = module.startswith("jsparserl.") or "<locals>" in function.__qualname__
            settings = made and (closure, function.__defaults__, function.__code__.co_code)
            return module, function.__qualname__, vars(function).get("__wrapped__"), settings
        codes = list(_nested(function.__code__))
        names = sorted({name for code in codes for name in code.co_names})
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        used += closure
        followed: list[types.ModuleType] = []
        for item in used:  # the list grows, so that `package.module.NAME` is followed to its end
            is_new_module = isinstance(item, types.ModuleType) and item not in followed
            if is_new_module and self._is_read(item.__name__):
                followed.append(item)
                used += [vars(item)[name] for name in names if name in vars(item)]
        text = [(code.co_code, code.co_names, _constants(code, function.__doc__)) for code in codes]
        return text, function.__defaults__, function.__kwdefaults__, vars(function), used

    def _is_read(self, module: str) -> bool:
        """Whether a module is the user's own."""
        package = module.split(".")[0]
        if package in sys.stdlib_module_names or package in ("jax", "jaxlib", "jsparserl"):
            return False
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        if re.search(r"(site|dist)-packages", file) and module != "__main__":
            return package in self._packages
        self.modules.add(module)
        return True


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _constants(code: types.CodeType, docstring: str | None) -> list[Any]:
    return [
        None if isinstance(constant, types.CodeType) or constant is docstring else constant
        for constant in code.co_consts
    ]
