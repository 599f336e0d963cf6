"""Sets of feature vectors that are too large to enumerate, for `envs.from_action_sets`.

A set has `.count` vectors of length `.dim`.

>>> product(cube(100, scale=0.5), units(3), fixed([1]))
<action set: about 2^102 vectors of length 104>
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from jsparserl.common import checks
from jsparserl.common.arrays import real_array
from jsparserl.common.pytree import is_traced
from jsparserl.features.structured.cube import Cube
from jsparserl.features.structured.factor import Factor
from jsparserl.features.structured.sparse_sets import SparseSigns, Units

__all__ = ["cube", "fixed", "product", "sparse_signs", "units"]

MAX_SIZE = 2**24
MAX_NONZEROS = 4096  # a draw costs their square


class Part(NamedTuple):
    """A factor, scaled and placed among the features."""

    factor: Factor
    scale: float
    start: int


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ActionSet:
    """One state's feature vectors: a constant plus one choice from each part."""

    constant: np.ndarray
    parts: tuple[Part, ...]

    @property
    def dim(self) -> int:
        """The length of its vectors."""
        return len(self.constant)

    @property
    def count(self) -> int:
        """The number of its vectors."""
        return math.prod(part.factor.count for part in self.parts)

    def __repr__(self) -> str:
        return f"<action set: {count_text(self.count)} vectors of length {self.dim}>"


def count_text(count: int) -> str:
    """A number that may have thousands of digits."""
    if count < 10**9:
        return f"{count:,}"
    return f"{'about ' * (count.bit_count() > 1)}2^{round(math.log2(count))}"


def cube(size: int, scale: float = 1.0) -> ActionSet:
    """{−scale, scale}^size.

    Args:
        size: the vectors' length.
        scale: the size of a nonzero entry.
    """
    return _single(Cube(_size(size)), scale)


def sparse_signs(size: int, nonzeros: int, scale: float = 1.0) -> ActionSet:
    """The vectors in {−scale, 0, scale}^size with exactly so many nonzeros.

    Args:
        size: the vectors' length.
        nonzeros: at most 4,096.
        scale: the size of a nonzero entry.
    """
    size = _size(size)
    nonzeros = checks.count("nonzeros", nonzeros, most=min(size, MAX_NONZEROS))
    return _single(SparseSigns(size, nonzeros), scale)


def units(size: int, scale: float = 1.0) -> ActionSet:
    """The unit vectors, times `scale`.

    Args:
        size: the vectors' length.
        scale: the size of a nonzero entry.
    """
    return _single(Units(_size(size)), scale)


def fixed(vector: Any) -> ActionSet:
    """One vector: the features that do not depend on the action.

    Args:
        vector: [length].
    """
    if is_traced(vector):
        raise ValueError("an action set cannot be traced: within a family, vary psi instead")
    vector = real_array("vector", vector)
    if vector.ndim != 1:
        raise ValueError(f"vector must have one axis, got shape {list(vector.shape)}")
    return ActionSet(vector, ())


def product(*sets: ActionSet) -> ActionSet:
    """One vector from each set, joined end to end.

    Args:
        *sets: one or more action sets.
    """
    if not sets or not all(isinstance(item, ActionSet) for item in sets):
        given = ", ".join(type(item).__name__ for item in sets) or "none"
        raise ValueError(f"product takes one or more action sets, got {given}")
    parts, start = [], 0
    for item in sets:
        parts += [part._replace(start=start + part.start) for part in item.parts]
        start += item.dim
    return ActionSet(np.concatenate([item.constant for item in sets]), tuple(parts))


def _size(size: int) -> int:
    return checks.count("size", size, most=MAX_SIZE)


def _single(factor: Factor, scale: float) -> ActionSet:
    scale = checks.number("scale", scale, least=0, strict=True)
    return ActionSet(np.zeros(factor.size), (Part(factor, scale, 0),))
