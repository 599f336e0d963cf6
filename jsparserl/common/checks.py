"""Checks of users' input. Each raises a ValueError that names the cause."""

import contextlib
import difflib
import importlib
import math
import numbers
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal, InvalidOperation
from types import ModuleType
from typing import Any

import numpy as np

from jsparserl.common.memory import free_memory as free_memory

MAX_EPISODES = 10**15


def count(name: str, value: Any, *, least: int = 1, most: int = MAX_EPISODES) -> int:
    """A whole number, also when written as 1e6, "1_000" or a one-element array."""
    if hasattr(value, "shape") and np.size(value) == 1:
        value = np.asarray(value).item()
    try:
        if isinstance(value, bool) or not isinstance(value, int | float | str):
            raise InvalidOperation
        exact = Decimal(value)
        if not exact.is_finite() or exact != exact.to_integral_value():
            raise InvalidOperation
    except InvalidOperation:
        raise ValueError(f"{name} must be a whole number, got {value!r}") from None
    if exact < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    if exact > most:
        raise ValueError(f"{name} must be at most {most:,}, got {value}")
    return int(exact)


def number(
    name: str, value: Any, *, least: float = -math.inf, most: float = math.inf, strict: bool = False
) -> float:
    """A finite number in [least, most], or strictly between them."""
    if hasattr(value, "shape") and np.size(value) == 1:
        value = np.asarray(value).item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, got {value!r}")
    real = float(value)
    if not least <= real <= most or (strict and real in (least, most)):
        bounds = [f"{'above' if strict else 'at least'} {least:g}"] * (least > -math.inf)
        bounds += [f"{'below' if strict else 'at most'} {most:g}"] * (most < math.inf)
        raise ValueError(f"{name} must be {' and '.join(bounds)}, got {value}")
    return real


def flag(name: str, value: Any) -> bool:
    """True or False, and nothing that merely looks true."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be true or false, got {value!r}")
    return bool(value)


def plain(name: str) -> str:
    """A name without its letter case and separators: Lasso-FQI and lasso_fqi are the same."""
    return re.sub(r"[-_\s]", "", name).lower()


def choice(kind: str, value: Any, options: Iterable[str]) -> str:
    """The option that `value` spells, or an error that suggests the nearest."""
    known = {plain(option): option for option in options}
    spelled = plain(str(value))
    if spelled in known:
        return known[spelled]
    nearest = difflib.get_close_matches(spelled, known, n=1, cutoff=0.5)
    hint = f" Did you mean {known[nearest[0]]!r}?" if nearest else ""
    listed = f" Choose from: {', '.join(known.values())}." if 0 < len(known) <= 24 else ""
    raise ValueError(f"unknown {kind} {value!r}.{hint}{listed}")


def finite(name: str, array: Any) -> None:
    """Refuses NaN and infinity, with the first place that holds one."""
    bad = ~np.isfinite(array)
    if bad.any():
        place = first_place(bad)
        cause = "NaN or masked" if np.isnan(array[place]) else "infinite"
        raise ValueError(f"{entry(name, place)} is {cause}")


def first_place(mask: Any) -> tuple[int, ...]:
    """The index of a mask's first true entry."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), np.shape(mask)))


def entry(name: str, place: tuple[int, ...]) -> str:
    """An array's entry as users would index it."""
    return f"{name}{list(place)}" if place else name


def readable_size(size: float) -> str:
    """Bytes in decimal units."""
    power = min(5, max(0, int(math.log10(max(size, 1)) // 3)))
    return f"{size / 1000**power:,.1f} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def fits_memory(what: str, size: float, advice: str = "", limit: float | None = None) -> None:
    """Refuses work before it is allocated."""
    if limit is None and size < 1e6:  # asking the system takes longer than such work
        return
    limit = free_memory() if limit is None else limit
    if size > limit:
        raise ValueError(
            f"{what} would need about {readable_size(size)} of memory, and "
            f"{readable_size(limit)} is free. {advice}".strip()
        )


@contextlib.contextmanager
def about(subject: object) -> Iterator[None]:
    """Puts a subject, such as a file's name, before the message of any ValueError inside."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{subject}: " * bool(subject) + str(error).strip()) from None


def optional(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'this needs {module}. In the jsparserl folder, run: pip install ".[{extra}]"'
        ) from error
