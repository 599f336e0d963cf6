"""Work on large arrays that need not be repeated, because the arrays cannot change."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from jsparserl.common.compilation import cache

T = TypeVar("T")

_results: dict[int, dict[Hashable, Any]] = {}


def remembered(array: Any, purpose: Hashable, compute: Callable[[], T]) -> T:
    """`compute()`, kept for as long as the array lives if it is read-only and owns its memory."""
    frozen = isinstance(array, np.ndarray) and array.flags.owndata and not array.flags.writeable
    if not frozen or cache.folder() is None:
        return compute()
    if id(array) not in _results:
        _results[id(array)] = {}
        weakref.finalize(array, _results.pop, id(array), None)
    results = _results[id(array)]
    if purpose not in results:
        results[purpose] = compute()
    return results[purpose]
