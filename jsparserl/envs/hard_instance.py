"""The hard instance lives in `jsparserl.lower_bound`."""

from jsparserl.lower_bound.instance import hard, hard_family

__all__ = ["hard", "hard_family"]
