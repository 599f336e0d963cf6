"""Exact regret of online reinforcement learning in sparse linear MDPs."""

import lazy_loader

from jsparserl import _source  # noqa: F401

__version__ = "0.4.0"

# The public names are listed in __init__.pyi and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
