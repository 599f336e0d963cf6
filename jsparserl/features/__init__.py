"""Feature maps for simulators' states, and what a learner knows of the actions."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
