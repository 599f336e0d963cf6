"""Exact regret of online reinforcement learning in sparse linear MDPs."""

import sys

import lazy_loader

from jsparserl import _source  # noqa: F401

__version__ = "0.5.0"

# This adds to the key of every trace, so JAX would compile the user's earlier functions again.
if "jax" in sys.modules:
    from jsparserl.common import user_code as _user_code  # noqa: F401

# The public names are listed in __init__.pyi and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
