"""A study's values: which of them are lists, and how tables show them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

MAX_JOBS = 100_000
DEFAULT = "default"  # stands for a parameter left out, since TOML has no None


def is_list(value: Any) -> bool:
    """Whether a value is an axis."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", None) == 1


def as_list(value: Any) -> list[Any]:
    """A list, also from a single value."""
    if not is_list(value):
        return [value]
    if len(value) > MAX_JOBS:
        raise ValueError(f"a list has {len(value):,} values, and the limit is {MAX_JOBS:,}")
    return [_scalar(item) for item in value]


def describe(value: Any) -> Any:
    """A value as tables show it: a number or text."""
    value = _scalar(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**62:
        return int(value)
    if isinstance(value, int | float | str):
        return value
    if is_list(value):
        return f"[{', '.join(str(describe(item)) for item in value)}]"
    return DEFAULT if value is None else getattr(value, "__name__", None) or repr(value)


def settings_text(values: Mapping[str, Any]) -> str:
    """`a=1, b=x`."""
    return ", ".join(f"{name}={describe(value)}" for name, value in values.items())


def _scalar(value: Any) -> Any:
    """Python's own number for an array without axes."""
    is_number = isinstance(getattr(value, "dtype", None), np.dtype) and value.ndim == 0
    return value.item() if is_number else value
