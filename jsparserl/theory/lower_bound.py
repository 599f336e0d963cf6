"""The lower bounds of Section 3, and the quantities of their proof."""

from jsparserl.lower_bound.bounds import *  # noqa: F403
from jsparserl.lower_bound.bounds import __all__ as __all__
