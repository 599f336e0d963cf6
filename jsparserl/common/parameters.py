"""Agents and regressors as arguments of compiled code."""

import copy
import reprlib
import types
from collections.abc import Hashable
from typing import Any, Self

import jax
import numpy as np

from jsparserl.common.pytree import Node, is_traced, static
from jsparserl.common.tables import call_text


class Configurable:
    """An object that its attributes describe in full.

    Attributes that are floats or arrays are traced, so that runs which differ only in them share
    a compilation. All other attributes are compile-time constants.
    """

    def _set(self, **attributes: Any) -> None:
        """Stores checked or resolved parameters, also on a frozen dataclass."""
        vars(self).update(attributes)

    def _with(self, **attributes: Any) -> Self:
        """A copy with these attributes, which are not checked."""
        changed = copy.copy(self)
        changed._set(**attributes)
        return changed

    def _quick(self) -> Self | None:
        """A copy that compiles sooner, and calls unconverged the rare fits that it cannot make."""
        return None

    def __repr__(self) -> str:
        def is_default(name: str, value: Any) -> bool:
            return repr(value) == repr(getattr(type(self), name, None))

        given = {name: value for name, value in vars(self).items() if not is_default(name, value)}
        return call_text(type(self).__name__, given)


class Parameters(Node):
    """A `Configurable` as a pytree."""

    numbers: dict[str, Any]  # arrays, and the Parameters of its parts
    kind: type = static()
    constants: tuple[tuple[str, Hashable], ...] = static()
    token: object = static()

    @classmethod
    def of(cls, owner: Any) -> "Parameters":
        """Splits an object by its attributes."""
        numbers: dict[str, Any] = {}
        constants = []
        for name, value in vars(owner).items():
            if isinstance(value, Configurable):
                numbers[name] = cls.of(value)
            elif isinstance(value, float | np.floating | np.ndarray | jax.Array):
                numbers[name] = value if is_traced(value) else np.asarray(value)
            elif isinstance(value, Node):
                numbers[name] = value
            else:
                constants.append((name, _hashable(owner, name, value)))
        return cls(numbers, type(owner), tuple(constants), trace_token(type(owner), *constants))

    @property
    def has_users_code(self) -> bool:
        """Whether any of it comes from outside this library."""
        parts = (value for value in self.numbers.values() if isinstance(value, Parameters))
        return self.token is not None or any(part.has_users_code for part in parts)

    def build(self) -> Any:
        """The object again, with whatever its numbers have become."""
        owner: Any = object.__new__(self.kind)
        numbers = {
            name: value.build() if isinstance(value, Parameters) else value
            for name, value in self.numbers.items()
        }
        vars(owner).update(self.constants, **numbers)
        return owner


def attributes(owner: Any) -> dict[str, Any]:
    """An agent's parameters by name, with those of its parts, such as its regressor's λ."""
    own = getattr(owner, "__dict__", {})
    parts = (attributes(value) for value in own.values() if isinstance(value, Configurable))
    return {name: value for part in parts for name, value in part.items()} | dict(own)


def _hashable(owner: Any, name: str, value: Any) -> Hashable:
    value = tuple(value) if isinstance(value, list) else value
    try:
        hash(value)
    except TypeError:
        raise ValueError(
            f"{type(owner).__name__}.{name} must be a number, an array or a hashable "
            f"constant, got {reprlib.repr(value)}"
        ) from None
    return value


def trace_token(*constants: Any) -> object:
    """None if the constants hold only this library's code, and otherwise something unique.

    A user's function can give new values without changing its identity, through a global or a
    closure. With this token among its static arguments, JAX traces it again.
    """
    return None if all(map(_is_ours, constants)) else object()


def _is_ours(value: Any) -> bool:
    if isinstance(value, int | float | str | None):
        return True
    if isinstance(value, tuple):
        return all(map(_is_ours, value))
    if not isinstance(value, type):
        return _is_ours(type(value)) and _is_ours(tuple(getattr(value, "__dict__", {}).values()))
    methods = (x for kind in value.__mro__ for x in vars(kind).values())
    patched = any(
        isinstance(method, types.FunctionType)
        and not method.__module__.startswith(("jsparserl.", "dataclasses", "abc"))
        for method in methods
    )
    return value.__module__.startswith("jsparserl.") and not patched
