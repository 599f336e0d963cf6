"""Which raw columns form a sufficient state: `search.py` is the place to start."""

from jsparserl.features.selection.search import Selection, select_state

__all__ = ["Selection", "select_state"]
