"""The one rule for ties: values that differ only by rounding are equal, and equally likely."""

from jsparserl.common.pytree import Array, namespace

_UNITS_OF_ROUNDING = 2


def rounding(size: Array) -> Array:
    """The error of a difference, given the summed `size` of all the terms that went into it."""
    return _UNITS_OF_ROUNDING * namespace(size).finfo(size.dtype).eps * size


def is_tied(gap: Array, size: Array, slack: Array | float = 0.0) -> Array:
    """Whether a gap to the best value is within rounding, or `slack` more, of 0."""
    return gap <= slack + rounding(size)


def uniform_over(chosen: Array) -> Array:
    """Equal probabilities for the entries that are 1 along a last axis of 0s and 1s."""
    return chosen / chosen.sum(axis=-1, keepdims=True)
