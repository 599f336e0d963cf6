"""Describing a job's inputs, so that results say what produced them."""

import hashlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from jsparserl.common.compilation.arrays import remembered
from jsparserl.common.pytree import Pytree

_LONGEST_SHOWN = 64
_DERIVED = ("constant",)  # left out, so that results still pair with those of every release


def fingerprint(tree: Any) -> str:
    """A short digest of a pytree's arrays."""
    digest = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(tree):
        if path and getattr(path[-1], "name", None) in _DERIVED:
            continue
        digest = remembered(leaf, digest.digest(), partial(_extended, digest, leaf))
    return digest.hexdigest()[:16]


def _extended(digest: Any, leaf: Any) -> Any:
    array, digest = np.ascontiguousarray(leaf), digest.copy()
    digest.update(f"{array.dtype}{array.shape}".encode())
    digest.update(array.data)
    return digest


def plain_values(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes as JSON values. A long array stands as its digest, and an object as its name."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            if np.isnan(value).all() and value.size:  # a λ that is left to the default rule
                return None
            return value.tolist() if value.size <= _LONGEST_SHOWN else fingerprint(value)
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Pytree):
            return {"kind": type(value).__name__, **plain_values(vars(value))}
        return getattr(value, "__qualname__", None) or repr(value)

    return {name: plain(value) for name, value in attributes.items()}
